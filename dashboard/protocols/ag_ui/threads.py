"""A thread as AG-UI shows it: its messages, its interrupts, and what its latest run waits for.

The presenters for tokens decide which text and which asks a user may see. This module adds only the calls that were
released to the user's own page.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import msgspec
from ag_ui import core
from pydantic import BaseModel

from handrail.wire import to_json
from handrail_server.dashboard.api.for_tokens import presenters
from handrail_server.dashboard.api.for_tokens.presenters import TokenQuestion, TranscriptEntry
from handrail_server.dashboard.protocols.ag_ui.access import Access
from handrail_server.runs.actions import frontend
from handrail_server.runs.engine.core.state import State
from handrail_server.runs.models import Ask, Conversation, Run
from handrail_server.runs.queries import access as run_access
from handrail_server.runs.queries import frontend_calls, token_scope
from handrail_server.runs.queries.access import RunHead
from handrail_server.runs.queries.frontend_calls import ReleasedCall

OWN_PREFIX = "hr-"
"""The ids that Handrail gives to messages begin with this."""
FILE_PROVIDER = "handrail"
WAITING_FOR_STAFF = "handrail.waiting_for_staff"

Status = Literal[
    "idle", "running", "interrupted", "calls_ready", "awaiting_results", "waiting_for_staff", "failed", "cancelled"
]

_CONFIRMATION_SCHEMA = {"type": "object", "properties": {"approved": {"type": "boolean"}}, "required": ["approved"]}
_UNREPORTED = "No result was reported."


@dataclass(frozen=True)
class Progress:
    """Where the thread's latest run is."""

    status: Status = "idle"
    run: RunHead | None = None
    interrupts: list[core.Interrupt] = field(default_factory=list)
    open_call_ids: tuple[str, ...] = ()
    """The calls that were released to a page, and have no result."""
    error: str | None = None


@dataclass(frozen=True)
class _EndedRuns:
    """What a thread's ended runs add to it. That doesn't change, so a request reads it only once."""

    ids: frozenset[int] = frozenset()
    entries: Sequence[TranscriptEntry] = ()
    calls: Sequence[ReleasedCall] = ()


@dataclass(frozen=True)
class Thread:
    progress: Progress
    messages: list[core.Message]
    """It is read after `progress`, so it has all that led there."""
    user_texts: dict[str, str]
    """The stored text of the user's messages, by each id that the client gave them."""
    ended: _EndedRuns = _EndedRuns()


def reply_id(run_id: int, step: int) -> str:
    return f"{OWN_PREFIX}{run_id}-s{step}"


def read_progress(access: Access, thread_id: str) -> Progress:
    conversation = _find_conversation(access, thread_id)
    return _progress(access, conversation) if conversation else Progress()


def read_thread(access: Access, thread_id: str, earlier: Thread | None = None) -> Thread:
    """A thread that doesn't exist is empty, because a client chooses its id before the first message.

    The runs that had ended in an `earlier` reading are not read again.
    """
    if (conversation := _find_conversation(access, thread_id)) is None:
        return Thread(Progress(), [], {})
    progress = _progress(access, conversation)
    ends = dict(Run.objects.filter(conversation=conversation).values_list("id", "ended_at"))
    known = earlier.ended if earlier and earlier.ended.ids <= ends.keys() else _EndedRuns()
    unread = ends.keys() - known.ids if known.ids else None
    entries = [*known.entries, *presenters.transcript(conversation, unread)]
    calls = [*known.calls, *frontend_calls.released_in(conversation, unread)]
    ids = frozenset(id for id, ended_at in ends.items() if ended_at)
    ended = _EndedRuns(
        ids, [entry for entry in entries if entry.run_id in ids], [call for call in calls if call.run_id in ids]
    )
    messages = _messages(entries, calls)
    if progress.status == "waiting_for_staff":
        messages.append(core.ActivityMessage(id=f"{OWN_PREFIX}waiting", activity_type=WAITING_FOR_STAFF, content={}))
    return Thread(progress, messages, {id: entry.content for entry in entries for id in entry.message_ids}, ended)


def _find_conversation(access: Access, thread_id: str) -> Conversation | None:
    return frontend.find_conversation(access.token, access.agent.id, access.key_of(thread_id))


def present_history(thread: Thread) -> dict[str, Any]:
    progress = thread.progress
    return {
        "messages": list(map(_dump, thread.messages)),
        "status": progress.status,
        "interrupts": list(map(_dump, progress.interrupts)),
        "pendingToolCallIds": progress.open_call_ids,
    }


