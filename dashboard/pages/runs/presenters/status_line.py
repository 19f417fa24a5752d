"""One line on why a run is in its state."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from django.utils.text import get_text_list

from handrail_server.runs.engine.core import state as engine
from handrail_server.runs.engine.core import waits
from handrail_server.runs.models import Run
from handrail_server.runs.queries.status import RunStatus
from handrail_server.tenants.base.clock import to_datetime

_MOST_NAMED = 3


@dataclass(frozen=True)
class StatusLine:
    text: str
    until: datetime | None = None
    """When it moves on by itself."""


def status_line_for(run: Run, outlook: RunStatus, conversation: engine.State) -> StatusLine:
    if run.state == "queued":
        return StatusLine(_in_queue(run, conversation))
    if run.state == "idle":
        return StatusLine("It stopped without calling `finish`. Its parent can continue it.")
    if run.ended_at:
        steps = run.step - (run.forked_from_step or 0)
        return StatusLine(run.error or f"Finished after {steps} model call{'' if steps == 1 else 's'}.")
    if (live := conversation.live_run) is None or live.id != run.id:
        return StatusLine("It has just left the queue.")
    if outlook.blocked_on:
        return StatusLine(f"{outlook.blocked_on} The run goes on by itself once that changes.")
    wake_at = to_datetime(live.wake_at) if live.wake_at else None
    tools = _some(call.name for call in live.calls if isinstance(call.on, waits.OnTask))
    ask = outlook.waiting_for
    match live.state:
        case "cancelling":
            return StatusLine(f"{live.cancelled_by} cancelled it. It ends when the calls that are out come back.")
        case "running" if live.held:
            return StatusLine(
                "Its next call fits a usage limit only once other calls in its tree are back. It waits for room."
            )
        case "deferred" if live.held:
            return StatusLine("It has reached a usage limit. Another run of its tree has asked an admin to raise it.")
        case "running" if live.request and live.request.summary:
            return StatusLine("Its history has grown too long for the model, which is summarising it.")
        case "retrying":
            return StatusLine(f"The model call failed: {(live.error or '').rstrip('.')}.", wake_at)
        case "sleeping":
            return StatusLine("The agent chose to wait.", wake_at)
        case "awaiting_children" if live.resting:
            return StatusLine(f"Its turn is over, and it stays open for {_awaited(live)} to report.")
        case "awaiting_children":
            return StatusLine(f"Waiting for {_awaited(live)} to report.")
        case "awaiting_parent" if wake_at:
            return StatusLine("It asked its parent a question, and waits for the answer.", wake_at)
        case "awaiting_parent":
            return StatusLine("It asked its parent a question, and its parent waits for a person.")
        case "waiting" | "deferred" if ask:
            who = "It" if ask.run_id == run.id else ask.run.name
            if ask.kind == "limit":
                return StatusLine(f"{who} has reached a usage limit, and waits for an admin to raise it.")
            if ask.kind == "approval":
                return StatusLine(f"{who} wants to call {ask.tool}, and waits for approval.", ask.expires_at)
            what = "asked a question" if ask.kind == "question" else f"lost a call to {ask.tool}"
            return StatusLine(f"{who} {what}, and waits for a person.", ask.expires_at)
    if not tools and (
        deferred := _some(call.name for call in live.calls if isinstance(call.on, waits.OnDeferredResult))
    ):
        return StatusLine(f"The result of {deferred} was deferred. The run goes on when it is delivered.")
    return StatusLine(f"Waiting for {tools} to return." if tools else f"The model is working on step {live.step}.")


def _in_queue(run: Run, conversation: engine.State) -> str:
    if run.id not in conversation.queue or not conversation.run:
        return "It has just left the queue."
    ahead = conversation.queue.index(run.id)
    others = f" and {ahead} more in the queue have" if ahead else " has"
    return f"Its conversation is busy. It starts when run #{conversation.run.id}{others} ended."


def _awaited(live: engine.Run) -> str:
    ids = set(live.children) if live.resting else set()
    for call in live.calls:
        if isinstance(call.on, waits.OnChild):
            ids.add(call.on.child_id)
        elif isinstance(call.on, waits.OnChildren):
            ids.update(call.on.child_ids)
    return _some(child.name for id, child in live.children.items() if id in ids)


def _some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    if len(distinct) > _MOST_NAMED:
        distinct[_MOST_NAMED:] = [f"{len(distinct) - _MOST_NAMED} more"]
    return str(get_text_list(list(distinct), "and"))
