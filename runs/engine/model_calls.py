"""A step's model call: the request, its retries, and what the reply leads to."""

import re
from typing import Any

from handrail import wire
from handrail.text import deeper_than, read_json
from handrail.wire import AssistantMessage, Failure, ModelReply, Usage, to_json
from runs.engine import admission, endings, offer, retries, turn_end
from runs.engine.effects import DropTask, KeepPrompt, ModelWork, StartTask
from runs.engine.events import LlmRequest, LlmResponse, Retry, TaskLost, TaskSent
from runs.engine.inputs import TaskEnded, TaskMissing
from runs.engine.state import Request
from runs.engine.task_ids import TaskId, open_tasks
from runs.engine.transition import Transition
from tenants.limits import Limits

_ERROR_CHARS = 4000
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


def request(t: Transition) -> None:
    run = t.run
    if t.agent.removed:
        return endings.fail(t, f"The agent '{t.agent.name}' was removed, so its run can't go on.", "agent_removed")
    if run.step >= (limit := t.definition.max_steps):
        return endings.fail(t, f"The run had not finished after max_steps={limit} model calls.", "max_steps")
    prompt = offer.prompt_for(t)
    t.effects.append(KeepPrompt(prompt))
    t.record(LlmRequest(run.step + 1, t.state.turn, run.origin.model, t.state.message_count, prompt.digest))
    return _start_task(t)


def take_result(t: Transition, input: TaskEnded) -> None:
    """A reply counts from whichever attempt. A failure counts only from the current one."""
    run = t.state.live_run
    if not run or not run.request or input.task.key != TaskId.of(run).key:
        return
    result = input.result
    if isinstance(result, ModelReply):
        if result.tool_calls or (result.content or "").strip():
            _drop_task(t)
            _take_reply(t, result, input.served_by)
            return
        result = _explain_silence(result)
    if isinstance(result, Failure) and input.task in open_tasks(run):
        _take_failure(t, run.request, result)


def retry_if_due(t: Transition) -> None:
    run = t.state.live_run
    if run and run.request and run.request.retry_at is not None and run.request.retry_at <= t.world.now:
        _send_again(t)


def recover(t: Transition, input: TaskMissing) -> None:
    run = t.state.live_run
    if not run or input.task not in open_tasks(run):
        return
    t.record(TaskLost(None, input.task.attempt, input.cause))
    assert t.run.request
    if run.cancelled_by is not None:
        endings.drop_request(t)
    elif t.run.request.losses >= retries.MAX_LOSSES:
        endings.fail(t, f"The model call was lost with its worker {retries.MAX_LOSSES} times.", "task_lost")
    else:
        t.effects.append(DropTask(str(input.task)))
        _send_again(t)


def _start_task(t: Transition) -> None:
    run, state = t.run, t.state
    assert run.request
    name = run.origin.dynamic.name if run.origin.dynamic else None
    is_served = run.origin.model.startswith(wire.SERVED_AGENT)
    for_code = {"conversation_key": run.origin.conversation_key, "metadata": run.origin.metadata} if is_served else None
    work = ModelWork(state.agent_id, run.step, state.turn - 1, run.request.message_count, run.prompt, name, for_code)
    t.effects.append(StartTask(str(TaskId.of(run)), run.origin.model, work, run.origin.priority))


def _drop_task(t: Transition) -> None:
    t.effects += [DropTask(str(task)) for task in open_tasks(t.run)]


def _send_again(t: Transition) -> None:
    assert t.run.request
    t.record(TaskSent(None, t.run.request.attempt + 1))
    _start_task(t)


def _explain_silence(reply: ModelReply) -> Failure:
    if reply.finish_reason == "length":
        return Failure("The model ran out of tokens before it said anything. Raise `max_tokens`.", "refused")
    return Failure("The model's reply had neither text nor tool calls.", "empty")


def _take_failure(t: Transition, request: Request, failure: Failure) -> None:
    rules, error = t.definition.retry, failure.error[:_ERROR_CHARS]
    if t.run.cancelled_by is not None:
        endings.drop_request(t)
    elif not retries.is_transient(failure, rules):
        endings.fail(t, error, "model_error")
    elif request.failures >= rules.max_retries:
        tries = f" (after {request.failures + 1} attempts)" if request.failures else ""
        endings.fail(t, error + tries, "model_error")
    else:
        _drop_task(t)
        delay = retries.delay_ms(failure, rules, request.failures, t.world.jitter())
        t.record(Retry(error, request.failures + 1, delay, t.world.now + delay))


def _take_reply(t: Transition, reply: ModelReply, served_by: str | None) -> None:
    limits, proposed = t.world.limits, reply.tool_calls or ()
    if len(proposed) > limits.calls_per_turn:
        cause = f"The model made {len(proposed)} tool calls in one turn, and {limits.named('calls_per_turn')}."
        return endings.fail(t, cause, "limit")
    calls, faults = [], {}
    for number, call in enumerate(proposed, t.state.call_count + 1):
        call_id = f"c{number:08}"  # Nine letters and digits suit every provider; theirs may repeat or be empty.
        try:
            arguments = _read_arguments(call.arguments, limits, cut_off=reply.finish_reason == "length")
        except ValueError as error:
            arguments, faults[call_id] = {}, str(error)
        calls.append(wire.ToolCall(call_id, _safe_name(call.name), arguments))
    part = reply.provider_part if served_by and not deeper_than(reply.provider_part, limits.json_depth) else None
    message = AssistantMessage(reply.content or "", tuple(calls), part, None if part is None else served_by)
    if (size := len(to_json(message).encode())) > limits.message_bytes:
        return endings.fail(t, f"The model's reply has {size} bytes, and {limits.named('message_bytes')}.", "limit")
    finish_reason = "length" if reply.finish_reason == "length" else "tool_call" if calls else "stop"
    usage, response_id = reply.usage or Usage(), reply.response_id and reply.response_id[:200]
    t.record(LlmResponse(t.run.step, message, t.state.place_for_reply(), finish_reason, usage, response_id))
    if t.run.cancelled_by is not None:
        return endings.close_waiting_calls(t)
    if not calls:
        return turn_end.end_turn(t, message.content)
    return admission.open_all(t, t.world.prompt(t.run.prompt), faults)


def _read_arguments(arguments: Any, limits: Limits, *, cut_off: bool) -> dict[str, Any]:
    if arguments is None or arguments == "":
        if cut_off:
            raise ValueError("you ran out of tokens before its arguments.")
        return {}
    if isinstance(arguments, str):
        try:
            arguments = read_json(arguments)
        except ValueError as error:
            raise ValueError(f"its arguments are not valid JSON ({error}). You wrote: {arguments[:200]}") from None
    if not isinstance(arguments, dict):
        raise ValueError("its arguments must be a JSON object.")
    if deeper_than(arguments, limits.json_depth):
        raise ValueError(f"its arguments are nested too deeply: {limits.named('json_depth')}.")
    return arguments


def _safe_name(name: str) -> str:
    """A name that providers take back. One that they wouldn't gets a prefix, so it can't turn into a real tool's."""
    return name if re.fullmatch(wire.TOOL_NAME, name) else f"_invalid_{_NOT_IN_A_NAME.sub('_', name[:55])}"
