"""Handles the outcome of an attempt at a model call: a reply, a failure, or the loss of its task.

A usable reply goes on to `model.replies`. Anything else leads to a fallback, a retry, a compaction, an ask, or the
run's failure.
"""

import re

from msgspec.structs import replace

from handrail.wire import Failure, ModelReply
from handrail_server.runs.engine.calls import files
from handrail_server.runs.engine.core import events, run_end
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import OpenAsk
from handrail_server.runs.engine.core.ids import TaskId, open_tasks
from handrail_server.runs.engine.core.inputs import ResolveAsk, TaskEnded, TaskMissing
from handrail_server.runs.engine.core.state import ModelRequest
from handrail_server.runs.engine.limits import charging
from handrail_server.runs.engine.model import context_window, fallbacks, replies, requests, retries
from handrail_server.tenants.base.errors import Invalid

_ERROR_CHARS = 4000
_MAY_HAVE_RUN = "Its own tools may have run."
_STOPPED_BY_PROVIDER = frozenset(
    {
        "content_filter",
        "refusal",
        "safety",
        "recitation",
        "blocklist",
        "prohibited_content",
        "guardrail_intervened",
        "error",
    }
)
"""Third-party workers pass these finish reasons on as replies. Workers built on Handrail's SDK report a failure."""
_MAX_SUMMARY_OVERFLOWS = 3
"""How often a summary's request may prove too large. Each time, the next one holds half as much history."""


def handle_result(ctx: DecisionContext, input: TaskEnded) -> None:
    """A reply counts from any attempt at the open call. A failure counts only from the current attempt."""
    run = ctx.live_run
    if not run or not run.request:
        return
    latest, result = TaskId.of(run), input.result
    if input.task.key != latest.key:
        return
    is_current = input.task == latest and run.request.is_sent
    if isinstance(result, ModelReply):
        result = failure_in(result, run.request) or result
    if isinstance(result, ModelReply):
        if not is_current:
            charging.charge_if_held_by_worker(ctx)
        if run.request.ask_id:
            ctx.close_run_ask("superseded")
        ctx.drop_tasks()
        if not run.request.summary and tuple(file.id for file in input.unread_files) != run.unread_files:
            ctx.record(events.FilesUnread(run.step, input.unread_files))
        if result.files and run.is_served:
            made, note = files.of_result(ctx, result.files)
            ctx.record(events.FilesReturned(made))
            result = replace(result, content=(result.content or "") + note, files=made)
        handle = replies.handle_summary if run.request.summary else replies.handle_reply
        handle(ctx, result, input.served_by, late=not is_current)
    elif isinstance(result, Failure) and is_current:
        _handle_failure(ctx, run.request, result)


def handle_missing_task(ctx: DecisionContext, input: TaskMissing) -> None:
    """Sends the call again, unless the run is cancelled, a person must decide, or the call was lost too often."""
    run = ctx.live_run
    if not run or input.task not in open_tasks(run):
        return
    was_sent, is_cancelled = input.cause != "unsent", run.cancelled_by is not None
    if was_sent:
        charging.charge_lost(ctx)
    assert ctx.run.request
    # A task that only left the queue to be planned again is not recorded as lost.
    is_replanned = requests.is_outdated(ctx) or charging.should_shrink(ctx, ctx.run.request.reserved)
    if was_sent or is_cancelled or not (is_replanned or fallbacks.switch_due(ctx)):
        ctx.record(events.TaskLost(None, input.task.attempt, input.cause))
    if is_cancelled:
        run_end.drop_request(ctx)
    elif was_sent and run.is_served and not run.all_calls_shown and not ctx.definition.retry.max_retries:
        _ask_about_lost_agent(ctx, "The served agent was lost with its worker.")
    elif ctx.run.request.losses >= retries.MAX_LOSSES:
        run_end.fail(ctx, f"The model call was lost with its worker {retries.MAX_LOSSES} times.", "task_lost")
    else:
        ctx.drop_tasks()
        requests.send_again(ctx)


def resolve_lost_agent_ask(ctx: DecisionContext, input: ResolveAsk) -> None:
    """A person runs the served agent again, gives its result by hand, or lets the run fail."""
    if input.arguments:
        raise Invalid.field("arguments", "can't be given: a served agent's run has none")
    ctx.close_run_ask(input.outcome, input)
    if input.outcome == "approved":
        requests.send_again(ctx)
    elif input.outcome == "answered":
        replies.handle_reply(ctx, ModelReply(input.text), None, late=True)
    else:
        said = f" They said: {input.text}" if input.text else ""
        run_end.fail(ctx, f"A person chose not to run the served agent again. {_MAY_HAVE_RUN}{said}", "task_lost")


