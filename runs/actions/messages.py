"""Sending a message to an agent. A message starts a run, or joins the run that is live in its conversation."""

import secrets
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from django.conf import settings
from pydantic import Field, ValidationInfo, field_validator

from handrail.tracing import TraceParent
from handrail.wire import FileRef, to_json
from handrail_server.policies.schema import UsageLimits
from handrail_server.runs import bulk
from handrail_server.runs.actions import asks as ask_actions
from handrail_server.runs.actions import audiences, base, callers, control
from handrail_server.runs.engine.core.caller_requests import CallerStart
from handrail_server.runs.engine.core.inputs import StartRun
from handrail_server.runs.engine.core.run_start import message_with_context
from handrail_server.runs.engine.core.state import Run, State
from handrail_server.runs.engine.limits.amounts import Caps
from handrail_server.runs.files.actions import attachments
from handrail_server.runs.queries.status import open_asks
from handrail_server.runs.tasks.pauses import holding_tree
from handrail_server.runs.tasks.queue import ConversationRef
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command
from handrail_server.runs.writer.writer import commit
from handrail_server.tenants.base.end_users import EndUser, conversation_prefix
from handrail_server.tenants.base.errors import Conflict, Invalid, NotFound
from handrail_server.tenants.base.idempotency import IdempotencyKey
from handrail_server.tenants.base.lookup import MAX_ID
from handrail_server.tenants.base.schemas import StrictSchema, changed_keys
from handrail_server.tenants.keys.user_tokens import is_token_name
from handrail_server.tenants.roles import Actor, Permission


class EarlierMessage(StrictSchema):
    role: Literal["user", "assistant"]
    content: str


class Context(StrictSchema):
    messages: list[EarlierMessage] = []
    data: Any = None


class NewMessage(StrictSchema):
    files: list[str] = []
    """The ids of uploaded files."""
    content: str
    """It may be empty if the message has files."""
    conversation_key: Annotated[str, Field(min_length=1, max_length=255)] | None = None
    """Without a key, the message starts a new conversation."""
    user: EndUser | None = None
    """The end user for whom the message is sent. A conversation keeps the user of its first message."""
    context: Context | None = None
    metadata: dict[str, Any] | None = None
    """Hidden from models, inherited by children, and shown to tools."""
    limits: UsageLimits | None = None
    """Usage limits for the new run, in addition to those of the policies."""
    if_busy: Literal["reject", "queue", "steer"] | None = None
    """What to do if a run is live. A message that sets this is never taken as the answer to a question."""

    @field_validator("content")
    @classmethod
    def _require_text_or_files(cls, content: str, info: ValidationInfo) -> str:
        return content if info.data.get("files") else base.not_blank(content)


def send_message(
    actor: Actor,
    agent_id: int,
    message: NewMessage,
    idempotency_key: IdempotencyKey | None = None,
    trigger: str = "message",
    trace: TraceParent | None = None,
    caller: CallerStart | None = None,
    message_ids: tuple[str, ...] | None = None,
) -> int:
    """Returns the id of the run that the message started, steered or answered."""
    actor.require(Permission.SEND)
    context = message.context.model_dump(exclude_defaults=True) if message.context else None
    size = settings.LIMITS.require("message_bytes", "message", message.content + (to_json(context) if context else ""))
    if message.metadata:
        settings.LIMITS.require("metadata_bytes", "metadata", to_json(message.metadata))
    if caller:
        size += callers.check(caller.request)
    command = SendMessage(actor, agent_id, message, context or None, trigger, size, trace, caller, message_ids)
    command.conversation = command.find_conversation()
    return commit(command, idempotency_key)


