"""What an agent may do as the root of a tree: which tools it may call, and which agents it may launch."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from handrail.wire import Tool
from handrail_server.agents.config.cache import cached_per_config
from handrail_server.agents.config.snapshot import Config
from handrail_server.policies.partial_evaluation import PartialVerdict, evaluate_partially
from handrail_server.policies.schema import describe_policy
from handrail_server.policies.stack import PolicyStack
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.policy_preview.dry_run import hypothetical_run, tools_before_policy

_LAUNCH = Tool("launch_agent")


class LaunchPermission(NamedTuple):
    verdict: PartialVerdict
    cause: str = ""
    """What restricts the launch. Empty if it is allowed."""


@dataclass(frozen=True)
class Permissions:
    config: Config
    agent_id: int
    policy_stack: PolicyStack
    tool_names: set[str]
    """The tools that the agent has, before policy is applied."""
    launches: dict[int, LaunchPermission]
    """By the id of the agent to be launched."""

    def for_tool(self, tool: Tool) -> PartialVerdict | None:
        """The verdict on a call whose arguments are unknown. None if the agent doesn't have the tool."""
        if tool.name not in self.tool_names:
            return None
        if tool.name == _LAUNCH.name and not self.policy_stack.delegation_denial():
            verdicts = {launch.verdict for launch in self.launches.values()}
            return verdicts.pop() if len(verdicts) == 1 else "depends"
        if (builtin := BUILTINS.get(tool.name)) and builtin.is_forbidden(hypothetical_run(self.config, self.agent_id)):
            return "deny"
        return evaluate_partially(self.policy_stack, tool)


def permissions_of(config: Config, agent_id: int) -> Permissions:
    policy_stack, tool_names = config.policy_stack(agent_id, ()), tools_before_policy(config, agent_id)
    return Permissions(config, agent_id, policy_stack, tool_names, _current_launches(config, agent_id))


@cached_per_config
def launches_if_open(config: Config, agent_id: int) -> dict[int, LaunchPermission]:
    """What the agent could launch if its own policy had `subagents.mode: open`. This shows the other restrictions."""
    own, *from_workers = config.agents[agent_id].layers
    subagents = own.policy.subagents.model_copy(update={"mode": "open"})
    opened = replace(own, policy=own.policy.model_copy(update={"subagents": subagents}))
    return _launches(config, agent_id, PolicyStack((*config.common_layers, opened, *from_workers)))


@cached_per_config
def _current_launches(config: Config, agent_id: int) -> dict[int, LaunchPermission]:
    return _launches(config, agent_id, config.policy_stack(agent_id, ()))


def _launches(config: Config, agent_id: int, policy_stack: PolicyStack) -> dict[int, LaunchPermission]:
    targets = config.agents_by_name.values()
    if _LAUNCH.name not in tools_before_policy(config, agent_id):
        denied = LaunchPermission("deny", "launch_agent is not among its tools")
        return {target.id: denied for target in targets}
    rules = [rule for layer in policy_stack.own for rule in layer.policy.rules if rule.covers(_LAUNCH)]
    # A page asks about every pair of agents. So if no rule can tell targets apart, the rules are evaluated only once.
    for_all = None if any(rule.when for rule in rules) else _by_rules(policy_stack, "")
    return {
        target.id: LaunchPermission("deny", f"{describe_policy(denial.layer)} ({denial.reason})")
        if (denial := policy_stack.launch_denial(target.id))
        else for_all or _by_rules(policy_stack, target.name)
        for target in targets
    }


def _by_rules(policy_stack: PolicyStack, target: str) -> LaunchPermission:
    verdict = evaluate_partially(policy_stack, _LAUNCH, {"agent_name": target})
    return LaunchPermission(verdict, "" if verdict == "allow" else "the rules on launch_agent")
