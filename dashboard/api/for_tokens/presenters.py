"""All that a token is shown. Each field and event type is named here, so one that is added elsewhere stays hidden.

Of the messages that a model reads, only those that came through a token are shown. Any other may be a note from staff,
or hold a program's `context`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

import msgspec

from handrail_server.runs.engine.core.state import ENDINGS, STATUS_OF_STATE
from handrail_server.runs.models import Ask, Conversation, Run
from handrail_server.runs.queries import history, token_scope
from handrail_server.runs.queries.ask_progress import awaiting_user
from handrail_server.runs.queries.history import SerializedEvent
from handrail_server.runs.queries.status import open_asks
from handrail_server.tenants.base.schemas import ResponseSchema, TimestampedSchema
from handrail_server.tenants.keys.user_tokens import Token, is_token_name

_ERRORS = {"failed": "The run failed.", "cancelled": "The run was cancelled."}
USER_BUDGET_ERROR = "You have reached your usage limit for now. Try again later."
_FILE_FIELDS = ("id", "name", "media_type", "size")


class TokenAgent(ResponseSchema):
    id: int
    name: str


class TokenConversation(TimestampedSchema):
    agent_id: int
    key: str
    run_id: int


class TokenConfirmation(ResponseSchema):
    kind: Literal["approval"] = "approval"
    ask_id: int
    tool: str
    arguments: dict[str, Any]
    expires_at: datetime | None


class TokenQuestion(ResponseSchema):
    kind: Literal["question"] = "question"
    ask_id: int
    question: str
    choices: list[str] | None


class TokenRun(TimestampedSchema):
    agent_id: int
    conversation_key: str
    status: str
    state: str
    """How the run ended, or else the same as `status`."""
    output: str | None
    error: str | None
    waiting_for: TokenQuestion | TokenConfirmation | None
    ended_at: datetime | None


class TokenChatMessage(ResponseSchema):
    role: Literal["user", "assistant"]
    content: str
    files: list[dict[str, Any]]
    run_id: int
    inserted_at: datetime


@dataclass(frozen=True)
class TranscriptEntry:
    pk: str
    """The key by which the transcript is paged."""
    role: str
    content: str
    files: list[dict[str, Any]]
    run_id: int
    inserted_at: datetime
    step: int | None = None
    """For a reply of the model."""
    message_ids: Sequence[str] = ()
    """For a user's message, see `RunStarted.message_ids`."""


def present_conversation(token: Token, row: Conversation) -> TokenConversation:
    timestamps, key = dict(TimestampedSchema.model_validate(row)), token_scope.key_for_user(token, row)
    return TokenConversation(**timestamps, agent_id=row.agent_id, key=key, run_id=row.run_id)


def asks_for_user(root_run_ids: Sequence[int]) -> list[Ask]:
    """The open questions for the user and the calls that they can confirm, in these trees, oldest first."""
    asks = open_asks(root_run_ids)
    to_confirm = awaiting_user(asks)
    return [ask for ask in asks if token_scope.is_question_for_user(ask) or ask in to_confirm]


def present_ask(ask: Ask) -> TokenQuestion | TokenConfirmation:
    """Takes one of `asks_for_user`."""
    if ask.kind == "question":
        return TokenQuestion(ask_id=ask.id, question=ask.question, choices=ask.choices)
    return TokenConfirmation(ask_id=ask.id, tool=ask.tool or "", arguments=ask.arguments, expires_at=ask.expires_at)


def present_runs(token: Token, runs: Sequence[Run]) -> list[TokenRun]:
    oldest_asks = {ask.root_run_id: present_ask(ask) for ask in reversed(asks_for_user([run.id for run in runs]))}
    return [
        TokenRun(
            **dict(TimestampedSchema.model_validate(run)),
            agent_id=run.agent_id,
            conversation_key=token_scope.key_for_user(token, run.conversation),
            status=STATUS_OF_STATE[run.state],
            state=run.state if run.state in ENDINGS else STATUS_OF_STATE[run.state],
            output=run.output if run.state == "completed" else None,
            error=USER_BUDGET_ERROR if run.failure_reason == "user_budget" else _ERRORS.get(run.state),
            waiting_for=oldest_asks.get(run.id),
            ended_at=run.ended_at,
        )
        for run in runs
    ]


