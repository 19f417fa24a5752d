"""Answering and deciding asks: questions, approvals, lost calls, and requests to raise a limit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from django.conf import settings
from msgspec.structs import replace

from handrail.text import clean_json
from handrail.wire import FileRef, to_json
from handrail_server.policies.quorum import END_USER
from handrail_server.runs.actions import audiences
from handrail_server.runs.actions.base import RunCommand, checked_text
from handrail_server.runs.actions.decision_records import record_decision
from handrail_server.runs.engine.core.effects import WriteAudit
from handrail_server.runs.engine.core.inputs import ParentAnswered, ResolveAsk
from handrail_server.runs.files.actions import attachments
from handrail_server.runs.models import Ask
from handrail_server.runs.queries import access
from handrail_server.runs.queries.status import open_asks_under, serialize_waiting_for
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.writer import commit
from handrail_server.tenants.base.errors import Conflict, Forbidden, Invalid, NotFound
from handrail_server.tenants.base.idempotency import IdempotencyKey
from handrail_server.tenants.roles import Actor, Permission

Outcome = Literal["answered", "approved", "denied"]


def reply(
    actor: Actor,
    run_id: int,
    answer: str,
    ask_id: int | None = None,
    idempotency_key: IdempotencyKey | None = None,
    files: Sequence[str] = (),
) -> int:
    """Answers the open question of a run or of one of its descendants. If several are open, `ask_id` must name one.

    If no ask is open and the run is a child that has asked its parent, this answers in the parent's place.
    """
    actor.require(Permission.ANSWER)
    run = access.get_run(actor.tenant, run_id)
    return commit(
        _Reply(actor, run, checked_text("answer", answer, may_be_blank=bool(files)), ask_id, files), idempotency_key
    )


def decide_ask(
    actor: Actor,
    ask_id: int,
    outcome: Outcome,
    text: str | None = None,
    on_behalf_of: str | None = None,
    idempotency_key: IdempotencyKey | None = None,
    arguments: dict[str, Any] | None = None,
    files: Sequence[str] = (),
) -> int:
    """Answers, approves or denies an ask. Returns the id of the run that asked.

    If policy needs approvals from more people, the ask stays open.

    `text` is the answer, or the reason for a denial. `arguments` replace the arguments of an approved call.
    `files` go with an answer.
    """
    return commit(decision_command(actor, ask_id, outcome, text, on_behalf_of, arguments, files), idempotency_key)


def decision_command(
    actor: Actor,
    ask_id: int,
    outcome: Outcome,
    text: str | None = None,
    on_behalf_of: str | None = None,
    arguments: dict[str, Any] | None = None,
    files: Sequence[str] = (),
    via: str | None = None,
) -> RunCommand:
    """All of `decide_ask` but the commit, for a caller that is itself a command. `via` goes into the audit log."""
    actor.require(Permission.ANSWER if outcome == "answered" else Permission.OPERATE)
    ask = access.get_ask(actor.tenant, ask_id)
    if ask.kind != "question":
        actor.require(Permission.OPERATE)
    if outcome == "answered":
        text = checked_text("answer", text or "", may_be_blank=bool(files))
    elif text := (text or "").strip() or None:
        text = checked_text("reason", text)
    if arguments is not None:
        settings.LIMITS.require("message_bytes", "edit", to_json(arguments := clean_json(arguments)))
    decision = ResolveAsk(
        ask.id, outcome, text, actor.name, actor.role.value, on_behalf_of, arguments, (), actor.person, actor.key_id
    )
    return _Decide(actor, ask.run, decision, files, via)


def decide_for_user(
    actor: Actor,
    user: str,
    ask_id: int,
    approve: bool,
    reason: str | None = None,
    idempotency_key: IdempotencyKey | None = None,
) -> int:
    """Confirms or declines a call as the run's end user. It counts only for the rules that name `user`.

    Whoever could make a token for that user may do this, and a member in person may not.
    """
    actor.require(Permission.ANSWER)
    if actor.key_id is None:
        raise Forbidden("Only a token or an API key can pass on an end user's decision.")
    if (ask := access.get_ask(actor.tenant, ask_id)).run.user != user:
        raise Forbidden(f"Ask {ask.id} is not from a run of that user.")
    text = checked_text("reason", reason.strip()) if reason and reason.strip() else None
    outcome: Outcome = "approved" if approve else "denied"
    decision = ResolveAsk(ask.id, outcome, text, END_USER.name, END_USER.role, user, person=END_USER.person)
    return commit(_Decide(actor, ask.run, decision, (), None), idempotency_key)


def skip_question(actor: Actor, ask: Ask) -> int:
    """Closes a question for the user without an answer. The model is told, and goes on."""
    actor.require(Permission.ANSWER)
    assert ask.kind == "question"
    return commit(
        _Decide(actor, ask.run, ResolveAsk(ask.id, "cancelled", None, actor.name, actor.role.value), (), None)
    )


def answer_question(batch: Batch, actor: Actor, ask: Ask, text: str, files: tuple[FileRef, ...]) -> None:
    """For use in a command that has locked the tree and flushed the batch."""
    _resolve(batch, actor, ask, ResolveAsk(ask.id, "answered", text, actor.name, actor.role.value, files=files))


def _resolve(batch: Batch, actor: Actor, ask: Ask, decision: ResolveAsk, via: str | None = None) -> None:
    """Gives a decision to an open ask. `ask` must have been read after locking the tree and flushing."""
    audiences.require_may_answer(actor, ask)
    if ask.status != "open":
        assert ask.decided_at
        by = f" by {ask.decided_by}" if ask.decided_by else ""
        raise Conflict(
            f"Ask {ask.id} is closed: it was {ask.status}{by} at {ask.decided_at:%Y-%m-%d %H:%M:%S} UTC.",
            status=ask.status,
            decided_by=ask.decided_by,
            decided_at=ask.decided_at,
        )
    batch.deliver(access.conversation_of(ask.run), decision)
    record_decision(batch, actor, ask, decision, via)


def describe_asks(asks: Sequence[Ask]) -> str:
    """Lists asks for an error message."""
    named = [
        f"ask {ask.id} ({'a question for staff' if ask.audience == 'staff' else repr(ask.question[:80])})"
        for ask in asks[:10]
    ]
    return ", ".join(named) + (f" and {len(asks) - 10} more" if len(asks) > 10 else "")


@dataclass
class _Reply(RunCommand):
    answer: str
    ask_id: int | None
    files: Sequence[str]

    def run(self, batch: Batch) -> int:
        self.lock(batch)
        assert self.conversation
        id, live = self.subject.id, batch.state(self.conversation).live_run
        files = attachments(self.tenant_id, self.files)
        if self.ask_id is None and live and live.id == id and live.asking_parent and not open_asks_under(self.subject):
            audiences.require_may_answer_for_parent(self.actor, self.subject, batch.config(self.tenant_id))
            batch.deliver(self.conversation, ParentAnswered(id, self.answer, self.actor.name, files))
            batch.rows.audit(
                self.tenant_id, WriteAudit(self.actor.name, "run.answer", f"run:{id}", {}, id, self.subject.user)
            )
        else:
            answer_question(batch, self.actor, self._question(), self.answer, files)
        return id

    def _question(self) -> Ask:
        run = self.subject
        if self.ask_id is not None:
            ask = access.get_ask(self.actor.tenant, self.ask_id)
            if run.id not in (*ask.run.lineage, ask.run_id):
                raise NotFound(f"Ask {ask.id} is not at or below run {run.id}.")
            if ask.kind != "question":
                raise Conflict(f"Ask {ask.id} is not a question. Decide it under /asks/{ask.id}.")
            return ask
        questions = [ask for ask in open_asks_under(run) if ask.kind == "question"]
        if not questions:
            raise Conflict(f"No question is open at or below run {run.id}.")
        if not audiences.is_staff(self.actor):  # If all of them are for staff, answering the first is refused.
            questions = audiences.without_staff_questions(questions) or questions[:1]
        if len(questions) > 1:
            advice = f"must say which question this answers: {describe_asks(questions)}"
            raise Invalid.field("ask_id", advice, asks=[serialize_waiting_for(ask) for ask in questions])
        return questions[0]


@dataclass
class _Decide(RunCommand):
    decision: ResolveAsk
    files: Sequence[str]
    via: str | None

    def run(self, batch: Batch) -> int:
        self.lock(batch)
        ask = access.get_ask(self.actor.tenant, self.decision.ask_id)
        decision = replace(self.decision, files=attachments(self.tenant_id, self.files))
        _resolve(batch, self.actor, ask, decision, self.via)
        return ask.run_id
