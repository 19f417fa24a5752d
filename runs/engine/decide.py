"""`decide`: what an input does to a conversation."""

from typing import assert_never

from handrail.wire import Value
from runs.engine import admission, asks, endings, model_calls, starting, tool_calls
from runs.engine import inputs as i
from runs.engine.effects import Effect, Send
from runs.engine.events import Event
from runs.engine.state import State
from runs.engine.tools import delegation, timers
from runs.engine.transition import Transition
from runs.engine.world import World
from tenants.refusals import NotFound


class Decision(Value, frozen=True):
    events: list[tuple[int, Event]]
    """Each with the run whose log it joins: the latest, except for a result that comes after its run's end."""
    effects: list[Effect]
    state: State
    """The old state with the events applied."""


def decide(state: State, input: i.Input, world: World) -> Decision:
    """Raises a Refusal for what a person may not do. What comes late or twice from elsewhere is ignored."""
    t = Transition(state, world)
    _take(t, input)
    admission.release_next(t)
    _go_on(t)
    if (run := t.state.live_run) and (parent := run.origin.parent):
        was_parked = state.live_run is not None and state.live_run.parked
        if run.parked != was_parked:
            t.effects.append(Send(parent.conversation_id, i.ChildWaiting(parent.call_id, run.parked)))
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
        case i.Settle():
            asks.settle(t, input)
        case i.Cancel():
            endings.cancel(t, input)
        case i.Tick():
            model_calls.retry_if_due(t)
            timers.end_due_waits(t)
            asks.expire_due(t)
        case i.ChildWaiting():
            delegation.note_waiting(t, input)
        case i.ChildEnded():
            delegation.take_report(t, input)
        case i.Fault():
            if t.state.live_run:
                endings.fail(t, input.error, "internal_error")
        case _:
            assert_never(input)


def _go_on(t: Transition) -> None:
    """A live run that waits for nothing takes its next step."""
    run = t.state.live_run
    if run is None or run.request or run.calls:
        return
    if run.cancelled_by is not None:
        endings.end_cancelled(t)
    else:
        model_calls.request(t)