def _dump(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True)


def _progress(access: Access, conversation: Conversation) -> Progress:
    run = msgspec.json.decode(conversation.state, type=State).run
    assert run
    head = run_access.get_run_head(access.token.tenant, run.id)
    if run.ending in ("failed", "cancelled"):
        (shown,) = presenters.present_runs(access.token, [token_scope.get_run(access.token, run.id)])
        return Progress("failed" if run.ending == "failed" else "cancelled", head, error=shown.error)
    if run.ending:
        return Progress("idle", head)
    interrupts = list(map(_interrupt, presenters.asks_for_user([run.id])))
    waits_for = run.caller.waits_for if run.caller and frontend_calls.is_from_page(run.id) else None
    status: Status = "waiting_for_staff" if run.parked else "running"
    if waits_for in ("take", "results"):
        # The calls come first. A sub-agent's question can wait for the request that brings their results.
        status = "calls_ready" if waits_for == "take" else "awaiting_results"
    elif interrupts and (run.request is None or run.parked):  # A sub-agent can ask while the agent is still writing.
        status = "interrupted"
    open_call_ids = tuple(call.id for call in run.calls) if waits_for == "results" else ()
    return Progress(status, head, interrupts if status == "interrupted" else [], open_call_ids)


def _interrupt(ask: Ask) -> core.Interrupt:
    """A confirmation is not bound to a `toolCallId`, because a page is not shown the calls of the agent's own tools."""
    shown, id = presenters.present_ask(ask), str(ask.id)
    expires_at = ask.expires_at.isoformat() if ask.expires_at else None
    if isinstance(shown, TokenQuestion):
        schema = {"type": "string"} | ({"enum": shown.choices} if shown.choices else {})
        return core.Interrupt(
            id=id, reason="input_required", message=shown.question, response_schema=schema, expires_at=expires_at
        )
    return core.Interrupt(
        id=id,
        reason="confirmation",
        message=f"Confirm {shown.tool}?",
        response_schema=_CONFIRMATION_SCHEMA,
        expires_at=expires_at,
        metadata={"tool": shown.tool, "arguments": shown.arguments},
    )


def _messages(entries: list[TranscriptEntry], calls: list[ReleasedCall]) -> list[core.Message]:
    timed: dict[str, tuple[datetime, core.Message]] = {}
    for entry in entries:
        message = _message(entry)
        timed[message.id] = entry.inserted_at, message
    results: dict[str, list[core.Message]] = {}
    for call in calls:
        id = reply_id(call.run_id, call.step)
        _, reply = timed.setdefault(id, (call.made_at, core.AssistantMessage(id=id)))
        assert isinstance(reply, core.AssistantMessage)
        function = core.FunctionCall(name=call.name, arguments=to_json(call.arguments))
        reply.tool_calls = [*(reply.tool_calls or ()), core.ToolCall(id=call.id, function=function)]
        if not call.is_open:
            results.setdefault(id, []).append(_result(call))
    in_order = (message for _, message in sorted(timed.values(), key=lambda each: each[0]))
    return [each for message in in_order for each in (message, *results.get(message.id, ()))]


def _message(entry: TranscriptEntry) -> core.Message:
    id = OWN_PREFIX + entry.pk
    if entry.role == "assistant":
        return core.AssistantMessage(id=reply_id(entry.run_id, entry.step) if entry.step else id, content=entry.content)
    id = entry.message_ids[0] if entry.message_ids else id
    if not entry.files:
        return core.UserMessage(id=id, content=entry.content)
    parts: list[core.ContentPart] = [core.TextPart(text=entry.content)] if entry.content else []
    for file in entry.files:
        source = core.FileSource(value=file["id"], provider=FILE_PROVIDER, mime_type=file["media_type"])
        part = core.ImagePart if file["media_type"].startswith("image/") else core.DocumentPart
        parts.append(part(source=source, metadata={"filename": file["name"]}))
    return core.UserMessage(id=id, content=parts)


def _result(call: ReleasedCall) -> core.ToolMessage:
    id = f"{OWN_PREFIX}{call.run_id}-{call.id}"
    if call.result is None or call.is_error:
        return core.ToolMessage(id=id, tool_call_id=call.id, content="", error=call.result or _UNREPORTED)
    return core.ToolMessage(id=id, tool_call_id=call.id, content=call.result)
