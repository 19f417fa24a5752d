"""Sending an agent a message, and deleting a conversation."""

import secrets
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from django.conf import settings
from pydantic import AfterValidator, Field

from handrail.tracing import TraceParent
from handrail.wire import to_json
from handrail_server.agents.models import Agent
from handrail_server.policies.schema import UsageLimits
from handrail_server.runs import access, bulk, deciding
from handrail_server.runs.engine.amounts import Caps
from handrail_server.runs.engine.effects import Audit
from handrail_server.runs.engine.inputs import Start
from handrail_server.runs.engine.starting import seeded
from handrail_server.runs.engine.state import Run
from handrail_server.runs.erasing import empty_the_log, erase_events, erase_trees
from handrail_server.runs.outlook import open_asks, waiting_for
from handrail_server.runs.tasks.queue import Home
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command
from handrail_server.runs.writer.writer import commit
from handrail_server.tenants.lookup import MAX_ID
from handrail_server.tenants.receipts import Ticket
from handrail_server.tenants.refusals import Conflict, Invalid, NotFound
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.strict import Strict, changed_keys


class EarlierMessage(Strict):
    role: Literal["user", "assistant"]
    content: str


class Context(Strict):
    messages: list[EarlierMessage] = []
    data: Any = None


class NewMessage(Strict):
    content: Annotated[str, AfterValidator(deciding.not_blank)]
    conversation_key: Annotated[str, Field(min_length=1, max_length=255)] | None = None
    """Without one, the message begins a new conversation."""
    context: Context | None = None
    metadata: dict[str, Any] | None = None
    """Hidden from models, inherited by children, and shown to tools."""
    limits: UsageLimits | None = None
    """For the run that it begins, beside those of the policies."""
    if_busy: Literal["reject", "queue", "steer"] | None = None
    """A message that sets it is never taken as the answer to a question."""


def send_message(
    actor: Actor,
    agent_id: int,
    message: NewMessage,
    ticket: Ticket | None = None,
    trigger: str = "message",
    trace: TraceParent | None = None,
) -> int:
    """The id of the run that the message began, or of the run whose question it answered."""
    actor.require(Permission.SEND)
    context = message.context.model_dump(exclude_defaults=True) if message.context else None
    size = settings.LIMITS.require("message_bytes", "message", message.content + (to_json(context) if context else ""))
    if message.metadata:
        settings.LIMITS.require("metadata_bytes", "metadata", to_json(message.metadata))
    command = Send(actor, agent_id, message, context or None, trigger, size, trace)
    command.home = command.find_home()
    return commit(command, ticket)


def delete_conversation(actor: Actor, agent: Agent, key: str) -> None:
    """Its runs go with it, and so do their children, events and asks."""
    actor.require(Permission.OPERATE)
    conversation = access.get_conversation(agent, key)
    commit(_Delete(actor, Home(actor.tenant.id, conversation.id, conversation.id)))
    erase_events(actor.tenant.id)
    empty_the_log()


@dataclass
class Send(Command):
    actor: Actor
    agent_id: int
    message: NewMessage
    context: dict[str, Any] | None
    trigger: str
    size: int = field()
    trace: TraceParent | None = None

    def __post_init__(self) -> None:
        self.tenant_id = self.actor.tenant.id

    def find_home(self, batch: Batch | None = None) -> Home | None:
        if (key := self.message.conversation_key) is None or not 0 < self.agent_id <= MAX_ID:
            return None
        sql = "SELECT id FROM runs_conversation WHERE agent_id = %s AND key = %s AND tenant_id = %s"
        id = batch.rows.unwritten_conversation(self.agent_id, key) if batch else None
        id = id or next((row[0] for row in bulk.query(sql, self.agent_id, key, self.tenant_id)), None)
        return Home(self.tenant_id, id, id) if id else None

    def run(self, batch: Batch) -> int:
        if self.agent_id not in batch.config(self.tenant_id).agents:
            raise NotFound("This tenant has no agent with that id.")
        home = self.home if self.home and batch.exists(self.home) else self.find_home(batch)
        if home and (live := batch.state(home).live_run) and self.message.if_busy != "queue":
            if self.message.if_busy == "steer":
                self._require_same_terms(live, "steer")
                deciding.tell(batch, self.actor, home, live.id, seeded(self.message.content, self.context))
                return live.id
            batch.rows.flush()
            return self._answer(batch, live)
        key = self.message.conversation_key or f"c-{secrets.token_hex(8)}"
        start = Start(
            batch.ids.next("run"),
            self.message.content,
            key,
            self.trigger,
            self.context,
            self.message.metadata or {},
            may_queue=True,
            limits=Caps.of(self.message.limits),
            trace=self.trace,
        )
        if home:
            batch.deliver(home, start)
        else:
            batch.open_conversation(self.tenant_id, self.agent_id, start)
        if self.actor.is_from_above:  # The tenant's own messages would drown its log.
            batch.rows.audit(self.tenant_id, Audit(self.actor.name, "run.start", f"run:{start.run_id}", {}))
        return start.run_id

    def _require_same_terms(self, live: Run, verb: str) -> None:
        """A run's limits and metadata are set when it begins. A message that joins it may only repeat them."""
        faults = []
        if (limits := Caps.of(self.message.limits)) and limits != live.origin.limits:
            faults.append("limits")
        given = self.message.metadata or {}
        if given.keys() - live.origin.metadata.keys() or changed_keys(live.origin.metadata, given):
            faults.append("metadata")
        if faults:
            advice = (
                f"can't be changed for run {live.id}, which this message would {verb}. "
                "Leave this key out, or send `if_busy: queue` to give the message a run of its own."
            )
            raise Invalid({name: [advice] for name in faults}, run_id=live.id)

    def _answer(self, batch: Batch, live: Run) -> int:
        asks = open_asks([run_id := live.id])
        if live.parked and self.message.if_busy is None and [ask.kind for ask in asks] == ["question"]:
            self._require_same_terms(live, "answer")
            deciding.answer_question(batch, self.actor, asks[0], seeded(self.message.content, self.context))
            return run_id
        advice = f"It waits on {deciding.enumerate_asks(asks)}" if asks else "Wait for it to end, or cancel it"
        raise Conflict(
            f"The conversation is busy with run {run_id}. {advice}.",
            run_id=run_id,
            waiting_for=waiting_for(asks[0]) if asks else None,
        )


@dataclass
class _Delete(Command):
    actor: Actor
    home: Home = field()

    def __post_init__(self) -> None:
        self.tenant_id = self.actor.tenant.id

    def run(self, batch: Batch) -> int:
        state = batch.state(self.home)
        assert state.run
        if state.live_run:
            raise Conflict(f"Run {state.run.id} of this conversation is still live. Cancel it first.")
        batch.rows.flush()
        conversations, deleted = erase_trees([state.id])
        batch.forget(conversations)
        details = {"key": state.run.origin.conversation_key, "agent_id": state.agent_id, "runs": deleted}
        batch.rows.audit(
            self.tenant_id, Audit(self.actor.name, "conversation.delete", f"conversation:{state.id}", details)
        )
        batch.rows.touch(self.tenant_id, state.run.id)
        return state.run.id
