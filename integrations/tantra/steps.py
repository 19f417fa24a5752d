"""Converts Tantra's model calls, tool calls, asks and summaries to the events that Handrail would have recorded."""

import hashlib
from collections.abc import Callable

import msgspec

from handrail import wire
from handrail_server.integrations.tantra import journal as j
from handrail_server.integrations.tantra.recorder import EventRecorder
from handrail_server.integrations.tantra.trees import as_name
from handrail_server.integrations.tantra.turns import Ask, Call, Sample
from handrail_server.runs.engine.core import events as e
from handrail_server.runs.engine.core.effects import CloseAsk, OpenAsk
from handrail_server.runs.engine.core.run_end import MAY_HAVE_RUN, NEVER_RAN
from handrail_server.runs.engine.core.state import Approval
from handrail_server.runs.engine.limits.amounts import Reservation
from handrail_server.runs.engine.model.compaction import summary_message
from handrail_server.runs.engine.model.context_window import USUAL_BYTES_PER_TOKEN
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.engine.model.replies import safe_tool_name
from handrail_server.runs.engine.model.transcript import FIRST_USER_SLOT, SUMMARY_SLOT, Place, SummaryPlan

PROMPT = Prompt("[Imported from Tantra, whose journals hold neither the system prompt nor the tools offered.]", ())
PERSON = "a person in Tantra"

_DENIERS = {"denied by permissions: ": "Tantra's permissions", "denied by hook: ": "a hook in Tantra"}
"""Who denied a call, by the start of the error that Tantra recorded."""


def as_text(value: object) -> str:
    return value if isinstance(value, str) else wire.to_json(value)


def record_sample(recorder: EventRecorder, sample: Sample, launch: Callable[[str, Call], None]) -> None:
    """Records a model call and its tool calls.

    `launch` is called for each tool call, to record any child that it started.
    """
    done, step, model = sample.completed or j.SampleCompleted(), recorder.run.step + 1, as_name(sample.model)
    cached = done.usage.cache_read_tokens, done.usage.cache_write_tokens
    usage = wire.Usage(done.usage.input_tokens + sum(cached), done.usage.output_tokens, *cached)
    # The engine estimates a model's bytes per token from this size. The real size isn't known, because the journal
    # lacks the prompt, so this gives the usual ratio.
    reserved = Reservation(usage.input_tokens * USUAL_BYTES_PER_TOKEN, usage.input_tokens, usage.output_tokens, "")
    state = recorder.state
    recorder.record(e.LlmRequest(step, state.turn, model, state.message_count, PROMPT.digest, reserved, state.view))
    if not sample.text.strip() and not sample.calls:  # Providers reject a history that contains an empty reply.
        recorder.record(e.AttemptCharged(usage, None, estimated=sample.completed is None))
        recorder.record(e.RequestDropped())
        return
    calls = tuple(
        wire.ToolCall(f"c{number:08}", safe_tool_name(call.requested.name), call.requested.args)
        for number, call in enumerate(sample.calls, recorder.state.call_count + 1)
    )
    reason = "length" if done.finish_reason in ("length", "max_tokens") else "tool_call" if calls else "stop"
    reply = wire.AssistantMessage(sample.text, calls)
    place = recorder.state.place_for_reply()
    recorder.record(e.LlmResponse(step, reply, place, reason, usage, None, f"tantra:{model}"))
    for tool_call, call in zip(calls, sample.calls, strict=True):
        encoded = msgspec.json.encode((tool_call.name, tool_call.arguments), order="sorted")
        digest = hashlib.blake2b(encoded, digest_size=6).hexdigest()
        offered = not _error_of(call).startswith("unknown tool ")
        recorder.record(e.ToolCall(tool_call.id, tool_call.name, recorder.state.turn, digest, offered))
    for slot, (tool_call, call) in enumerate(zip(calls, sample.calls, strict=True), 1):
        _record_before_result(recorder, tool_call, call)
        launch(tool_call.id, call)
        recorder.record(e.ToolResult(_result_message(tool_call, call), Place(recorder.state.turn, slot)))