def present_event(started_by: str | None, event: SerializedEvent) -> SerializedEvent | None:
    """Returns None for an event that is hidden. `started_by` is that of the event's run."""
    type, full = event.event_type, event.payload
    payload: dict[str, Any]
    match type:
        case "run_queued":
            payload = {}
        case "run_started":
            payload = _text_and_files(full) if is_token_name(started_by) else {}
        case "message_received" if is_token_name(full["sender"]):
            payload = _text_and_files(full)
        case "llm_response" if full["content"]:
            payload = {"step": full["step"], "content": full["content"]}
        case "waiting_for_user" if (full["kind"], full["audience"]) == ("question", "user"):
            payload = {name: full[name] for name in ("kind", "ask_id", "question", "choices")}
        case "waiting_for_user" if full.get("to_confirm"):
            payload = {"kind": "approval", "ask_id": full["ask_id"], **full["to_confirm"], "expires_at": full["until"]}
        case "waiting_for_user" | "ask_closed" | "call_partly_approved" | "subagent_waiting":
            type, payload = "waiting_changed", {}
        case "run_completed":
            payload = {"output": full["output"]}
        case "run_failed" if full["reason"] == "user_budget":
            payload = {"error": USER_BUDGET_ERROR}
        case "run_failed" | "run_cancelled":
            payload = {"error": _ERRORS[type.removeprefix("run_")]}
        case _:
            return None
    return replace(event, event_type=type, source="system", payload=payload)


def transcript(conversation: Conversation, run_ids: Collection[int] | None = None) -> list[TranscriptEntry]:
    """The user's messages, the agent's text, and the questions for the user with the user's answers, oldest first.

    With `run_ids`, only those of these runs.
    """
    runs = Run.objects.filter(conversation=conversation)
    rows = history.list_messages(conversation.id).filter(type__in=("run_started", "message_received", "llm_response"))
    if run_ids is not None:
        runs, rows = runs.filter(id__in=run_ids), rows.filter(run_id__in=run_ids)
    starters = dict(runs.values_list("id", "started_by"))
    entries = []
    for row in rows:
        id, message, data = (
            f"{row.run_id}-{row.sequence}",
            history.serialize_message(row),
            msgspec.json.decode(row.data),
        )
        text, where = message["content"], (row.run_id, row.inserted_at)
        if row.type == "llm_response":
            if text:
                entries.append(TranscriptEntry(id, "assistant", text, [], *where, step=data["step"]))
        elif is_token_name(starters.get(row.run_id) if row.type == "run_started" else data["sender"]):
            ids = data.get("message_ids", ())
            entries.append(TranscriptEntry(id, "user", text, _files(message), *where, message_ids=ids))
    for ask in token_scope.questions_for_user(runs.values_list("id", flat=True)):
        entries.append(TranscriptEntry(f"q{ask.id}", "assistant", ask.question, [], ask.root_run_id, ask.inserted_at))
        if ask.decided_at and token_scope.was_answered_by_user(ask):
            entries.append(TranscriptEntry(f"a{ask.id}", "user", ask.answer or "", [], ask.root_run_id, ask.decided_at))
    return sorted(entries, key=lambda entry: entry.inserted_at)


def _text_and_files(message: dict[str, Any]) -> dict[str, Any]:
    return {"content": message["content"], "files": _files(message)}


def _files(message: dict[str, Any]) -> list[dict[str, Any]]:
    return [{name: file[name] for name in _FILE_FIELDS} for file in message.get("files", ())]
