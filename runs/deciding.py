"""What people decide about runs: answers, verdicts on lost calls, and cancels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from django.conf import settings

from handrail.text import clean, clean_text
from handrail.wire import Failure, ToolReply, to_json
from handrail_server.runs import access
from handrail_server.runs.engine.effects import Audit
from handrail_server.runs.engine.inputs import Cancel, ParentAnswered, Settle, TaskEnded, Tell
from handrail_server.runs.engine.task_ids import TaskId
from handrail_server.runs.models import Ask, Run
from handrail_server.runs.outlook import open_asks_under, waiting_for
from handrail_server.runs.tasks.queue import Home
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command, DeliverLate
from handrail_server.runs.writer.writer import commit
from handrail_server.tenants.receipts import Ticket
from handrail_server.tenants.refusals import Conflict, Invalid, NotFound
from handrail_server.tenants.roles import Actor, Permission

Outcome = Literal["answered", "approved", "denied"]

_VERBS = {"answered": "answer", "approved": "approve", "denied": "deny"}


def not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text


def reply(actor: Actor, run_id: int, answer: str, ask_id: int | None = None, ticket: Ticket | None = None) -> int:
    """Answer the question that is open at or below a run. With several open, `ask_id` says which."""
    actor.require(Permission.ANSWER)
    run = access.get_run(actor.tenant, run_id)
    return commit(_Reply(actor, run, _checked("answer", answer), ask_id), ticket)


def decide_ask(
    actor: Actor,
    ask_id: int,
    outcome: Outcome,
    text: str | None = None,
    on_behalf_of: str | None = None,
    ticket: Ticket | None = None,
    arguments: dict[str, Any] | None = None,
) -> int:
    """`text` is the answer, or the reason for a denial. `arguments` replace those of a call that is approved.

    Returns the id of the run that asked."""
    actor.require(Permission.ANSWER if outcome == "answered" else Permission.OPERATE)
    ask = access.get_ask(actor.tenant, ask_id)
    if ask.kind != "question":
        actor.require(Permission.OPERATE)
    if outcome == "answered":
        text = _checked("answer", text or "")
    elif text := (text or "").strip() or None:
        text = _checked("reason", text)
    if arguments is not None:
        settings.LIMITS.require("message_bytes", "edit", to_json(arguments := clean(arguments)))
    decision = Settle(ask.id, outcome, text, actor.name, actor.role.value, on_behalf_of, arguments)
    return commit(_Decide(actor, ask.run, decision), ticket)


def deliver_result(actor: Actor, key: str, result: ToolReply | Failure, ticket: Ticket | None = None) -> int:
    """Bring the result of a call that its tool deferred. `key` is the call's idempotency key."""
    if not actor.may(Permission.SERVE):
        actor.require(Permission.OPERATE)
    task = TaskId.parse(f"{key}-0")
    if task is None or task.is_model_call:
        raise NotFound("There is no call with that key.")
    try:
        return commit(
            DeliverLate(actor.tenant.id, TaskEnded(task, result), len(to_json(result)), actor.is_from_above), ticket
        )
    except NotFound:
        raise NotFound("There is no call with that key.") from None


def cancel_run(actor: Actor, run_id: int, force: bool = False, ticket: Ticket | None = None) -> int:
    actor.require(Permission.OPERATE)
    return commit(_Cancel(actor, access.get_run(actor.tenant, run_id), force), ticket)


def steer_run(actor: Actor, run_id: int, message: str, ticket: Ticket | None = None) -> int:
    """Have a live run read a message before its next step.

    Whoever may send messages may steer a root run, as a message with `if_busy: steer` does. No message reaches a child.
    """
    actor.require(Permission.SEND)
    run = access.get_run(actor.tenant, run_id)
    if run.parent_run_id is not None:
        actor.require(Permission.OPERATE)
    return commit(_Steer(actor, run, _checked("message", message)), ticket)


def tell(batch: Batch, actor: Actor, home: Home, run_id: int, text: str) -> None:
    live = batch.state(home).live_run
    if live and live.cancelled_by is not None:
        raise Conflict(f"Run {run_id} is being cancelled, and will take no further step.", state="cancelling")
    batch.deliver(home, Tell(text, actor.name))
    batch.rows.audit(actor.tenant.id, Audit(actor.name, "run.steer", f"run:{run_id}", {}))


def answer_question(batch: Batch, actor: Actor, ask: Ask, text: str) -> None:
    _settle(batch, actor, ask, Settle(ask.id, "answered", text, actor.name, actor.role.value))


