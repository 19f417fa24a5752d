"""Builds a run that does not exist, so that the engine's own code can say which tools it would offer that run."""

from dataclasses import dataclass, replace
from typing import cast

from handrail.wire import Tool
from handrail_server.agents.config.cache import cached_per_config
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.definition import Definition
from handrail_server.policies.schema import OPEN_POLICY
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.state import Origin, Run, State
from handrail_server.runs.engine.core.world import World
from handrail_server.runs.engine.model.prompt_builder import offered_tools
from handrail_server.runs.engine.tools.registry import BUILTINS

_ROOT, _CHILD = 1, 2  # Made-up conversation ids.


@dataclass(frozen=True)
class _World:
    """The part of `World` that the engine reads to choose a run's tools."""

    config: Config

    def definition(self, agent_id: int, version: int) -> Definition:
        return self.config.agents[agent_id].definition

    def conversation(self, root_id: int, id: int) -> State:
        return State(id, agent_id=0)


def hypothetical_run(
    config: Config,
    agent_id: int,
    ancestors: tuple[int, ...] = (),
    *,
    has_children: bool = False,
    parent_answers: bool = False,
) -> DecisionContext:
    """A run of the agent below `ancestors`, root first. `parent_answers` means that its parent has `answer_agent`."""
    agent = config.agents[agent_id]
    origin = Origin(
        run_id=0,
        agent_version=agent.version,
        name=agent.name,
        model=config.model_for(agent) or "",
        conversation_key="",
        secret="",
        root_id=_ROOT,
        parent_answers=parent_answers,
        parent_id=_ROOT if ancestors else None,
        ancestors=ancestors,
    )
    state = State(_CHILD if ancestors else _ROOT, agent_id, has_children=has_children, run=Run(origin))
    return DecisionContext(state, cast("World", _World(config)))


def offered_to(config: Config, agent_id: int, ancestors: tuple[int, ...] = (), *, has_children: bool) -> set[str]:
    """The names of the tools that the agent's model would be shown."""
    parent = hypothetical_run(config, ancestors[-1], ancestors[:-1], has_children=True) if ancestors else None
    parent_answers = parent is not None and "answer_agent" in _offered_names(parent)
    return _offered_names(
        hypothetical_run(config, agent_id, ancestors, has_children=has_children, parent_answers=parent_answers)
    )


@cached_per_config
def tools_before_policy(config: Config, agent_id: int) -> set[str]:
    """The names of the tools that the agent would be offered, as a parent or as a child, if there were no policy."""
    agents = {agent_id: replace(config.agents[agent_id], layers=())}
    installation = replace(config.installation, policy=OPEN_POLICY)
    unrestricted = replace(config, policy=OPEN_POLICY, installation=installation, agents=agents)
    return _offered_names(hypothetical_run(unrestricted, agent_id, (agent_id,), has_children=True, parent_answers=True))


def known_tools(config: Config) -> dict[str, Tool]:
    """Every tool that a call can name. If two tools have the same name, a built-in one wins."""
    builtins = {name: Tool(name, each.description, each.parameters) for name, each in BUILTINS.items()}
    return config.tools | config.web_tools | builtins


def _offered_names(ctx: DecisionContext) -> set[str]:
    return {tool.name for tool in offered_tools(ctx)}
