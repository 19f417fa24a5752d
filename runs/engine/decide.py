"""`decide`: what an input does to a conversation."""

from typing import assert_never

from handrail.wire import Value
from handrail_server.runs.engine import (
    admission,
    asks,
    children,
    endings,
    limits,
    model_calls,
    replies,
    reports,
    starting,
    tool_calls,
    turn_end,
)
from handrail_server.runs.engine import inputs as i
from handrail_server.runs.engine.effects import Effect, Send
from handrail_server.runs.engine.events import Event
from handrail_server.runs.engine.state import Run, State
from handrail_server.runs.engine.tools import as_child, timers
from handrail_server.runs.engine.transition import Transition
from handrail_server.runs.engine.world import World
from handrail_server.tenants.refusals import NotFound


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
    t = Transition(state, world)
    before = t.live_run
    asks.move_deadlines(t, paused_ms)
    _take(t, input)
    if (run := t.live_run) and run.held and run.calls:
        replies.open_calls(t, run.unreadable)
    if (run := t.live_run) and run.calls:
        admission.release_next(t)
        children.end_waits(t)
    _go_on(t)
    limits.pass_on_room(t, before)
    children.hold_question_timers(t, before)
    if (run := t.live_run) and (parent_id := run.origin.parent_id) is not None:
        seen = _seen_by_parent(run)
        if seen != _seen_by_parent(before):
            t.effects.append(Send(parent_id, i.ChildChanged(state.id, run.id, *seen)))
    return Decision(t.events, t.effects, t.state)


def _take(t: Transition, input: i.Input) -> None:
    match input:
        case i.TaskEnded(task=task):
            if not task.signed_with(t.run.origin.secret if task.run_id == t.run.id else t.world.secret_of(task.run_id)):
                raise NotFound(f"There is no task {task}.")
            (model_calls.take_result if input.task.is_model_call else tool_calls.take_result)(t, input)
        case i.TaskMissing():
            (model_calls.recover if input.task.is_model_call else tool_calls.recover)(t, input)
        case i.Start():
            starting.start(t, input)
        case i.StartNext():
            starting.start_next(t)
        case i.Tell() | i.Register() if not t.live_run:
            pass  # A relative sent it just before a usage limit ended this run, in the same transaction.
        case i.Tell():
            t.receive(input.text, input.sender)
        case i.Settle():
            asks.settle(t, input)
        case i.Cancel():
            endings.cancel(t, input)
        case i.Tick():
            model_calls.retry_if_due(t)
            timers.end_due_waits(t)
            asks.expire_due(t)
            as_child.give_up_if_due(t)
        case i.ChildChanged():
            children.note_change(t, input)
        case i.ChildEnded():
            children.take_ending(t, input)
        case i.ParentAnswered():
            as_child.take_answer(t, input)
        case i.ParentWaiting():
            as_child.move_timer(t, input)
        case i.Register():
            t.register(input.name, input.agent)
        case i.Raise():
            limits.take_raise(t, input)
        case i.Exhausted():
            if t.live_run and t.run.id == input.run_id:
                endings.fail(t, input.error, "usage_limit")
        case i.Fault():
            if t.live_run:
                endings.fail(t, input.error, "internal_error")
        case _:
            assert_never(input)


def _go_on(t: Transition) -> None:
    """A live run that waits for nothing takes its next step."""
    run = t.live_run
    if run is None or run.request or run.calls:
        return
    if run.cancelled_by is not None:
        if not run.children:
            endings.end_cancelled(t)
    elif not (run.resting and turn_end.stays_at_rest(t)):
        reports.feed(t)
        model_calls.request(t)


def _seen_by_parent(run: Run | None) -> tuple[bool, str | None]:
    asking = run and run.asking_parent
    return run is not None and run.parked, asking[1].question if asking else None