def _settle(batch: Batch, actor: Actor, ask: Ask, decision: Settle) -> None:
    """For commands, once they hold the tree's lock and have flushed. The first decision wins."""
    if ask.status != "open":
        assert ask.decided_at
        by = f" by {ask.decided_by}" if ask.decided_by else ""
        raise Conflict(
            f"Ask {ask.id} is closed: it was {ask.status}{by} at {ask.decided_at:%Y-%m-%d %H:%M:%S} UTC.",
            status=ask.status,
            decided_by=ask.decided_by,
            decided_at=ask.decided_at,
        )
    batch.deliver(access.home_of(ask.run), decision)
    facts = {"run_id": ask.run_id, "kind": ask.kind, "tool": ask.tool, "on_behalf_of": decision.on_behalf_of}
    edited = decision.arguments is not None and decision.arguments != ask.arguments
    details = {key: value for key, value in (facts | {"edited": edited}).items() if value}
    batch.rows.audit(actor.tenant.id, Audit(actor.name, f"ask.{_VERBS[decision.outcome]}", f"ask:{ask.id}", details))


def enumerate_asks(asks: Sequence[Ask]) -> str:
    named = [f"ask {ask.id} ({ask.question[:80]!r})" for ask in asks[:10]]
    return ", ".join(named) + (f" and {len(asks) - 10} more" if len(asks) > 10 else "")


def _checked(field: str, text: str) -> str:
    if not text.strip():
        raise Invalid.field(field, "must not be empty")
    text = clean_text(text)
    settings.LIMITS.require("result_bytes", field, text)
    return text


@dataclass
class _AboutRun(Command):
    actor: Actor
    subject: Run

    def __post_init__(self) -> None:
        self.tenant_id = self.actor.tenant.id
        self.home = access.home_of(self.subject)

    def lock(self, batch: Batch) -> None:
        """From here on, what the database says about the tree holds until the commit."""
        assert self.home
        batch.state(self.home)
        batch.rows.flush()

    def require_live(self, batch: Batch) -> None:
        assert self.home
        id, live = self.subject.id, batch.state(self.home).live_run
        if live is None or live.id != id:
            batch.rows.flush()
            state = access.get_run(self.actor.tenant, id).state
            why = "has not started" if state == "queued" else "has already ended"
            raise Conflict(f"Run {id} {why}: it is {state}.", state=state)


@dataclass
class _Steer(_AboutRun):
    message: str

    def run(self, batch: Batch) -> int:
        assert self.home
        self.require_live(batch)
        tell(batch, self.actor, self.home, self.subject.id, self.message)
        return self.subject.id


@dataclass
class _Reply(_AboutRun):
    answer: str
    ask_id: int | None

    def run(self, batch: Batch) -> int:
        self.lock(batch)
        assert self.home
        id, live = self.subject.id, batch.state(self.home).live_run
        if self.ask_id is None and live and live.id == id and live.asking_parent and not open_asks_under(self.subject):
            batch.deliver(self.home, ParentAnswered(id, self.answer, self.actor.name))
            batch.rows.audit(self.tenant_id, Audit(self.actor.name, "run.answer", f"run:{id}", {}))
        else:
            answer_question(batch, self.actor, self._question(), self.answer)
        return id

    def _question(self) -> Ask:
        run = self.subject
        if self.ask_id is not None:
            ask = access.get_ask(self.actor.tenant, self.ask_id)
            if run.id not in (*ask.run.lineage, ask.run_id):
                raise NotFound(f"Ask {ask.id} is not at or below run {run.id}.")
            if ask.kind != "question":
                raise Conflict(f"Ask {ask.id} is no question. Decide it under /asks/{ask.id}.")
            return ask
        questions = [ask for ask in open_asks_under(run) if ask.kind == "question"]
        if not questions:
            raise Conflict(f"No question is open at or below run {run.id}.")
        if len(questions) > 1:
            advice = f"must say which question this answers: {enumerate_asks(questions)}"
            raise Invalid.field("ask_id", advice, asks=[waiting_for(ask) for ask in questions])
        return questions[0]


@dataclass
class _Decide(_AboutRun):
    decision: Settle

    def run(self, batch: Batch) -> int:
        self.lock(batch)
        ask = access.get_ask(self.actor.tenant, self.decision.ask_id)
        _settle(batch, self.actor, ask, self.decision)
        return ask.run_id


@dataclass
class _Cancel(_AboutRun):
    force: bool

    def run(self, batch: Batch) -> int:
        assert self.home
        if (id := self.subject.id) not in batch.state(self.home).queue:
            self.require_live(batch)
        batch.deliver(self.home, Cancel(id, self.actor.name, self.force))
        batch.rows.audit(self.tenant_id, Audit(self.actor.name, "run.cancel", f"run:{id}", {"force": self.force}))
        return id
