"""Reads a model's reply, records it, and takes the run to whatever follows from it."""

import re
from typing import Any

from msgspec.structs import replace

from handrail import wire
from handrail.text import deeper_than, may_have_long_numbers, read_json
from handrail.wire import AssistantMessage, ModelReply, ProposedCall
from handrail_server.runs.engine.calls import dispatch
from handrail_server.runs.engine.core import run_end
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.events import Compacted, LlmResponse, ReplyCut
from handrail_server.runs.engine.core.state import UNCOUNTED_TOOL, PartialAnswer
from handrail_server.runs.engine.limits import charging, usage_limits
from handrail_server.runs.engine.limits.amounts import Amount
from handrail_server.runs.engine.model import caller_prompts, compaction, turn_end
from handrail_server.runs.engine.model.transcript import SUMMARY_SLOT, Place, size_of

_RESPONSE_ID_CHARS = 200
_MAX_CONTINUATIONS = 3
_CONTINUE = (
    "[From Handrail: your reply was cut off by the limit on output tokens. Continue from exactly where it stopped, "
    "even in the middle of a word. What you write is joined to it as it is, so repeat nothing, and add no preface.]"
)
_NAME = re.compile(wire.TOOL_NAME)
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


def handle_reply(ctx: DecisionContext, reply: ModelReply, served_by: str | None, *, late: bool) -> None:
    """Records a step's reply. Then it starts the tool calls, asks for the rest of a cut answer, or ends the turn.

    A `late` reply comes from an attempt that was given up, and has been charged already.
    """
    run, call_count = ctx.run, len(reply.tool_calls or ())
    assert run.request
    caller_tools: tuple[wire.Tool, ...] = ()
    if reply.caller_tools and run.is_served:
        reply, caller_tools = _with_caller_tools(ctx, reply)
    message, unreadable = read_message(ctx, reply, served_by)
    if run.caller and not run.is_served:
        caller_tools = caller_prompts.called_tools(ctx.world.prompt(run.prompt), message)
    size = size_of(message)
    charge = charging.for_reply(ctx, reply.usage, size)
    if error := size_error(ctx, call_count, size + len(wire.to_json(caller_tools)) if caller_tools else size):
        if not late:
            charging.charge_attempt(ctx, charge)
        run_end.fail(ctx, error, "limit")
        return
    is_cut = reply.finish_reason == "length"
    response = LlmResponse(
        step=run.step,
        message=message,
        place=ctx.state.place_for_reply(),
        finish_reason="length" if is_cut else "tool_call" if call_count else "stop",
        usage=charge.usage,
        cost=charge.cost,
        by=_provider_and_model(ctx),
        response_id=reply.response_id and reply.response_id[:_RESPONSE_ID_CHARS],
        estimated=charge.estimated,
        late=late,
        cache_savings=charge.cache_savings,
        fallback=ctx.run.fallback,
        caller_tools=caller_tools,
        all_calls_shown=reply.all_calls_shown and run.is_served,
        by_model=charge.by_model,
        unreadable=unreadable or None,
    )
    ctx.record(response)
    if run.cancelled_by is not None:
        run_end.close_waiting_calls(ctx)
    elif not late and (error := charging.unpriced_usage_error(ctx, charge)):
        run_end.fail(ctx, error, "unpriced")
    elif call_count:
        start_calls_within_limits(ctx, unreadable)
    elif is_cut and not (run.caller and "max_tokens" in ctx.world.prompt(run.prompt).from_caller("settings")):
        _ask_to_continue(ctx, _extended(run.partial_answer, reply), run.request.reserved.max_tokens)
    else:
        turn_end.end_turn(ctx, "".join(_extended(run.partial_answer, reply).pieces))


def handle_summary(ctx: DecisionContext, reply: ModelReply, served_by: str | None, *, late: bool) -> None:
    """Records the reply to a summary's request. It takes the same arguments as `handle_reply`."""
    request = ctx.run.request
    assert request
    assert request.summary
    is_cut = reply.finish_reason == "length"
    message = compaction.summary_message(reply.content or "", request.reserved.max_tokens, is_cut=is_cut)
    charge = charging.for_reply(ctx, reply.usage, size_of(message))
    compacted = Compacted(
        message=message,
        place=Place(request.summary.first_turn - 1, SUMMARY_SLOT),
        finish_reason="length" if is_cut else "stop",
        usage=charge.usage,
        cost=charge.cost,
        by=_provider_and_model(ctx),
        response_id=reply.response_id and reply.response_id[:_RESPONSE_ID_CHARS],
        estimated=charge.estimated,
        late=late,
        cache_savings=charge.cache_savings,
        fallback=ctx.run.fallback,
    )
    ctx.record(compacted)


def start_calls_within_limits(ctx: DecisionContext, unreadable: dict[str, str]) -> None:
    """Starts the turn's tool calls if all of them together fit the usage limits. Otherwise none of them starts."""
    need = Amount(max_tool_calls=sum(call.name != UNCOUNTED_TOOL for call in ctx.run.calls))
    if usage_limits.enforce(ctx, need, unreadable):
        dispatch.start_calls(ctx, ctx.world.prompt(ctx.run.prompt), unreadable)


def safe_tool_name(name: str) -> str:
    """A name that providers accept in a history. An invalid one gets a prefix, so it can't match a real tool."""
    return name if _NAME.fullmatch(name) else f"_invalid_{_NOT_IN_A_NAME.sub('_', name[:55])}"


