"""Plans a draft's model calls with the engine's own code, as if the draft had reached a recorded state."""

import dataclasses
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from django.conf import settings
from msgspec.structs import replace

from handrail.wire import Failure, Tool, ToolCall
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.definition import Definition
from handrail_server.policies.evaluation import History
from handrail_server.policies.schema import Layer, Policy
from handrail_server.runs.engine.calls.dispatch import sources_for_policy, tool_named
from handrail_server.runs.engine.core.caller_requests import is_output_tool
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.state import ModelRequest, Origin, Run, State
from handrail_server.runs.engine.core.world import World
from handrail_server.runs.engine.limits import charging
from handrail_server.runs.engine.limits.amounts import Amount, Reservation
from handrail_server.runs.engine.model import caller_prompts, context_window, prompt_builder, turn_end
from handrail_server.runs.engine.model.context_window import USUAL_BYTES_PER_TOKEN
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.engine.model.transcript import SlidingWindow
from handrail_server.runs.model_requests import stored_prompt
from handrail_server.runs.policy_preview.explain import LaunchTarget, Reason, judge_with_reasons, target_named
from handrail_server.runs.tasks.queue import EvalWork
from handrail_server.tenants.base.limits import Limits


class Unplannable(Exception):
    """The request can't be sent to the draft's model."""


class Plan(NamedTuple):
    work: EvalWork
    prompt: Prompt


@dataclass
class ReadOnlyWorld:
    """The part of `World` that the engine reads to plan, read and charge a model call. It can change nothing."""

    config: Config
    now: int = 0
    unspent: int | None = None
    limits: Limits = field(default_factory=lambda: settings.LIMITS)
    _prompts: dict[Hashable, Prompt] = field(default_factory=dict)

    def definition(self, agent_id: int, version: int) -> Definition:
        return self.config.agents[agent_id].definition

    def prompt(self, digest: str) -> Prompt:
        return stored_prompt(self.config.tenant_id, digest)

    def cached_prompt(self, key: Hashable, build: Callable[[], Prompt]) -> Prompt:
        if key not in self._prompts:
            self._prompts[key] = build()
        return self._prompts[key]

    def unspent_budget(self) -> int | None:
        return self.unspent

    def context(self, state: State) -> DecisionContext:
        """Whatever the engine records in this context is thrown away with it."""
        return DecisionContext(state, cast("World", self))


def blank_state(agent_id: int, model: str, **run: Any) -> State:
    """A conversation that has no history."""
    return State(0, agent_id, run=Run(Origin(0, 0, "", model, "", "", root_id=0), **run))


