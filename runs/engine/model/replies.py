"""What a model's reply leads to."""

import re
from typing import Any

from handrail import wire
from handrail.text import deeper_than, may_have_long_numbers, read_json
from handrail.wire import AssistantMessage, ModelReply, ProposedCall
from handrail_server.runs.engine.calls import dispatch as call_dispatch
from handrail_server.runs.engine.core import run_end
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.events import AttemptCharged, Compacted, LlmResponse, ReplyCut
from handrail_server.runs.engine.core.state import UNCOUNTED_TOOL
from handrail_server.runs.engine.limits import charging, usage_limits
from handrail_server.runs.engine.limits.amounts import Amount
from handrail_server.runs.engine.model import compaction, turn_end
from handrail_server.runs.engine.model.transcript import SUMMARY_SLOT, Place, size_of

_MAX_CONTINUATIONS = 3
_CONTINUE = (
    "[From Handrail: your reply was cut off by the limit on output tokens. Continue from exactly where it stopped, "
    "even in the middle of a word. What you write is joined to it as it is, so repeat nothing, and add no preface.]"
)
_NAME = re.compile(wire.TOOL_NAME)
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


def take_reply(t: DecisionContext, reply: ModelReply, served_by: str | None, *, late: bool) -> None:
    """A late reply comes from an attempt that was given up, and has been charged already."""
    bounds, count = t.world.limits, len(reply.tool_calls or ())
    message, faults = _read(t, reply, served_by)
    size, cause = size_of(message), None
    charge = charging.for_reply(t, reply.usage, size)
    if count > bounds.calls_per_turn:
        cause = f"The model made {count} tool calls in one turn, and {bounds.describe('calls_per_turn')}."
    elif size > bounds.message_bytes:
        cause = f"The model's reply has {size} bytes, and {bounds.describe('message_bytes')}."
    if cause:
        if not late:
            t.record(AttemptCharged(**charge))
        return run_end.fail(t, cause, "limit")
    finish_reason = "length" if reply.finish_reason == "length" else "tool_call" if count else "stop"
    facts = charge | _source(t, reply, late)
    assert t.run.request
    max_tokens, cut = t.run.request.reserved.max_tokens, _with_earlier_pieces(t, message.content, reply)
    t.record(LlmResponse(t.run.step, message, t.state.place_for_reply(), finish_reason, **facts))
    if t.run.cancelled_by is not None:
        return run_end.close_waiting_calls(t)
    if count:
        return open_calls(t, faults)
    return _continue(t, cut, max_tokens) if finish_reason == "length" else turn_end.end_turn(t, "".join(cut.pieces))


def _with_earlier_pieces(t: DecisionContext, text: str, reply: ModelReply) -> ReplyCut:
    """If only this reply closes the model's thinking, then the pieces before it were thinking too."""
    pieces, has_thought = t.run.cut_replies, t.run.cut_after_thinking
    if reply.closes_thinking and not has_thought:
        pieces = ("",) * len(pieces)
    return ReplyCut((*pieces, text), has_thought or reply.closes_thinking)


def _continue(t: DecisionContext, cut: ReplyCut, max_tokens: int) -> None:
    """An answer that reached `max_tokens` is no result. The model writes the rest, or the run fails."""
    bounds, pieces = t.world.limits, cut.pieces
    cut_off = f"The model's answer was cut off at max_tokens={max_tokens}"
    if t.run.is_served:  # Another task would run the whole agent again, with its tools.
        run_end.fail(t, "The agent's answer was cut off. Raise `max_tokens` in its model settings.", "model_error")
    elif len(pieces) > _MAX_CONTINUATIONS:
        run_end.fail(t, f"{cut_off}, {len(pieces)} times in a row. Raise `model_settings.max_tokens`.", "model_error")
    elif t.run.step - t.run.first_step >= t.definition.max_steps:
        run_end.fail(t, f"{cut_off}, and max_steps={t.definition.max_steps} leaves no call for the rest.", "max_steps")
    elif sum(len(piece.encode()) for piece in pieces) > bounds.message_bytes:
        run_end.fail(t, f"{cut_off}, and is too long already: {bounds.describe('message_bytes')}.", "limit")
    else:
        t.record(cut)
        t.receive(_CONTINUE, sender="handrail")