def _with_caller_tools(ctx: DecisionContext, reply: ModelReply) -> tuple[ModelReply, tuple[wire.Tool, ...]]:
    """The reply, and the caller's tools that it calls. Each counts as a side effect, whatever the caller declares."""
    declared, calls, tools = {tool.name: tool for tool in reply.caller_tools}, [], {}
    for call in reply.tool_calls or ():
        if (tool := declared.get(call.name)) is None:
            calls.append(call)
            continue
        # Limits and a policy's `otherwise` let the built-in `finish` through, and a caller's tool must not share that.
        name = f"caller_{call.name}" if call.name == UNCOUNTED_TOOL else safe_tool_name(call.name)
        schema = {} if deeper_than(tool.input_schema, ctx.world.limits.json_depth) else tool.input_schema
        tools[name] = wire.Tool(name, "", schema, side_effect=True, requires_approval=tool.requires_approval)
        calls.append(replace(call, name=name))
    return replace(reply, tool_calls=tuple(calls)), tuple(tools.values())


def size_error(ctx: DecisionContext, call_count: int, size: int) -> str | None:
    limits = ctx.world.limits
    if call_count > limits.calls_per_turn:
        return f"The model made {call_count} tool calls in one turn, and {limits.describe('calls_per_turn')}."
    if size > limits.message_bytes:
        return f"The model's reply has {size} bytes, and {limits.describe('message_bytes')}."
    return None


def _provider_and_model(ctx: DecisionContext) -> str:
    assert ctx.run.price
    return f"{ctx.run.price.provider}:{ctx.run.price.model_id}"


def _extended(earlier: PartialAnswer | None, reply: ModelReply) -> PartialAnswer:
    """The answer so far, with the reply's text as its last piece."""
    earlier = earlier or PartialAnswer()
    pieces = earlier.pieces
    if reply.closes_thinking and not earlier.after_thinking:
        pieces = ("",) * len(pieces)  # The thinking ends only in this reply, so the earlier pieces were part of it.
    return PartialAnswer((*pieces, reply.content or ""), earlier.after_thinking or reply.closes_thinking)


def _ask_to_continue(ctx: DecisionContext, answer: PartialAnswer, max_tokens: int) -> None:
    """An answer that reached `max_tokens` is not a result yet. The model writes the rest, or the run fails."""
    limits, pieces = ctx.world.limits, answer.pieces
    cut_off = f"The model's answer was cut off at max_tokens={max_tokens}"
    if ctx.run.is_served:  # Another task would run the whole agent again, with its tools.
        run_end.fail(ctx, "The agent's answer was cut off. Raise `max_tokens` in its model settings.", "model_error")
    elif len(pieces) > _MAX_CONTINUATIONS:
        run_end.fail(ctx, f"{cut_off}, {len(pieces)} times in a row. Raise `model_settings.max_tokens`.", "model_error")
    elif ctx.run.step - ctx.run.first_step >= ctx.definition.max_steps:
        run_end.fail(
            ctx, f"{cut_off}, and max_steps={ctx.definition.max_steps} leaves no call for the rest.", "max_steps"
        )
    elif sum(len(piece.encode()) for piece in pieces) > limits.message_bytes:
        run_end.fail(ctx, f"{cut_off}, and is too long already: {limits.describe('message_bytes')}.", "limit")
    else:
        ctx.record(ReplyCut(pieces, answer.after_thinking))
        ctx.add_message(_CONTINUE, sender="handrail")


def read_message(
    ctx: DecisionContext, reply: ModelReply, served_by: str | None
) -> tuple[AssistantMessage, dict[str, str]]:
    """Returns the message to store and, by call id, the error for each call whose arguments can't be parsed."""
    limits = ctx.world.limits
    proposed = (reply.tool_calls or ())[: limits.calls_per_turn]
    calls, unreadable = [], {}
    for number, call in enumerate(proposed, ctx.state.call_count + 1):
        # A provider's own ids may repeat or be empty. Every provider accepts an id of nine letters and digits.
        call_id = f"c{number:08}"
        try:
            # The last call of a cut reply is incomplete, even if a library has repaired its JSON.
            if reply.finish_reason == "length" and number == ctx.state.call_count + len(proposed):
                raise ValueError("you ran out of tokens (`max_tokens`) while you wrote it. Make a shorter call.")
            if call.fault:
                raise ValueError(call.fault[:500])
            arguments = _read_arguments(ctx, call)
        except ValueError as error:
            arguments, unreadable[call_id] = {}, str(error)
        calls.append(wire.ToolCall(call_id, safe_tool_name(call.name), arguments))
    part = reply.provider_part if served_by else None
    if part is not None and deeper_than(part, limits.json_depth):
        part = None
    files = tuple(replace(file, tokens=0) for file in reply.files) if ctx.run.is_served else ()
    message = AssistantMessage(reply.content or "", tuple(calls), part, None if part is None else served_by, files)
    return message, unreadable


def _read_arguments(ctx: DecisionContext, call: ProposedCall) -> dict[str, Any]:
    """Raises ValueError with the end of a sentence for the model."""
    arguments, limits = call.arguments, ctx.world.limits
    if arguments is None or arguments == "":
        return {}
    if isinstance(arguments, str):
        try:
            arguments = read_json(arguments, exact=True)
        except ValueError as error:
            raise ValueError(f"its arguments are not valid JSON ({error}). You wrote: {arguments[:200]}") from None
    if not isinstance(arguments, dict):
        raise ValueError("its arguments must be a JSON object.")
    if deeper_than(arguments, limits.json_depth):
        raise ValueError(f"its arguments are nested too deeply: {limits.describe('json_depth')}.")
    if isinstance(call.arguments, str) and may_have_long_numbers(call.arguments):
        return dispatch.with_exact_numbers(ctx, call.name, arguments)
    return arguments
