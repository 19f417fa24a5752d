"""`decide`: what an input does to a conversation."""

from typing import assert_never

from handrail.wire import Value
from handrail_server.runs.engine.calls import asks
from handrail_server.runs.engine.calls import dispatch as call_dispatch
from handrail_server.runs.engine.calls import results as call_results
from handrail_server.runs.engine.children import reports, supervision
from handrail_server.runs.engine.core import inputs as i
from handrail_server.runs.engine.core import run_end, run_start
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import Effect, SendInput
from handrail_server.runs.engine.core.events import Event
from handrail_server.runs.engine.core.state import Run, State
from handrail_server.runs.engine.core.world import World
from handrail_server.runs.engine.limits import usage_limits
from handrail_server.runs.engine.model import replies, turn_end
from handrail_server.runs.engine.model import requests as model_requests
from handrail_server.runs.engine.tools import child_tools, timers
from handrail_server.tenants.base.errors import NotFound


class Decision(Value, frozen=True):
    events: list[tuple[int, Event]]
    """Each with the run whose log it joins: the latest, except for late results and for runs in the queue."""
    effects: list[Effect]
    state: State
    """The old state with the events applied."""


def decide(state: State, input: i.Input, world: World, paused_ms: int = 0) -> Decision:
    """Raises a Refusal for what a person may not do. What comes late or twice from elsewhere is ignored.

    `paused_ms` is how long the tenant has been suspended since the state last changed.
    """
    t = DecisionContext(state, world)
    before = t.live_run
    asks.move_deadlines(t, paused_ms)
    _take(t, input)
    if (run := t.live_run) and run.held and run.calls:
        replies.open_calls(t, run.unreadable)
    if (run := t.live_run) and run.calls:
        call_dispatch.start_next_ordered_call(t)
        supervision.end_waits(t)
    _go_on(t)
    usage_limits.pass_on_room(t, before)
    supervision.hold_question_timers(t, before)
    if (run := t.live_run) and (parent_id := run.origin.parent_id) is not None:
        seen = _seen_by_parent(run)
        if seen != _seen_by_parent(before):
            t.effects.append(SendInput(parent_id, i.ChildChanged(state.id, run.id, *seen)))
    return Decision(t.events, t.effects, t.state)


def _take(t: DecisionContext, input: i.Input) -> None:
    match input:
        case i.TaskEnded(task=task):
            if not task.is_signed_with(
                t.run.origin.secret if task.run_id == t.run.id else t.world.secret_of(task.run_id)
            ):
                raise NotFound(f"There is no task {task}.")
            (model_requests.take_result if input.task.is_model_call else call_results.take_result)(t, input)
        case i.TaskMissing():
            (model_requests.recover if input.task.is_model_call else call_results.recover)(t, input)
        case i.StartRun():
            run_start.start(t, input)
        case i.StartQueuedRun():
            run_start.start_next(t)
        case i.DeliverMessage() | i.RegisterAgent() if not t.live_run:
            pass  # A relative sent it just before a usage limit ended this run, in the same transaction.
        case i.DeliverMessage():
            t.receive(input.text, input.sender)
        case i.ResolveAsk():
            asks.settle(t, input)
        case i.CancelRun():
            run_end.cancel(t, input)
        case i.Tick():
            model_requests.retry_if_due(t)
            timers.end_due_waits(t)
            asks.expire_due(t)
            child_tools.give_up_if_due(t)
        case i.ChildChanged():
            supervision.note_change(t, input)
        case i.ChildEnded():
            supervision.take_ending(t, input)
        case i.ParentAnswered():
            child_tools.take_answer(t, input)
        case i.ParentWaiting():
            child_tools.move_timer(t, input)
        case i.RegisterAgent():
            t.register(input.name, input.agent)
        case i.RaiseLimits():
            usage_limits.take_raise(t, input)
        case i.RaiseRefused():
            if t.live_run and t.run.id == input.run_id:
                run_end.fail(t, input.error, "usage_limit")
        case i.InternalError():
            if t.live_run:
                run_end.fail(t, input.error, "internal_error")
        case _:
            assert_never(input)


def _go_on(t: DecisionContext) -> None:
    """A live run that waits for nothing takes its next step."""
    run = t.live_run
    if run is None or run.request or run.calls:
        return
    if run.cancelled_by is not None:
        if not run.children:
            run_end.end_cancelled(t)
    elif not (run.resting and turn_end.stays_at_rest(t)):
        reports.feed(t)
        model_requests.request(t)


def _seen_by_parent(run: Run | None) -> tuple[bool, str | None]:
    asking = run and run.asking_parent
    return run is not None and run.parked, asking[1].question if asking else None
