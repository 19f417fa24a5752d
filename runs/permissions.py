"""What each agent may do when it runs at the root of a tree: with each tool, and towards each other agent."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from handrail.wire import Tool
from handrail_server.agents.config import AgentConfig, Config
from handrail_server.policies.delegation import Standing
from handrail_server.policies.prospects import Prospect, prospect
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.supposing import equipment_of, supposed_run

_LAUNCH = Tool("launch_agent")


class Launch(NamedTuple):
    prospect: Prospect
    cause: str = ""
    """Why it isn't simply allowed."""


@dataclass(frozen=True)
class Permissions:
    config: Config
    agent_id: int
    standing: Standing
    equipment: set[str]
    launches: dict[int, Launch]

    def with_tool(self, tool: Tool) -> Prospect | None:
        """None if the agent doesn't have the tool."""
        if tool.name not in self.equipment:
            return None
        if tool.name == _LAUNCH.name and not self.standing.deny_delegating():
            open_to_it = {launch.prospect for launch in self.launches.values()}
            return open_to_it.pop() if len(open_to_it) == 1 else "depends"
        if (builtin := BUILTINS.get(tool.name)) and builtin.is_forbidden(supposed_run(self.config, self.agent_id)):
            return "deny"
        return prospect(self.standing, tool)


def permissions_of(config: Config, agent_id: int) -> Permissions:
    known: Permissions | None = config.memo.get((Permissions, agent_id))
    if known is None:
        standing, equipment = config.standing(agent_id, ()), equipment_of(config, agent_id)
        launches = _launches(standing, equipment, list(config.agents_by_name.values()))
        known = config.memo[Permissions, agent_id] = Permissions(config, agent_id, standing, equipment, launches)
    return known


def launches_if_open(config: Config, agent_id: int) -> dict[int, Launch]:
    """What binds the agent's launches beside the mode and the allowlist of its own policy."""
    found = permissions_of(config, agent_id)
    own, *sent = config.agents[agent_id].layers
    subagents = own.policy.subagents.model_copy(update={"mode": "open"})
    opened = replace(own, policy=own.policy.model_copy(update={"subagents": subagents}))
    if (Launch, agent_id) not in config.memo:
        targets = list(config.agents_by_name.values())
        standing = Standing((*config.common_layers, opened, *sent))
        config.memo[Launch, agent_id] = _launches(standing, found.equipment, targets)
    launches: dict[int, Launch] = config.memo[Launch, agent_id]
    return launches


def _launches(standing: Standing, equipment: set[str], targets: list[AgentConfig]) -> dict[int, Launch]:
    if _LAUNCH.name not in equipment:
        return dict.fromkeys((each.id for each in targets), Launch("deny", "launch_agent is not among its tools"))
    rules = [rule for layer in standing.own for rule in layer.policy.rules if rule.names(_LAUNCH)]
    # Few rules tell one target from another, and there are as many pairs as agents squared.
    for_all = None if any(rule.when for rule in rules) else _by_rules(standing, "")
    return {
        target.id: Launch("deny", f"the policy of {denial.layer} ({denial.reason})")
        if (denial := standing.deny_launch(target.id))
        else for_all or _by_rules(standing, target.name)
        for target in targets
    }


def _by_rules(standing: Standing, target: str) -> Launch:
    found = prospect(standing, _LAUNCH, {"agent_name": target})
    return Launch(found, "" if found == "allow" else "the rules on launch_agent")