class Draft:
    """An agent with another definition, and perhaps another policy, in the tenant's present configuration."""

    def __init__(
        self, config: Config, agent_id: int, definition: Definition, model: str, policy: Policy | None = None
    ) -> None:
        agent = config.agents[agent_id]
        layers = agent.layers if policy is None else (Layer(agent.layers[0].name, policy), *agent.layers[1:])
        agents = config.agents | {agent_id: dataclasses.replace(agent, definition=definition, layers=layers)}
        self.world = ReadOnlyWorld(dataclasses.replace(config, agents=agents))
        self.agent_id, self.definition, self.model = agent_id, definition, model

    def context(self, state: State) -> DecisionContext:
        """The recorded state with the draft's model, and without what the run had learned about its own."""
        recorded = state.run
        assert recorded
        origin = replace(recorded.origin, model=self.model, agent_version=0)
        run = Run(origin, recorded.input_place, recorded.input_size, recorded.input_step, caller=recorded.caller)
        measure = state.measure if recorded.model == self.model else None
        return self.world.context(replace(state, run=run, measure=measure))

    def prompt(self, state: State | None = None) -> Prompt:
        """With the tools and settings that the run's caller had declared, if it came over HTTP."""
        ctx = self.context(state or blank_state(self.agent_id, self.model))
        own = prompt_builder.prompt_for(ctx)
        return caller_prompts.with_request(ctx, own) if ctx.run.caller else own

    def plan(self, state: State, step: int, *, allowance: int | None, fewer_tokens: bool) -> Plan:
        """The draft's request at that step. `allowance` is what is left of the eval's cap."""
        ctx, prompt = self.context(state), self.prompt(state)
        window, size = context_window.window_for(ctx, prompt), prompt.size + state.size
        if not ctx.model_spec.is_provisional:
            if error := context_window.too_large_error(ctx, prompt, window):
                raise Unplannable(error)
            is_too_large = size // USUAL_BYTES_PER_TOKEN > window.tokens and ctx.model_spec.is_window_confirmed
            if is_too_large and ctx.compaction_rules:
                raise Unplannable(
                    f"The request would take about {size // USUAL_BYTES_PER_TOKEN:,} tokens, and the model "
                    f"'{self.model}' takes {window.tokens:,}. A live run would compact its history. An eval doesn't."
                )
        most = window.min_tokens if fewer_tokens else window.max_tokens_beside(0 if prompt.window else size)

        def fits(amount: Amount) -> bool:
            return allowance is None or amount.max_cost_usd <= allowance

        reserved = charging.reserve_largest_that_fits(ctx, size, window.min_tokens, most, prompt.digest, fits)
        run = ctx.run
        work = EvalWork(
            self.agent_id,
            step,
            state.turn,
            prompt.digest,
            reserved,
            "",
            state.view,
            SlidingWindow(run.input_place.turn, step - 1 - run.input_step) if prompt.window else None,
            name=self.definition.name,
            has_files=state.has_files,
            conversation_id=state.id,
        )
        return Plan(work, prompt)

    def rejects_max_tokens(self, failure: Failure) -> bool:
        """Whether the provider has refused a `max_tokens` that Handrail chose and can lower."""
        spec = self.world.config.model_spec(self.model)
        request = ModelRequest(Reservation(0, 0, spec.max_tokens_within(spec.context.tokens), ""))
        ctx = self.world.context(blank_state(self.agent_id, self.model, request=request))
        return context_window.rejects_default_max_tokens(ctx, failure)

    def breaks_output_schema(self, state: State, answer: str) -> bool:
        try:
            turn_end.validated_output(self.context(state), answer)
        except turn_end.InvalidOutput:
            return True
        return False

    def has_side_effect(self, state: State, name: str) -> bool:
        return self._tool(self.context(state), name).side_effect

    def _tool(self, ctx: DecisionContext, name: str) -> Tool:
        if ctx.run.caller and any(tool.name == name for tool in caller_prompts.request_of(ctx).tools):
            return Tool(name, side_effect=not is_output_tool(name))
        return tool_named(ctx, name)

    def verdicts(self, state: State, calls: tuple[ToolCall, ...]) -> list[Reason]:
        """What policy says about each of a turn's calls. A running total is taken to stand at zero."""
        ctx, config = self.context(state), self.world.config
        made = [*state.calls_made.items(), *state.calls_below.get(self.agent_id, {}).items()]
        history = History(
            calls_made=lambda _: [(self._tool(ctx, name), count) for name, count in made],
            user=ctx.run.origin.user,
            sources=lambda: sources_for_policy(config, ctx.sources),
        )
        reasons = []
        for call in calls:
            tool, target = self._tool(ctx, call.name), _launch_target(config, state, call)
            reasons.append(reason := judge_with_reasons(ctx, tool, call.arguments, history, target)[1][0])
            if reason.verdict != "deny":
                made.append((call.name, 1))
        return reasons


def _launch_target(config: Config, state: State, call: ToolCall) -> LaunchTarget | None:
    if call.name != "launch_agent" or not (name := str(call.arguments.get("agent_name") or "")[:200]):
        return None
    return LaunchTarget(name, created=True) if name in state.agents else target_named(config, name)