@dataclass
class SendMessage(Command):
    actor: Actor
    agent_id: int
    message: NewMessage
    context: dict[str, Any] | None
    trigger: str
    size: int = field()
    trace: TraceParent | None = None
    caller: CallerStart | None = None
    """What a caller over HTTP brings, if the message starts a run."""
    message_ids: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        self.tenant_id = self.actor.tenant.id

    def find_conversation(self, batch: Batch | None = None) -> ConversationRef | None:
        """The existing conversation with the message's key. With `batch`, also one that the batch has just created."""
        if (key := self.message.conversation_key) is None or not 0 < self.agent_id <= MAX_ID:
            return None
        id = batch.rows.unwritten_conversation(self.agent_id, self._new_key(key)) if batch else None
        id = id or self._stored_conversation(key)
        return ConversationRef(self.tenant_id, id, id) if id else None

    def _stored_conversation(self, key: str) -> int | None:
        """A key that the user's token chose comes first. A token passes over a conversation that is not its user's."""
        if (user := self.message.user) is None:
            sql = "SELECT id FROM runs_conversation WHERE agent_id = %s AND key = %s AND tenant_id = %s"
            return next((row[0] for row in bulk.query(sql, self.agent_id, key, self.tenant_id)), None)
        sql = 'SELECT key, id, "user" FROM runs_conversation WHERE agent_id = %s AND key IN (%s, %s) AND tenant_id = %s'
        rows = bulk.query(sql, self.agent_id, own := self._users_own(key), key, self.tenant_id)
        ids = {stored: id for stored, id, owner in rows if owner == user or not is_token_name(self.actor.name)}
        return ids.get(own) or ids.get(key)

    def _new_key(self, key: str) -> str:
        """The key under which the message would start a conversation."""
        return self._users_own(key) if self.message.user and is_token_name(self.actor.name) else key

    def _users_own(self, key: str) -> str:
        assert self.message.user
        return conversation_prefix(self.actor.tenant.digest_key, self.message.user) + key

    def run(self, batch: Batch) -> int:
        if self.agent_id not in batch.config(self.tenant_id).agents:
            raise NotFound("This tenant has no agent with that id.")
        if self.caller:
            callers.require_usable(batch.config(self.tenant_id), self.agent_id, self.caller.request)
        files = attachments(self.tenant_id, self.message.files)
        conversation = self.conversation
        if not (conversation and batch.exists(conversation)):
            conversation = self.find_conversation(batch)
        user = self._user_of(batch.state(conversation)) if conversation else self.message.user
        if conversation and (live := batch.state(conversation).live_run) and self.message.if_busy != "queue":
            if self.message.if_busy == "steer":
                self._require_same_options(live, "steer")
                text = message_with_context(self.message.content, self.context)
                control.steer_in_batch(batch, self.actor, conversation, live.id, text, files, self.message_ids)
                return live.id
            batch.rows.flush()
            if self._answer(batch, live, files):
                return live.id
        key = self._new_key(given) if (given := self.message.conversation_key) else f"c-{secrets.token_hex(8)}"
        start = StartRun(
            batch.ids.next("run"),
            self.message.content,
            key,
            self.trigger,
            self.context,
            self.message.metadata or {},
            may_queue=True,
            requesters=self.actor.people,
            limits=Caps.of(self.message.limits),
            trace=self.trace,
            files=files,
            user=user,
            started_by=self.actor.name,
            caller=self.caller,
            message_ids=self.message_ids,
        )
        base.start_run(batch, self.actor, self.agent_id, conversation, start)
        return start.run_id

    def _user_of(self, conversation: State) -> str | None:
        """The conversation's user. Raises Invalid if the message names another, who must not read its history."""
        user = conversation.run.origin.user if conversation.run else None
        if self.message.user not in (None, user):
            owner = "belongs to another user" if user else "was started without a user"
            raise Invalid.field(
                "user", f"can't be used in this conversation, which {owner}. Send another `conversation_key`."
            )
        return user

    def _require_same_options(self, live: Run, verb: str) -> None:
        """A run's limits and metadata are fixed when it starts. A message that joins the run may only repeat them."""
        changed = []
        if (limits := Caps.of(self.message.limits)) and limits != live.origin.limits:
            changed.append("limits")
        given = self.message.metadata or {}
        if given.keys() - live.origin.metadata.keys() or changed_keys(live.origin.metadata, given):
            changed.append("metadata")
        if changed:
            advice = (
                f"can't be changed for run {live.id}, which this message would {verb}. "
                "Leave this key out, or send `if_busy: queue` to give the message a run of its own."
            )
            raise Invalid({name: [advice] for name in changed}, run_id=live.id)

    def _answer(self, batch: Batch, live: Run, files: tuple[FileRef, ...]) -> bool:
        """Takes the message as an answer if the run waits only for one question, apart from any for staff.

        Returns False if the message must be queued, because a pause holds the run. Otherwise raises Conflict.
        """
        asks = open_asks([run_id := live.id])
        others = audiences.without_staff_questions(asks)
        if live.parked and self.message.if_busy is None and [ask.kind for ask in others] == ["question"]:
            self._require_same_options(live, "answer")
            ask_actions.answer_question(
                batch, self.actor, others[0], message_with_context(self.message.content, self.context), files
            )
            # Without the question, this message would have started or steered a run.
            batch.rows.add_requesters(run_id, self.actor.people)
            return True
        pause = holding_tree(batch.config(self.tenant_id), run_id)
        if pause and self.message.if_busy is None:
            return False
        advice = f"It waits on {ask_actions.describe_asks(asks)}." if asks else "Wait for it to end, or cancel it."
        raise Conflict(
            f"The conversation is busy with run {run_id}. {pause or advice}",
            run_id=run_id,
            waiting_for=audiences.waiting_for_in_error((others or asks)[0]) if asks else None,
        )
