"""Starts a run: at once, or after it has waited in its conversation's queue."""

from typing import Any

from handrail.wire import UserMessage, to_json
from handrail_server.agents.config.snapshot import AgentConfig
from handrail_server.policies.sources import merge, new_in
from handrail_server.runs.engine.core import run_end
from handrail_server.runs.engine.core.caller_requests import CallerStart
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.events import HistoryGiven, RunFailed, RunQueued, RunStarted
from handrail_server.runs.engine.core.inputs import StartRun
from handrail_server.runs.engine.core.state import Origin, State
from handrail_server.runs.engine.model import caller_prompts
from handrail_server.runs.engine.model.files import for_message
from handrail_server.tenants.base.errors import Conflict, Invalid


def start(ctx: DecisionContext, input: StartRun) -> None:
    """Starts the run, or queues it if another run is live. `decide` then makes its first model call."""
    agent, dynamic = ctx.agent, input.dynamic
    if agent.removed:
        raise Conflict(f"The agent '{agent.name}' was removed, and takes no new work.")
    if (model := dynamic.model if dynamic else ctx.world.config.model_for(agent)) is None:
        raise Invalid.field("model", missing_model_error(agent))
    if ctx.live_run:
        if not input.may_queue or (input.caller and input.caller.history):
            raise Conflict(f"The conversation is busy with run {ctx.run.id}.")
        if len(ctx.state.queue) >= ctx.world.limits.queued_runs:
            raise Conflict(f"The conversation's queue is full: {ctx.world.limits.describe('queued_runs')}.")
        request = caller_prompts.store(ctx, input.caller.request, input.user) if input.caller else None
        ctx.record(RunQueued(input.run_id, input.trace, input.files, request), input.run_id)
        return
    origin = Origin(
        run_id=input.run_id,
        agent_version=dynamic.creator_version if dynamic else agent.version,
        name=input.name or agent.name,
        model=model,
        conversation_key=input.conversation_key,
        secret=ctx.world.new_secret(),
        root_id=input.root_id or ctx.state.id,
        trace_id=input.trace.trace_id if input.trace else ctx.world.new_secret(),
        parent_span=input.trace.span_id if input.trace else "",
        metadata=input.metadata,
        limits=input.limits,
        priority=input.priority,
        cancel_grace=input.cancel_grace,
        parent_answers=input.parent_answers,
        dynamic=dynamic,
        parent_id=input.parent_id,
        lineage=input.lineage,
        ancestors=input.ancestors,
        calls_reported=None if input.parent_id is None else _calls_reported(ctx.state),
        user=input.user,
        started_by=input.started_by,
    )
    if input.caller and input.caller.history and not input.caller.is_appended:
        _start_from_history(ctx, origin, input, input.caller)
        return
    if (inherited := input.inheritance) is None:
        files = for_message(ctx.world.config.model_spec(model), input.files) if input.files else ()
        message = UserMessage(message_with_context(input.text, input.context), files)
        sources = input.sources
        if files:
            sources = merge(sources or {}, ctx.world.file_sources([file.id for file in files]))
        new = new_in(sources, ctx.state.sources) if sources else None
        ctx.record(RunStarted(origin, message, ctx.state.place_for_input(), new or None, input.message_ids))
    else:
        for event in (RunStarted(origin, inherited.input, inherited.input_place), inherited.forked, *inherited.history):
            ctx.record(event)
        if inherited.cut:
            ctx.record(inherited.cut)
    if input.caller:
        caller_prompts.declare(ctx, input.caller.request)
        if input.caller.is_appended:
            ctx.record(HistoryGiven(ctx.state.view.first_turn, ctx.state.turn, 0, with_input=True, is_appended=True))


def _start_from_history(ctx: DecisionContext, origin: Origin, input: StartRun, caller: CallerStart) -> None:
    """The run's input is the latest message from the user, although calls and their results may follow it."""
    placed = caller_prompts.place_history(ctx, caller.history or (), origin.model)
    latest = next(copy for copy in reversed(placed) if isinstance(copy.message, UserMessage))
    assert isinstance(latest.message, UserMessage)
    ctx.record(RunStarted(origin, latest.message, latest.place, new_in(input.sources or {}, ctx.state.sources) or None))
    caller_prompts.declare(ctx, caller.request)
    caller_prompts.record_history(ctx, placed, input=latest, calls_made=caller.calls_made)


def _calls_reported(child: State) -> dict[str, int]:
    """The child's calls that its parent has counted already.

    A run that was stored before `calls_reported` existed told its parent of no calls. The child's next run
    then reports all of them.
    """
    return child.calls_made if child.run and child.run.origin.calls_reported is not None else {}


def start_next(ctx: DecisionContext) -> None:
    """Starts the first queued run that can start. Those before it, which can't, fail."""
    while ctx.state.queue and not ctx.live_run:
        run_id = ctx.state.queue[0]
        try:
            start(ctx, ctx.world.queued_start(run_id, ctx.run.origin.conversation_key))
        except (Conflict, Invalid) as error:
            if ctx.live_run:  # It has started, and the agent can't take what its caller has declared.
                run_end.fail(ctx, error.message, "model_error")
                return
            ctx.record(RunFailed(error.message, "agent_removed" if ctx.agent.removed else "no_model", run_id), run_id)


def missing_model_error(agent: AgentConfig) -> str:
    return (
        f"The agent '{agent.name}' has no model. Set the agent's `model`, "
        "or add a model to the vault and make it the default."
    )


def message_with_context(text: str, context: dict[str, Any] | None) -> str:
    """Quotes the context inside the run's first message. As separate messages, its roles could be in an order that a
    provider rejects.
    """
    parts = []
    if context and context.get("messages"):
        lines = "\n".join(f"{message['role']}: {message['content']}" for message in context["messages"])
        parts.append(f"<earlier_messages>\n{lines}\n</earlier_messages>")
    if context and context.get("data") is not None:
        parts.append(f"<context_data>\n{to_json(context['data'])}\n</context_data>")
    return "\n\n".join([*parts, text])
