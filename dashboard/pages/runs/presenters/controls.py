"""Which controls a run's page offers. One that the run's state or the member's role would refuse is never enabled."""

from dataclasses import dataclass

from handrail_server.agents.config.cache import current_config
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.conversations.forms import why_no_new_run
from handrail_server.runs.actions.forking import why_caller_is_needed
from handrail_server.runs.engine.core import state as engine
from handrail_server.runs.models import Run
from handrail_server.runs.queries import history
from handrail_server.tenants.roles import Permission


@dataclass(frozen=True)
class Controls:
    """For each control: None if it is not shown, and otherwise why it is disabled, which is empty if it is not."""

    fork: str | None = None
    retry: str | None = None
    steer: str | None = None
    answer: str | None = None
    follow_up: str | None = None
    fork_steps: range = range(0)
    """The steps at which the member can fork the run."""
    note: str = ""
    """Why no message can be sent. It stands where the box for one would be."""


def controls_for(visit: Visit, run: Run, conversation: engine.State, *, has_open_asks: bool = False) -> Controls:
    if run.is_direct:
        return Controls()
    live = conversation.live_run if conversation.live_run and conversation.live_run.id == run.id else None
    cannot_operate, is_root = visit.disabled_reason(Permission.OPERATE), run.parent_run_id is None
    no_new_run = why_no_new_run(run.tenant_id, run.agent_id) if is_root else ""
    fork = (no_new_run or cannot_operate) if is_root and _has_started(run) else None
    if fork == "" and conversation.run and conversation.run.caller:
        fork = why_caller_is_needed(run)
    steer = answer = follow_up = None
    note = ""
    if live and live.cancelled_by is None and not (note := _why_not_resumable(run, live)):
        steer = cannot_operate
        if live.asking_parent:
            asks_first = "Decide the open ask first." if has_open_asks else ""
            answer = visit.disabled_reason(Permission.ANSWER) or asks_first
    elif is_root and run.ended_at:
        busy_with = conversation.live_run
        note = no_new_run or (f"The conversation is busy with run #{busy_with.id}." if busy_with else "")
        follow_up = None if note else visit.disabled_reason(Permission.SEND)
    return Controls(
        fork=fork,
        retry=fork if run.state in ("failed", "cancelled") else None,
        steer=steer,
        answer=answer,
        follow_up=follow_up,
        fork_steps=_finished_steps(run, live) if fork == "" else range(0),
        note=note,
    )


def _has_started(run: Run) -> bool:
    """A run that is still queued, or that ended in the queue, has no history."""
    return run.step > 0 or history.list_events(run).filter(type="run_started").exists()


def _finished_steps(run: Run, live: engine.Run | None) -> range:
    is_under_way = live is not None and bool(live.calls or (live.request and not live.request.summary))
    return range(first := run.forked_from_step or 0, max(run.step - is_under_way, first) + 1)


def _why_not_resumable(run: Run, live: engine.Run) -> str:
    agents = current_config(run.tenant_id).agents
    removed = (agents[id].name for id in (*live.origin.ancestors, run.agent_id) if agents[id].removed)
    return (
        f"The agent '{name}' was removed, so this run can't be steered or resumed."
        if (name := next(removed, ""))
        else ""
    )
