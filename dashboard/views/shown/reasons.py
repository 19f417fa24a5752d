"""One line on why a run is in its state."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from django.utils.text import get_text_list

from runs.engine import state as engine
from runs.models import Run
from runs.outlook import Outlook
from tenants.clock import to_datetime

_MOST_NAMED = 3


@dataclass(frozen=True)
class Reason:
    text: str
    until: datetime | None = None
    """When it moves on by itself."""


def reason_for(run: Run, outlook: Outlook, live: engine.Run | None) -> Reason:
    """`live` is the run's folded state, until it ends."""
    if live is None:
        return Reason(run.error or f"Finished after {run.step} model call{'' if run.step == 1 else 's'}.")
    if outlook.blocked_on:
        return Reason(f"{outlook.blocked_on} The run goes on by itself once that changes.")
    wake_at = to_datetime(live.wake_at) if live.wake_at else None
    tools = _some(call.name for call in live.calls if isinstance(call.on, engine.OnTask))
    children = _some(call.on.name for call in live.calls if isinstance(call.on, engine.OnChild))
    ask = outlook.waiting_for
    match live.state:
        case "cancelling":
            return Reason(f"{live.cancelled_by} cancelled it. It ends when the calls that are out come back.")
        case "retrying":
            return Reason(f"The model call failed: {(live.error or '').rstrip('.')}.", wake_at)
        case "sleeping":
            return Reason("The agent chose to wait.", wake_at)
        case "awaiting_children":
            return Reason(f"Waiting for {children} to report.")
        case "waiting" | "deferred" if ask:
            who = "It" if ask.run_id == run.id else ask.run.name
            if ask.kind == "approval":
                return Reason(f"{who} wants to call {ask.tool}, and waits for approval.", ask.expires_at)
            what = "asked a question" if ask.kind == "question" else f"lost a call to {ask.tool}"
            return Reason(f"{who} {what}, and waits for a person.", ask.expires_at)
    if not tools and (deferred := _some(call.name for call in live.calls if isinstance(call.on, engine.OnResult))):
        return Reason(f"The result of {deferred} was deferred. The run goes on when it is delivered.")
    return Reason(f"Waiting for {tools} to return." if tools else f"The model is working on step {live.step}.")


def _some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    if len(distinct) > _MOST_NAMED:
        distinct[_MOST_NAMED:] = [f"{len(distinct) - _MOST_NAMED} more"]
    return str(get_text_list(list(distinct), "and"))
