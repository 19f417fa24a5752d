"""Model calls, for a step or for a summary: the request, its attempts, and their failures."""

import re

from msgspec.structs import replace

from handrail.wire import Failure, ModelReply
from handrail_server.runs.engine.core import events as e
from handrail_server.runs.engine.core import run_end
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import ModelWork, OpenAsk, StartTask, StorePrompt
from handrail_server.runs.engine.core.ids import TaskId, open_tasks
from handrail_server.runs.engine.core.inputs import ResolveAsk, TaskEnded, TaskMissing
from handrail_server.runs.engine.core.state import ModelRequest
from handrail_server.runs.engine.limits import charging, usage_limits
from handrail_server.runs.engine.model import compaction, context_window, prompt_builder, replies, retries
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.engine.model.transcript import SlidingWindow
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
"""Finish reasons that other people's workers pass on. The SDK's own report a failure instead."""
_SURELY_FITS = 0.1
"""Of a window: no compaction starts sooner."""
_SUMMARY_OVERFLOWS = 3
"""Each halves the history that a summary's request holds."""


def request(t: DecisionContext) -> None:
    """Plan the next call from the state as it is, so that a call which had to wait is planned anew."""
    run, step = t.run, t.run.step if t.run.withdrawn else t.run.step + 1
    if t.agent.removed:
        return run_end.fail(t, f"The agent '{t.agent.name}' was removed, so its run can't go on.", "agent_removed")
    if step - run.first_step > (limit := t.definition.max_steps):
        return run_end.fail(t, f"The run had not finished after max_steps={limit} model calls.", "max_steps")
    if cause := usage_limits.why_unpriced_is_refused(t):
        return run_end.fail(t, cause, "unpriced")
    prompt = prompt_builder.prompt_for(t)
    room = context_window.window_for(t, prompt)
    is_guess = t.terms.is_provisional and not run.is_served and prompt.size + t.state.size > room.room(_SURELY_FITS)
    if not is_guess and not run.is_served:
        if cause := context_window.why_too_large(t, prompt, room):
            return run_end.fail(t, cause, "context_overflow")
        if (rules := t.definition.compaction_rules) and (summary := compaction.make_room(t, prompt, room, rules)):
            return _request_summary(t, prompt, summary)
    state = t.state
    size = prompt.size + state.size
    # A sliding window sends only the end of the history, whose size isn't known here.
    most = room.max_tokens_beside(0 if prompt.window else size)
    if most == room.least_tokens:
        reserved = charging.reserve(t, size, most, prompt.digest)
    else:
        fits_limits = usage_limits.fits_tokens_and_money(t)
        reserved = charging.reserve_fitting(t, size, most, room.least_tokens, prompt.digest, fits_limits)
    if is_guess:  # On terms that nothing has, it comes back to be planned anew once the endpoint has been asked.
        reserved = replace(reserved, terms="")
    if usage_limits.admit(t, reserved.amount):
        t.effects.append(StorePrompt(prompt))
        model, count = run.origin.model, state.message_count
        slide = SlidingWindow(run.input_place.turn, step - 1 - run.input_step) if prompt.window else None
        price = charging.price_if_new(t)
        t.record(e.LlmRequest(step, state.turn, model, count, prompt.digest, reserved, state.view, slide, price))
        _start_task(t)
    return None


def take_result(t: DecisionContext, input: TaskEnded) -> None:
    """A reply counts from whichever attempt. A failure counts only from the current one."""
    run = t.live_run
    if not run or not run.request or input.task.key != (latest := TaskId.of(run)).key:
        return
    result, is_current = input.result, input.task == latest and run.request.is_sent
    if isinstance(result, ModelReply) and (result.finish_reason or "").lower() in _STOPPED_BY_PROVIDER:
        cause = f"The provider stopped the reply ({result.finish_reason}), so nothing in it was used."
        result = Failure(cause, "refused", usage=result.usage, began=True)
    if isinstance(result, ModelReply):
        if (result.content or "").strip() or (result.tool_calls and not run.request.summary):
            if not is_current:
                charging.charge_if_out(t)
            if run.request.ask_id:
                t.close_run_ask("superseded")
            t.drop_tasks()
            take = replies.take_summary if run.request.summary else replies.take_reply
            take(t, result, input.served_by, late=not is_current)
            return
        result = _explain_silence(result)
    if isinstance(result, Failure) and is_current:
        _take_failure(t, run.request, result)


def retry_if_due(t: DecisionContext) -> None:
    run = t.live_run
    if run and run.request and run.request.retry_at is not None and run.request.retry_at <= t.world.now:
        _send_again(t)


def recover(t: DecisionContext, input: TaskMissing) -> None:
    run = t.live_run
    if not run or input.task not in open_tasks(run):
        return
    if input.cause != "unsent":
        charging.charge_lost(t)
    assert t.run.request
    is_planned_anew = _is_outdated(t) or charging.should_shrink(t, t.run.request.reserved)
    if input.cause != "unsent" or run.cancelled_by is not None or not is_planned_anew:
        t.record(e.TaskLost(None, input.task.attempt, input.cause))
    if run.cancelled_by is not None:
        run_end.drop_request(t)
    elif input.cause != "unsent" and run.is_served and not t.definition.retry.max_retries:
        _ask_about_lost_agent(t, "The served agent was lost with its worker.")
    elif t.run.request.losses >= retries.MAX_LOSSES:
        run_end.fail(t, f"The model call was lost with its worker {retries.MAX_LOSSES} times.", "task_lost")
    else:
        t.drop_tasks()
        _send_again(t)