def record_summary(recorder: EventRecorder, summary: str, floor: Place) -> None:
    """Records a compaction. The summary covers everything before `floor`, which is the place of an input."""
    first_turn = max(floor.turn, recorder.state.view.first_turn) + 1
    covered = [place for place in sorted(recorder.sizes) if place.turn < first_turn]
    pinned = tuple(place for place in covered if place >= floor and FIRST_USER_SLOT <= place.slot < SUMMARY_SLOT)
    frees = sum(recorder.sizes.pop(place) for place in covered if place not in pinned)
    plan = SummaryPlan(first_turn, pinned, frees, frees)
    recorder.record(e.CompactionRequested(plan, PROMPT.digest, Reservation(frees, 0, 0, "")))
    message, place = summary_message(summary, len(summary)), Place(first_turn - 1, SUMMARY_SLOT)
    recorder.record(
        e.Compacted(message, place, "stop", wire.Usage(), None, f"tantra:{recorder.run.origin.model}", estimated=True)
    )


def _record_before_result(recorder: EventRecorder, tool_call: wire.ToolCall, call: Call) -> None:
    """Records a call's approval or denial, its start, and any questions that the tool asked."""
    error = _error_of(call)
    denier = next((by for opening, by in _DENIERS.items() if error.startswith(opening)), None)
    denial = ("policy", denier) if denier else None
    for ask in filter(_is_for_permission, call.asks.values()):
        outcome = _record_ask(recorder, tool_call, ask)
        if outcome == "approved":
            recorder.record(e.CallApproved(tool_call.id, Approval(PERSON, "operator", recorder.now)))
        elif outcome == "denied":
            denial = ("person", PERSON)
    if denial:
        recorder.record(e.ToolCallDenied(tool_call.id, tool_call.name, *denial))
    elif call.started and not error.startswith(("unknown tool ", "not executed: ", "invalid JSON arguments: ")):
        recorder.record(e.TaskSent(tool_call.id, 1))
    for ask in call.asks.values():
        if not _is_for_permission(ask):
            _record_ask(recorder, tool_call, ask)


def _record_ask(recorder: EventRecorder, tool_call: wire.ToolCall, ask: Ask) -> e.AskOutcome:
    request, response, id = ask.request, ask.response, recorder.ids.next("ask")
    # The body of a permission request ends with the call's arguments. Drop them, since an ask shows them anyway.
    body = request.body.rpartition("\n\n")[0] if _is_for_permission(ask) else request.body
    question = "\n\n".join(filter(None, (request.title, request.prompt, body)))
    outcome: e.AskOutcome
    if request.kind == "approval":
        asked = e.WaitingForUser(tool_call.id, id, "approval", question, reason=f"Tantra: {question}")
        recorder.record(asked, OpenAsk(asked, tool_call.name, tool_call.arguments, []))
        outcome, answer = "approved" if response and response.allow else "denied", None
    else:
        asked = e.WaitingForUser(tool_call.id, id, "question", question, request.options or None)
        recorder.record(asked, OpenAsk(asked, None, None, []))
        outcome, answer = "answered", (response.selected or response.text) if response else None
    closed = e.AskClosed(tool_call.id, id, outcome, PERSON) if response else e.AskClosed(tool_call.id, id, "cancelled")
    recorder.record(closed, CloseAsk(closed, answer))
    return closed.outcome


def _result_message(tool_call: wire.ToolCall, call: Call) -> wire.ToolMessage:
    """A call that has no result in the journal gets an error, since every call in a history needs a result."""
    if call.result is None:
        content, is_error = f"Error: {MAY_HAVE_RUN if call.started else NEVER_RAN}", True
    else:
        content, is_error = as_text(call.result.result), call.result.is_error
    return wire.ToolMessage(tool_call.id, tool_call.name, content, is_error)


def _is_for_permission(ask: Ask) -> bool:
    return bool(ask.request.extra.get("permission"))


def _error_of(call: Call) -> str:
    return as_text(call.result.result) if call.result and call.result.is_error else ""