def _ask_about_lost_agent(ctx: DecisionContext, what_happened: str) -> None:
    """A person must decide, because running a served agent again repeats whatever its own tools have done."""
    explanation = f"{what_happened} {_MAY_HAVE_RUN}"
    if not ctx.policy_stack.may_ask_people:
        run_end.fail(ctx, explanation, "task_lost")
        return
    ctx.drop_tasks()
    ctx.record(asked := events.WaitingForUser("", ctx.world.new_id("ask"), "lost_call", explanation))
    ctx.effects.append(OpenAsk(asked, ctx.run.origin.model, {}, []))


def failure_in(reply: ModelReply, request: ModelRequest) -> Failure | None:
    """The failure that a reply amounts to, if the provider stopped it or it is empty."""
    if (reply.finish_reason or "").lower() in _STOPPED_BY_PROVIDER:
        error = f"The provider stopped the reply ({reply.finish_reason}), so nothing in it was used."
        return Failure(error, "refused", usage=reply.usage, began=True)
    if (reply.content or "").strip() or (reply.tool_calls and not request.summary):
        return None
    if reply.finish_reason == "length":
        error = "The model ran out of tokens before it said anything. Raise `max_tokens`."
        return Failure(error, "refused", usage=reply.usage, began=True)
    return Failure("The model's reply had neither text nor tool calls.", "empty", usage=reply.usage, began=True)


def _handle_failure(ctx: DecisionContext, request: ModelRequest, failure: Failure) -> None:
    rules, error = ctx.definition.retry, failure.error[:_ERROR_CHARS]
    if request.summary:
        error = re.sub(r"Raise \S*max_tokens`?", "Raise `compaction.summary_tokens`", error)
        error = f"The history could not be summarised. {error}"
    charging.charge_failure(ctx, failure)
    is_transient = retries.is_transient(failure, rules)
    if ctx.run.cancelled_by is not None:
        run_end.drop_request(ctx)
    elif ctx.run.is_served and failure.error_type == "timeout" and not rules.max_retries:
        _ask_about_lost_agent(ctx, error)
    elif not ctx.run.is_served and context_window.rejects_default_max_tokens(ctx, failure):
        ctx.drop_tasks()
        ctx.record(events.RequestWithdrawn(error, max_tokens_rejected=True))
    elif context_window.is_overflow(failure) and not ctx.run.is_served:
        _handle_overflow(ctx, failure, error)
    elif not is_transient and _can_compact_again(ctx) and context_window.may_be_overflow(ctx, failure):
        _compact_and_try_again(ctx, failure, error)
    elif fallbacks.applies_to(ctx, failure):
        _fall_back(ctx, failure, error)
    elif not is_transient:
        run_end.fail(ctx, error, "model_error")
    elif request.failures >= rules.max_retries:
        tries = f" (after {request.failures + 1} attempts)" if request.failures else ""
        run_end.fail(ctx, error + tries, "model_error")
    else:
        retries.schedule(ctx, error, request.failures, retries.retry_after_ms(failure))


def _fall_back(ctx: DecisionContext, failure: Failure, error: str) -> None:
    """Withdraws the request, so that it is planned for the next model. If none is left, the retry rules apply."""
    fallbacks.record_failure(ctx, failure, error)
    if fallbacks.has_untried_model(ctx):
        ctx.drop_tasks()
        ctx.record(events.RequestWithdrawn(f"The model '{ctx.run.model}' failed, so another one is tried."))
    else:
        fallbacks.end_round(ctx, f" The last error, from '{ctx.run.model}': {error}")


def _handle_overflow(ctx: DecisionContext, failure: Failure, error: str) -> None:
    if _can_compact_again(ctx):
        _compact_and_try_again(ctx, failure, error)
    elif ctx.run.fallback:
        _fall_back(ctx, failure, error)
    else:
        run_end.fail(ctx, f"{error.rstrip('.')}. {context_window.overflow_advice(ctx)}", "context_overflow")


def _can_compact_again(ctx: DecisionContext) -> bool:
    """After an overflow, a step gets one compaction and one more try. A summary gets a few tries."""
    assert ctx.run.request
    is_spent = ctx.run.summary_overflows >= _MAX_SUMMARY_OVERFLOWS if ctx.run.request.summary else ctx.run.overflowed
    return ctx.compaction_rules is not None and not is_spent and not ctx.run.is_served


def _compact_and_try_again(ctx: DecisionContext, failure: Failure, error: str) -> None:
    ctx.drop_tasks()
    ctx.record(events.RequestWithdrawn(error, context_window.learn_from_overflow(ctx, failure)))