def settle_lost_agent(t: DecisionContext, input: ResolveAsk) -> None:
    if input.arguments:
        raise Invalid.field("arguments", "can't be given: a served agent's run has none")
    t.close_run_ask(input.outcome, input)
    if input.outcome == "approved":
        _send_again(t)
    elif input.outcome == "answered":
        replies.take_reply(t, ModelReply(input.text), None, late=True)
    else:
        said = f" They said: {input.text}" if input.text else ""
        run_end.fail(t, f"A person chose not to run the served agent again. {_MAY_HAVE_RUN}{said}", "task_lost")


def _ask_about_lost_agent(t: DecisionContext, what_happened: str) -> None:
    """Running a served agent again would repeat whatever its own tools had done."""
    doubt = f"{what_happened} {_MAY_HAVE_RUN}"
    if not t.policy_stack.may_ask_people:
        run_end.fail(t, doubt, "task_lost")
        return
    t.drop_tasks()
    t.record(asked := e.WaitingForUser("", t.world.new_id("ask"), "lost_call", doubt))
    t.effects.append(OpenAsk(asked, t.run.origin.model, {}, []))


def _request_summary(t: DecisionContext, prompt: Prompt, summary: compaction.Summarise) -> None:
    reserved = charging.reserve(t, summary.plan.room + compaction.INSTRUCTION_BYTES, summary.max_tokens)
    if usage_limits.admit(t, reserved.amount):
        t.effects.append(StorePrompt(prompt))
        t.record(e.CompactionRequested(summary.plan, prompt.digest, reserved, charging.price_if_new(t)))
        _start_task(t)


def _start_task(t: DecisionContext) -> None:
    run, state, origin = t.run, t.state, t.run.origin
    assert run.request
    work = ModelWork(
        state.agent_id,
        run.step,
        state.turn - 1,
        run.prompt,
        run.request.reserved,
        t.world.config.stamp(origin.model) if run.request.reserved.terms else "",
        state.view,
        run.request.slide,
        run.request.summary,
        origin.dynamic.name if origin.dynamic else None,
        {"conversation_key": origin.conversation_key, "metadata": origin.metadata} if run.is_served else None,
        origin.trace_id,
    )
    t.effects.append(StartTask(str(TaskId.of(run)), origin.model, work, origin.priority))


def _is_outdated(t: DecisionContext) -> bool:
    assert t.run.request
    return t.run.request.reserved.terms != t.terms.digest or usage_limits.why_unpriced_is_refused(t) is not None


def _send_again(t: DecisionContext) -> None:
    assert t.run.request
    if _is_outdated(t):
        t.record(e.RequestWithdrawn("The model's limits or prices have changed."))
    elif charging.should_shrink(t, t.run.request.reserved):
        t.record(e.RequestWithdrawn("The monthly budget has room only for a smaller `max_tokens`."))
    elif not usage_limits.fits(t, t.run.request.reserved.amount):
        t.record(e.RequestWithdrawn("Another attempt doesn't fit the usage limits."))
    else:
        t.record(e.TaskSent(None, t.run.request.attempt + 1))
        _start_task(t)


def _explain_silence(reply: ModelReply) -> Failure:
    if reply.finish_reason == "length":
        cause = "The model ran out of tokens before it said anything. Raise `max_tokens`."
        return Failure(cause, "refused", usage=reply.usage, began=True)
    return Failure("The model's reply had neither text nor tool calls.", "empty", usage=reply.usage, began=True)


def _take_failure(t: DecisionContext, request: ModelRequest, failure: Failure) -> None:
    rules, error = t.definition.retry, failure.error[:_ERROR_CHARS]
    if request.summary:
        error = re.sub(r"Raise \S*max_tokens`?", "Raise `compaction.summary_tokens`", error)
        error = f"The history could not be summarised. {error}"
    charging.charge_failure(t, failure)
    if t.run.cancelled_by is not None:
        run_end.drop_request(t)
    elif t.run.is_served and failure.error_type == "timeout" and not rules.max_retries:
        _ask_about_lost_agent(t, error)
    elif not t.run.is_served and context_window.refuses_default_allowance(t, failure):
        t.drop_tasks()
        t.record(e.RequestWithdrawn(error, refused_allowance=True))
    elif context_window.is_overflow(failure) and not t.run.is_served:
        _take_overflow(t, failure, error)
    elif (
        _can_compact_again(t)
        and context_window.may_be_overflow(t, failure)
        and not retries.is_transient(failure, rules)
    ):
        _compact_and_try_again(t, failure, error)
    elif not retries.is_transient(failure, rules):
        run_end.fail(t, error, "model_error")
    elif request.failures >= rules.max_retries:
        tries = f" (after {request.failures + 1} attempts)" if request.failures else ""
        run_end.fail(t, error + tries, "model_error")
    else:
        t.drop_tasks()
        delay = retries.delay_ms(failure, rules, request.failures, t.world.jitter())
        t.record(e.Retry(error, request.failures + 1, delay, t.world.now + delay))


def _take_overflow(t: DecisionContext, failure: Failure, error: str) -> None:
    if _can_compact_again(t):
        _compact_and_try_again(t, failure, error)
    else:
        run_end.fail(t, f"{error.rstrip('.')}. {context_window.advice_on_overflow(t)}", "context_overflow")


def _can_compact_again(t: DecisionContext) -> bool:
    """A step gets one compaction, and one more try."""
    assert t.run.request
    is_spent = t.run.summary_overflows >= _SUMMARY_OVERFLOWS if t.run.request.summary else t.run.overflowed
    return t.definition.compaction_rules is not None and not is_spent and not t.run.is_served


def _compact_and_try_again(t: DecisionContext, failure: Failure, error: str) -> None:
    t.drop_tasks()
    t.record(e.RequestWithdrawn(error, context_window.learn_from(t, failure)))
