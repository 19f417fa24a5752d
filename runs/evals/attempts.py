"""Builds the request for an eval's task, and stores its result.

The transaction that deletes the task also charges the attempt and stores the reply. So each attempt counts once,
whichever node reports it and however often.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
from django.db.models import F
from django.db.models.functions import Greatest
from msgspec.structs import replace

from handrail.text import clean_text
from handrail.wire import Failure, ModelReply, Result, UserMessage, to_json, unsent_failure
from handrail_server.runs import bulk
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.events import AttemptCharged, LossCause
from handrail_server.runs.engine.core.state import ModelRequest
from handrail_server.runs.engine.limits import charging
from handrail_server.runs.engine.model import replies, results
from handrail_server.runs.engine.model.transcript import size_of
from handrail_server.runs.evals.comparison import Reply
from handrail_server.runs.evals.drafts import ReadOnlyWorld, blank_state
from handrail_server.runs.evals.models import Eval, EvalCall
from handrail_server.runs.model_requests import build_request, stored_messages, stored_prompt, uncompacted_range
from handrail_server.runs.tasks.queue import EvalWork, QueuedTask
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command, internal_fault
from handrail_server.tenants.base import pubsub

_ERROR_CHARS = 2000


def request_for(
    task: QueuedTask, identity: str, unread_files: Callable[[list[Any]], Mapping[str, str]]
) -> dict[str, Any] | Failure:
    """The history comes from the recorded conversation, through the code that built the recorded request."""
    work = task.work
    assert isinstance(work, EvalWork)
    sql = "SELECT question FROM evals_evalcall WHERE id = %s AND task_id = %s"
    if not (found := bulk.query(sql, work.call_id, task.id)):
        return unsent_failure("The call's eval or run has been deleted.")
    prompt = stored_prompt(task.route.tenant_id, work.prompt)
    if (question := found[0][0]) is not None:
        messages: list[str] | None = [to_json(UserMessage(question))]
    else:
        turns = uncompacted_range(work.conversation_id, work, prompt)
        messages = stored_messages([turns])[0] if turns else None
    return build_request(work.conversation_id, work, prompt, identity, messages, unread_files)


@dataclass
class RecordEvalAttempt(Command):
    task: QueuedTask
    result: Result | LossCause
    ms: int | None = None
    """How long the worker took. None if this node did not send the task."""
    size: int = 0

    def __post_init__(self) -> None:
        self.tenant_id = self.task.route.tenant_id

    def run(self, batch: Batch) -> None:
        work, model = self.task.work, self.task.route.name
        assert isinstance(work, EvalWork)
        if not bulk.query("DELETE FROM runs_task WHERE id = %s RETURNING id", self.task.id):
            return
        if isinstance(self.result, str):
            batch.rows.dropped[self.task.id] = None
        request = ModelRequest(work.reserved)
        state = blank_state(work.agent_id, model, request=request, price=work.price, prompt=work.prompt)
        ctx = ReadOnlyWorld(batch.config(self.tenant_id), batch.now).context(state)
        call = EvalCall.objects.filter(id=work.call_id, task_id=self.task.id)
        changes = self._read(ctx, call.values_list("due_at", flat=True).first())
        more_tokens = -work.reserved.amount.max_tokens
        for _, charge in ctx.events:
            assert isinstance(charge, AttemptCharged)
            batch.rows.ledger.charge(self.tenant_id, work.agent_id, model, charge)
            more_tokens += charge.usage.input_tokens + charge.usage.output_tokens
        cost = ctx.run.cost
        changes |= {"cost": F("cost") + cost, "tokens": F("tokens") + more_tokens}
        if not call.update(task_id=None, reserved=0, due_at=0, **changes):
            Eval.objects.filter(id=work.eval_id).update(
                settled_cost=F("settled_cost") + cost,
                settled_tokens=F("settled_tokens") + more_tokens,
                reserved_for_discarded=Greatest(F("reserved_for_discarded") - (work.reserved.cost or 0), 0),
            )
        pubsub.announce(self.tenant_id, "evals")

    def fallback(self, error: Exception) -> Command | None:
        fault = Failure(internal_fault(error).error, "refused", began=True)
        return None if self.result == fault else RecordEvalAttempt(self.task, fault)

    def _read(self, ctx: DecisionContext, queued_at: int | None) -> dict[str, Any]:
        """Records the attempt's charge in `ctx`, and returns the new values for the call's row."""
        result, request = self.result, ctx.run.request
        assert request
        if isinstance(result, str):
            if result != "unsent":
                charging.charge_lost(ctx)
            return {"state": EvalCall.State.WAITING, "losses": F("losses") + int(result == "worker")}
        if isinstance(result, ModelReply):
            result = results.failure_in(result, request) or result
        if not isinstance(result, ModelReply):
            assert isinstance(result, Failure)
            charging.charge_failure(ctx, result)
            return _failed(result)
        if queued_at is None:  # The call is gone, and perhaps also the prompt that reading its arguments needs.
            charging.charge_attempt(ctx, charging.for_reply(ctx, result.usage, len(to_json(result))))
            return {}
        message, faults = replies.read_message(ctx, result, None)
        charging.charge_attempt(ctx, charge := charging.for_reply(ctx, result.usage, size := size_of(message)))
        if error := replies.size_error(ctx, len(result.tool_calls or ()), size):
            return _failed(Failure(error, "refused"))
        reply = Reply(
            message.content,
            message.tool_calls,
            faults,
            result.finish_reason == "length",
            charge.usage.input_tokens,
            charge.usage.output_tokens,
            charge.cost,
            max(ctx.world.now - queued_at, 0) if self.ms is None else self.ms,
        )
        return {"state": EvalCall.State.ANSWERED, "reply": msgspec.to_builtins(reply), "failure": None}


def _failed(failure: Failure) -> dict[str, Any]:
    short = replace(failure, error=clean_text(failure.error[:_ERROR_CHARS]), results=(), usage=None)
    return {"state": EvalCall.State.FAILED, "failure": msgspec.to_builtins(short)}
