"""What each agent may do when it runs at the root of a tree: with each tool, and towards each other agent."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from handrail.wire import Tool
from handrail_server.agents.config.snapshot import AgentConfig, Config
from handrail_server.policies.partial_evaluation import PartialVerdict, evaluate_partially
from handrail_server.policies.stack import PolicyStack
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.policy_preview.dry_run import hypothetical_run, tools_before_policy

_LAUNCH = Tool("launch_agent")


class LaunchPermission(NamedTuple):
    prospect: PartialVerdict
    cause: str = ""
    """Why it isn't simply allowed."""


@dataclass(frozen=True)
class Permissions:
    config: Config
    agent_id: int
    policy_stack: PolicyStack
    tool_names: set[str]
    launches: dict[int, LaunchPermission]

    def for_tool(self, tool: Tool) -> PartialVerdict | None:
        """None if the agent doesn't have the tool."""
        if tool.name not in self.tool_names:
            return None
        if tool.name == _LAUNCH.name and not self.policy_stack.delegation_denial():
            open_to_it = {launch.prospect for launch in self.launches.values()}
            return open_to_it.pop() if len(open_to_it) == 1 else "depends"
        if (builtin := BUILTINS.get(tool.name)) and builtin.is_forbidden(hypothetical_run(self.config, self.agent_id)):
            return "deny"
        return evaluate_partially(self.policy_stack, tool)


def permissions_of(config: Config, agent_id: int) -> Permissions:
    known: Permissions | None = config.memo.get((Permissions, agent_id))
    if known is None:
        policy_stack, tool_names = config.policy_stack(agent_id, ()), tools_before_policy(config, agent_id)
        launches = _launches(policy_stack, tool_names, list(config.agents_by_name.values()))
        known = config.memo[Permissions, agent_id] = Permissions(config, agent_id, policy_stack, tool_names, launches)
    return known


def launches_if_open(config: Config, agent_id: int) -> dict[int, LaunchPermission]:
    """What binds the agent's launches beside the mode and the allowlist of its own policy."""
    found = permissions_of(config, agent_id)
    own, *sent = config.agents[agent_id].layers
    subagents = own.policy.subagents.model_copy(update={"mode": "open"})
    opened = replace(own, policy=own.policy.model_copy(update={"subagents": subagents}))
    if (LaunchPermission, agent_id) not in config.memo:
        targets = list(config.agents_by_name.values())
        policy_stack = PolicyStack((*config.common_layers, opened, *sent))
        config.memo[LaunchPermission, agent_id] = _launches(policy_stack, found.tool_names, targets)
    launches: dict[int, LaunchPermission] = config.memo[LaunchPermission, agent_id]
    return launches


def _launches(
    policy_stack: PolicyStack, tool_names: set[str], targets: list[AgentConfig]
) -> dict[int, LaunchPermission]:
    if _LAUNCH.name not in tool_names:
        return dict.fromkeys(
            (each.id for each in targets), LaunchPermission("deny", "launch_agent is not among its tools")
        )
    rules = [rule for layer in policy_stack.own for rule in layer.policy.rules if rule.names(_LAUNCH)]
    # Few rules tell one target from another, and there are as many pairs as agents squared.
    for_all = None if any(rule.when for rule in rules) else _by_rules(policy_stack, "")
    return {
        target.id: LaunchPermission("deny", f"the policy of {denial.layer} ({denial.reason})")
        if (denial := policy_stack.launch_denial(target.id))
        else for_all or _by_rules(policy_stack, target.name)
        for target in targets
    }


def _by_rules(policy_stack: PolicyStack, target: str) -> LaunchPermission:
    found = evaluate_partially(policy_stack, _LAUNCH, {"agent_name": target})
    return LaunchPermission(found, "" if found == "allow" else "the rules on launch_agent")
