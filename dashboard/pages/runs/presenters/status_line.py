"""The sentence at the top of a run's page that says why the run is in its state."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from django.utils.text import get_text_list

from handrail_server.runs.engine.core import state as engine
from handrail_server.runs.engine.core import waits
from handrail_server.runs.models import Run
from handrail_server.runs.queries.status import RunStatus, unsent_calls
from handrail_server.tenants.base.clock import to_datetime

_MAX_NAMED = 3


@dataclass(frozen=True)
class StatusLine:
    text: str
    until: datetime | None = None
    """When the run goes on by itself, if nothing happens before."""


def status_line_for(run: Run, run_status: RunStatus, conversation: engine.State) -> StatusLine:
    if run.state == "queued":
        return StatusLine(_queue_position(run, conversation))
    if run.state == "idle" and run.parent_run_id is None:
        return StatusLine("The program that called the agent did not come back, so the run has ended.")
    if run.state == "idle":
        return StatusLine("The agent stopped without calling `finish`. Its parent can continue it.")
    if run.ended_at and run.is_direct:
        return StatusLine(run.error or "An MCP client made this tool call, and no model was called.")
    if run.ended_at:
        steps = run.step - (run.forked_from_step or 0)
        return StatusLine(run.error or f"Finished after {steps} model call{'' if steps == 1 else 's'}.")
    if (live := conversation.live_run) is None or live.id != run.id:
        return StatusLine("The run has just left the queue.")
    if run_status.blocked_on:
        return StatusLine(f"{run_status.blocked_on} The run goes on by itself once that changes.")
    wake_at = to_datetime(live.wake_at) if live.wake_at else None
    ask = run_status.waiting_for
    match live.state:
        case "cancelling":
            return StatusLine(f"{live.cancelled_by} cancelled the run. It ends when its calls in progress return.")
        case "running" if live.held:
            return StatusLine(
                "The next call might exceed a usage limit, so it waits until other calls in this tree have returned."
            )
        case "deferred" if live.held:
            return StatusLine(
                "The run has reached a usage limit. Another run in its tree has asked an admin to raise it."
            )
        case "running" if live.request and live.request.summary:
            return StatusLine("The history has grown too long for the model, and is being summarised.")
        case "running" if live.caller and live.caller.waits_for:
            names = _list_names(call.name for call in live.calls)
            if live.caller.waits_for == "take":
                return StatusLine(f"Policy allows {names}. Waiting for the caller to fetch its calls.")
            return StatusLine(f"Released {names} to the caller, which has reported no result yet.")
        case "retrying":
            return StatusLine(f"The model call failed: {(live.error or '').rstrip('.')}.", wake_at)
        case "sleeping":
            return StatusLine("The agent chose to wait.", wake_at)
        case "awaiting_children" if live.resting:
            return StatusLine(f"The agent has finished its turn, and waits for {_awaited_children(live)} to report.")
        case "awaiting_children":
            return StatusLine(f"Waiting for {_awaited_children(live)} to report.")
        case "awaiting_parent" if wake_at:
            return StatusLine("The agent asked its parent a question, and waits for the answer.", wake_at)
        case "awaiting_parent":
            return StatusLine("The agent asked its parent a question, and the parent waits for a person.")
        case "waiting" | "deferred" if ask:
            who = "An MCP client" if run.is_direct else "The agent" if ask.run_id == run.id else ask.run.name
            if ask.kind == "limit":
                return StatusLine(f"{who} has reached a usage limit, and waits for an admin to raise it.")
            if ask.kind == "approval":
                return StatusLine(f"{who} wants to call {ask.tool}, and waits for approval.", ask.expires_at)
            what = "asked a question" if ask.kind == "question" else f"lost a call to {ask.tool}"
            return StatusLine(f"{who} {what}, and waits for a person.", ask.expires_at)
    return StatusLine(_describe_open_calls(live, {id for _, id in unsent_calls([run])}))


def _describe_open_calls(live: engine.Run, unsent: set[str]) -> str:
    """`unsent` has the ids of the tool calls that no worker has yet, and an empty string for such a model call."""
    tasks = [call for call in live.calls if isinstance(call.on, waits.OnTask)]
    sent = _list_names(call.name for call in tasks if call.id not in unsent)
    if queued := _list_names(call.name for call in tasks if call.id in unsent):
        return f"Waiting for {f'{sent} to return, and for ' if sent else ''}a worker to take {queued}."
    if sent:
        return f"Waiting for {sent} to return."
    if released := _list_names(call.name for call in live.calls if isinstance(call.on, waits.OnCaller)):
        if "" in unsent:
            return f"Waiting for a worker of the served agent to take {released}."
        return f"Released {released} to the served agent, which has reported no result yet."
    if deferred := _list_names(call.name for call in live.calls if isinstance(call.on, waits.OnDeferredResult)):
        return f"The result of {deferred} was deferred. The run goes on when it is delivered."
    if "" in unsent:
        return f"Waiting for a worker to take the model call of step {live.step}."
    if live.fallback:
        return f"The fallback '{live.model}' is working on step {live.step}, because {live.fallback.reason}."
    return f"The model is working on step {live.step}."


def _queue_position(run: Run, conversation: engine.State) -> str:
    if run.id not in conversation.queue or not conversation.run:
        return "The run has just left the queue."
    ahead = conversation.queue.index(run.id)
    others = f" and {ahead} more in the queue have" if ahead else " has"
    return f"The conversation is busy. This run starts when run #{conversation.run.id}{others} ended."


def _awaited_children(live: engine.Run) -> str:
    ids = set(live.children) if live.resting else set()
    for call in live.calls:
        if isinstance(call.on, waits.OnChild):
            ids.add(call.on.child_id)
        elif isinstance(call.on, waits.OnChildren):
            ids.update(call.on.child_ids)
    return _list_names(child.name for id, child in live.children.items() if id in ids)


def _list_names(names: Iterable[str]) -> str:
    """Such as "a, b, c and 2 more"."""
    distinct = list(dict.fromkeys(names))
    if len(distinct) > _MAX_NAMED:
        distinct[_MAX_NAMED:] = [f"{len(distinct) - _MAX_NAMED} more"]
    return str(get_text_list(list(distinct), "and"))
