"""What people decide about runs: answers, verdicts on lost calls, and cancels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from django.conf import settings

from handrail.text import clean_text
from runs import access
from runs.engine.effects import Audit
from runs.engine.inputs import Cancel, Settle
from runs.models import Ask, Run
from runs.outlook import open_asks_under, waiting_for
from runs.writer.batch import Batch
from runs.writer.commands import Command
from runs.writer.writer import commit
from tenants.receipts import Ticket
from tenants.refusals import Conflict, Invalid, NotFound
from tenants.roles import Actor, Permission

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
) -> int:
    """`text` is the answer, or the reason for a denial. Returns the id of the run that asked."""
    actor.require(Permission.ANSWER if outcome == "answered" else Permission.OPERATE)
    ask = access.get_ask(actor.tenant, ask_id)
    if ask.kind != "question":
        actor.require(Permission.OPERATE)
    if outcome == "answered":
        text = _checked("answer", text or "")
    elif text := (text or "").strip() or None:
        text = _checked("reason", text)
    return commit(_Decide(actor, ask.run, ask.id, outcome, text, on_behalf_of), ticket)


def cancel_run(actor: Actor, run_id: int, force: bool = False, ticket: Ticket | None = None) -> int:
    actor.require(Permission.OPERATE)
    return commit(_Cancel(actor, access.get_run(actor.tenant, run_id), force), ticket)


def settle(
    batch: Batch, actor: Actor, ask: Ask, outcome: Outcome, text: str | None, on_behalf_of: str | None = None
) -> None:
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
    batch.deliver(access.home_of(ask.run), Settle(ask.id, outcome, text, actor.name, on_behalf_of))
    details = {"run_id": ask.run_id, "kind": ask.kind} | ({"on_behalf_of": on_behalf_of} if on_behalf_of else {})
    batch.rows.audit(actor.tenant.id, Audit(actor.name, f"ask.{_VERBS[outcome]}", f"ask:{ask.id}", details))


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


@dataclass
class _Reply(_AboutRun):
    answer: str
    ask_id: int | None

    def run(self, batch: Batch) -> int:
        self.lock(batch)
        settle(batch, self.actor, self._question(), "answered", self.answer)
        return self.subject.id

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
    ask_id: int
    outcome: Outcome
    text: str | None
    on_behalf_of: str | None

    def run(self, batch: Batch) -> int:
        self.lock(batch)
        ask = access.get_ask(self.actor.tenant, self.ask_id)
        settle(batch, self.actor, ask, self.outcome, self.text, self.on_behalf_of)
        return ask.run_id


@dataclass
class _Cancel(_AboutRun):
    force: bool

    def run(self, batch: Batch) -> int:
        assert self.home
        id, live = self.subject.id, batch.state(self.home).live_run
        if live is None or live.id != id:
            batch.rows.flush()
            state = access.get_run(self.actor.tenant, id).state
            raise Conflict(f"Run {id} has already ended: it is {state}.", state=state)
        batch.deliver(self.home, Cancel(id, self.actor.name, self.force))
        batch.rows.audit(self.tenant_id, Audit(self.actor.name, "run.cancel", f"run:{id}", {"force": self.force}))
        return id
