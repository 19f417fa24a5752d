"""What a model's reply leads to."""

import re
from typing import Any

from handrail import wire
from handrail.text import deeper_than, read_json
from handrail.wire import AssistantMessage, ModelReply
from runs.engine import admission, charging, compaction, endings, limits, turn_end
from runs.engine.amounts import Amount
from runs.engine.events import AttemptCharged, Compacted, LlmResponse
from runs.engine.state import UNCOUNTED_TOOL
from runs.engine.transition import Transition
from runs.engine.view import SUMMARY_SLOT, Place, size_of
from tenants.limits import Limits

_NAME = re.compile(wire.TOOL_NAME)
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


def take_reply(t: Transition, reply: ModelReply, served_by: str | None, *, late: bool) -> None:
    """A late reply comes from an attempt that was given up, and has been charged already."""
    bounds, count = t.world.limits, len(reply.tool_calls or ())
    message, faults = _read(t, reply, served_by)
    size, cause = size_of(message), None
    charge = charging.for_reply(t, reply.usage, size)
    if count > bounds.calls_per_turn:
        cause = f"The model made {count} tool calls in one turn, and {bounds.named('calls_per_turn')}."
    elif size > bounds.message_bytes:
        cause = f"The model's reply has {size} bytes, and {bounds.named('message_bytes')}."
    if cause:
        if not late:
            t.record(AttemptCharged(**charge))
        return endings.fail(t, cause, "limit")
    finish_reason = "length" if reply.finish_reason == "length" else "tool_call" if count else "stop"
    facts = charge | _source(t, reply, late)
    t.record(LlmResponse(t.run.step, message, t.state.place_for_reply(), finish_reason, **facts))
    if t.run.cancelled_by is not None:
        return endings.close_waiting_calls(t)
    return open_calls(t, faults) if count else turn_end.end_turn(t, message.content)


def take_summary(t: Transition, reply: ModelReply, served_by: str | None, *, late: bool) -> None:
    request = t.run.request
    assert request
    assert request.summary
    message = compaction.summary_message(reply.content or "", request.reserved.max_tokens)
    charge = charging.for_reply(t, reply.usage, size_of(message))
    facts = charge | _source(t, reply, late)
    place = Place(request.summary.first_turn - 1, SUMMARY_SLOT)
    t.record(Compacted(message, place, "length" if reply.finish_reason == "length" else "stop", **facts))


def open_calls(t: Transition, unreadable: dict[str, str]) -> None:
    """A turn's calls fit the usage limits together, or none of them runs."""
    need = Amount(max_tool_calls=sum(call.name != UNCOUNTED_TOOL for call in t.run.calls))
    if limits.admit(t, need, unreadable):
        admission.open_all(t, t.world.prompt(t.run.prompt), unreadable)


def _source(t: Transition, reply: ModelReply, late: bool) -> dict[str, Any]:
    assert t.run.price
    by = f"{t.run.price.provider}:{t.run.price.model_id}"
    return {"response_id": reply.response_id and reply.response_id[:200], "by": by, "late": late}


def _read(t: Transition, reply: ModelReply, served_by: str | None) -> tuple[AssistantMessage, dict[str, str]]:
    """The message, and by id, why the arguments of some calls couldn't be read."""
    bounds = t.world.limits
    proposed = (reply.tool_calls or ())[: bounds.calls_per_turn]
    calls, faults = [], {}
    for number, call in enumerate(proposed, t.state.call_count + 1):
        call_id = f"c{number:08}"  # Nine letters and digits suit every provider; theirs may repeat or be empty.
        try:
            arguments = _read_arguments(call.arguments, bounds, cut_off=reply.finish_reason == "length")
        except ValueError as error:
            arguments, faults[call_id] = {}, str(error)
        calls.append(wire.ToolCall(call_id, safe_name(call.name), arguments))
    part = reply.provider_part if served_by else None
    if part is not None and deeper_than(part, bounds.json_depth):
        part = None
    return AssistantMessage(reply.content or "", tuple(calls), part, None if part is None else served_by), faults


def _read_arguments(arguments: Any, bounds: Limits, *, cut_off: bool) -> dict[str, Any]:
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
    if deeper_than(arguments, bounds.json_depth):
        raise ValueError(f"its arguments are nested too deeply: {bounds.named('json_depth')}.")
    return arguments


def safe_name(name: str) -> str:
    """A name that providers take back. One that they wouldn't gets a prefix, so it can't turn into a real tool's."""
    return name if _NAME.fullmatch(name) else f"_invalid_{_NOT_IN_A_NAME.sub('_', name[:55])}"
