"""A run that doesn't exist, so that the engine itself can say what it would offer one."""

from dataclasses import dataclass, replace
from typing import cast

from handrail.wire import Tool
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.definition import Definition
from handrail_server.policies.schema import OPEN_POLICY
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.state import Origin, Run, State
from handrail_server.runs.engine.core.world import World
from handrail_server.runs.engine.model.prompt_builder import offered_tools
from handrail_server.runs.engine.tools.registry import BUILTINS

_ROOT, _CHILD = 1, 2


@dataclass(frozen=True)
class _World:
    """As much of a `World` as an offer reads."""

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
    answered: bool = False,
) -> DecisionContext:
    """`answered` says that its parent has `answer_agent`."""
    agent = config.agents[agent_id]
    origin = Origin(
        run_id=0,
        agent_version=agent.version,
        name=agent.name,
        model=config.model_for(agent) or "",
        conversation_key="",
        secret="",
        root_id=_ROOT,
        parent_answers=answered,
        parent_id=_ROOT if ancestors else None,
        ancestors=ancestors,
    )
    state = State(_CHILD if ancestors else _ROOT, agent_id, has_children=has_children, run=Run(origin))
    return DecisionContext(state, cast("World", _World(config)))


def offered_to(config: Config, agent_id: int, ancestors: tuple[int, ...] = (), *, has_children: bool) -> set[str]:
    parent = hypothetical_run(config, ancestors[-1], ancestors[:-1], has_children=True) if ancestors else None
    answered = parent is not None and "answer_agent" in _names(parent)
    return _names(hypothetical_run(config, agent_id, ancestors, has_children=has_children, answered=answered))


def tools_before_policy(config: Config, agent_id: int) -> set[str]:
    """The tools that an agent would be offered, as a parent or as a child, if no policy bound it."""
    agents, installation = {agent_id: replace(config.agents[agent_id], layers=())}, config.installation
    unbound = replace(
        config, policy=OPEN_POLICY, installation=replace(installation, policy=OPEN_POLICY), agents=agents, memo={}
    )
    return _names(hypothetical_run(unbound, agent_id, (agent_id,), has_children=True, answered=True))


def known_tools(config: Config) -> dict[str, Tool]:
    """The catalogue, the web tools, and then the built-in ones, which no other can stand in for."""
    builtins = {name: Tool(name, each.description, each.parameters) for name, each in BUILTINS.items()}
    return config.tools | config.web_tools | builtins


def _names(t: DecisionContext) -> set[str]:
    return {tool.name for tool in offered_tools(t)}