def take_summary(t: DecisionContext, reply: ModelReply, served_by: str | None, *, late: bool) -> None:
    request = t.run.request
    assert request
    assert request.summary
    is_cut = reply.finish_reason == "length"
    message = compaction.summary_message(reply.content or "", request.reserved.max_tokens, is_cut=is_cut)
    charge = charging.for_reply(t, reply.usage, size_of(message))
    facts = charge | _source(t, reply, late)
    place = Place(request.summary.first_turn - 1, SUMMARY_SLOT)
    t.record(Compacted(message, place, "length" if is_cut else "stop", **facts))


def open_calls(t: DecisionContext, unreadable: dict[str, str]) -> None:
    """A turn's calls fit the usage limits together, or none of them runs."""
    need = Amount(max_tool_calls=sum(call.name != UNCOUNTED_TOOL for call in t.run.calls))
    if usage_limits.admit(t, need, unreadable):
        call_dispatch.start_calls(t, t.world.prompt(t.run.prompt), unreadable)


def _source(t: DecisionContext, reply: ModelReply, late: bool) -> dict[str, Any]:
    assert t.run.price
    by = f"{t.run.price.provider}:{t.run.price.model_id}"
    return {"response_id": reply.response_id and reply.response_id[:200], "by": by, "late": late}


def _read(t: DecisionContext, reply: ModelReply, served_by: str | None) -> tuple[AssistantMessage, dict[str, str]]:
    """The message, and by id, why the arguments of some calls couldn't be read."""
    bounds = t.world.limits
    proposed = (reply.tool_calls or ())[: bounds.calls_per_turn]
    calls, faults = [], {}
    for number, call in enumerate(proposed, t.state.call_count + 1):
        call_id = f"c{number:08}"  # Nine letters and digits suit every provider; theirs may repeat or be empty.
        try:
            # What was written of the last call may look whole, as it does once a library has mended the JSON.
            if reply.finish_reason == "length" and number == t.state.call_count + len(proposed):
                raise ValueError("you ran out of tokens (`max_tokens`) while you wrote it. Make a shorter call.")
            if call.fault:
                raise ValueError(call.fault[:500])
            arguments = _read_arguments(t, call)
        except ValueError as error:
            arguments, faults[call_id] = {}, str(error)
        calls.append(wire.ToolCall(call_id, safe_tool_name(call.name), arguments))
    part = reply.provider_part if served_by else None
    if part is not None and deeper_than(part, bounds.json_depth):
        part = None
    return AssistantMessage(reply.content or "", tuple(calls), part, None if part is None else served_by), faults


def _read_arguments(t: DecisionContext, call: ProposedCall) -> dict[str, Any]:
    arguments, bounds = call.arguments, t.world.limits
    if arguments is None or arguments == "":
        return {}
    if isinstance(arguments, str):
        try:
            arguments = read_json(arguments, exact=True)
        except ValueError as error:
            raise ValueError(f"its arguments are not valid JSON ({error}). You wrote: {arguments[:200]}") from None
    if not isinstance(arguments, dict):
        raise ValueError("its arguments must be a JSON object.")
    if deeper_than(arguments, bounds.json_depth):
        raise ValueError(f"its arguments are nested too deeply: {bounds.describe('json_depth')}.")
    if isinstance(call.arguments, str) and may_have_long_numbers(call.arguments):
        return call_dispatch.with_exact_numbers(t, call.name, arguments)
    return arguments


def safe_tool_name(name: str) -> str:
    """A name that providers take back. One that they wouldn't gets a prefix, so it can't turn into a real tool's."""
    return name if _NAME.fullmatch(name) else f"_invalid_{_NOT_IN_A_NAME.sub('_', name[:55])}"
