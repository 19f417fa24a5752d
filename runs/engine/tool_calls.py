"""The calls of a turn: checking them, sending them to workers, and their results and losses."""

from handrail.wire import Failure, ToolReply, to_json
from runs.engine import retries
from runs.engine.effects import DropTask, StartTask, ToolWork
from runs.engine.endings import MAY_HAVE_RUN, NEVER_RAN
from runs.engine.events import TaskLost, TaskSent, ToolCall, ToolDuplicate
from runs.engine.inputs import TaskEnded, TaskMissing
from runs.engine.prompt import Prompt
from runs.engine.state import Call, OnAsk
from runs.engine.task_ids import TaskId, open_tasks
from runs.engine.tools.registry import BUILTINS
from runs.engine.transition import Transition
from tenants.strict import suggest


def open_all(t: Transition, prompt: Prompt, unreadable: dict[str, str]) -> None:
    """Start the calls of the reply just recorded. `unreadable` says, by id, whose arguments couldn't be read."""
    for call in t.run.calls:
        builtin = BUILTINS.get(call.name)
        # Models often fill an optional argument with null.
        arguments = {k: v for k, v in call.arguments.items() if v is not None} if builtin else call.arguments
        offered = call.name in prompt.tools_by_name
        fault = (unreadable.get(call.id) or prompt.faults(call.name, arguments)) if offered else None
        if offered and not fault and not builtin:
            tool = t.world.config.tools.get(call.name)
            repeatable = tool is not None and (tool.idempotent or not tool.side_effect)
            t.record(ToolCall(call.id, call.name, t.state.turn, sent=True, repeatable=repeatable))
            _start_task(t, call)
            continue
        t.record(ToolCall(call.id, call.name, t.state.turn))
        if fault:
            t.give_error(call, f"{call.name} did not run: {fault}")
        elif builtin and (offered or builtin.is_forbidden(t)):
            builtin.call(t, call, arguments)
        else:
            t.give_error(call, f"no tool named {call.name} was offered. {suggest(call.name, prompt.tools_by_name)}")


def send_again(t: Transition, call: Call) -> None:
    t.record(TaskSent(call.id, call.attempt + 1))
    _start_task(t, call)


def take_result(t: Transition, input: TaskEnded) -> None:
    """The first result wins, from whichever attempt."""
    task, run = input.task, t.run
    if isinstance(input.result, Failure):
        content, is_error = f"Error: {input.result.error}", True
    else:
        assert isinstance(input.result, ToolReply), "a task's id says which kind of result it takes"
        value = input.result.result
        content, is_error = value if isinstance(value, str) else to_json(value), False
    if call := run.call(task.subject):
        if isinstance(call.on, OnAsk):
            call = t.close_ask(call, "superseded")
        t.give_result(call, content, is_error=is_error)
    else:
        t.events.append((task.run_id, ToolDuplicate(task.subject, task.attempt, t.bounded(content), is_error)))


def recover(t: Transition, input: TaskMissing) -> None:
    run = t.state.live_run
    if not run or input.task not in open_tasks(run):
        return
    t.effects.append(DropTask(str(input.task)))
    t.record(TaskLost(input.task.subject, input.task.attempt, input.cause))
    call = t.run.call(input.task.subject)
    assert call
    unsent = input.cause == "unsent"
    if run.cancelled_by is not None:
        t.give_error(call, NEVER_RAN if unsent and call.attempt == 1 else MAY_HAVE_RUN)
    elif call.losses >= retries.MAX_LOSSES:
        t.give_error(call, f"{call.name} was lost with its worker {retries.MAX_LOSSES} times; it may have run.")
    elif unsent or call.repeatable:
        send_again(t, call)
    elif t.standing.may_ask_people:
        t.open_ask(call, "lost_call", f"The worker was lost while it ran {call.name}, which may have taken effect.")
    else:
        t.give_error(call, f"{call.name} was lost with its worker; it may have run. Tell the agent that launched you.")


def _start_task(t: Transition, call: Call) -> None:
    origin = t.run.origin
    work = ToolWork(t.state.agent_id, call.arguments, origin.conversation_key, origin.metadata)
    t.effects.append(StartTask(str(TaskId.of(t.run, t.current(call))), call.name, work))
