"""`PolicyStack`: all policies that apply to one run, and what they say about sub-agents and about asking people."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from handrail_server.policies.schema import Layer, Rule

DenialReason = Literal["disabled", "not_allowlisted", "list_agents_disabled", "max_depth"]


@dataclass(frozen=True)
class Denial:
    """Why a run may not launch or list agents."""

    reason: DenialReason
    advice: str
    """Tells the model what it can do instead."""
    layer: str
    """The name of the layer that denies it."""


@dataclass(frozen=True)
class PolicyStack:
    own: tuple[Layer, ...]
    """The policies of the installation, the tenant and the run's own agent."""
    inherited: tuple[Layer, ...] = ()
    """The policies that apply to the runs above this one."""
    depth: int = 0
    """How many runs are above this one."""
    shared_tools: Container[str] = ()
    """The names of the installation's tools. No tenant's rule can loosen a cautious default for these."""

    @cached_property
    def layers(self) -> list[tuple[Layer, bool]]:
        """Each policy once, and whether it is in `own`.

        A policy can occur several times: the tenant's applies to every ancestor too, and an agent can launch itself.
        """
        inherited = {id(layer.policy): (layer, False) for layer in self.inherited}
        return list((inherited | {id(layer.policy): (layer, True) for layer in self.own}).values())

    @cached_property
    def has_rules(self) -> bool:
        return any(layer.policy.rules for layer, _ in self.layers)

    @cached_property
    def rules_with_totals(self) -> list[tuple[Layer, Rule]]:
        return [(layer, rule) for layer, _ in self.layers for rule in layer.policy.rules if rule.total]

    def delegation_denial(self) -> Denial | None:
        """Why the run may launch no agent at all. None if it may launch some."""
        for layer in self.own:
            if layer.policy.subagents.mode == "disabled":
                return Denial("disabled", "Policy disables sub-agents here. Do the work yourself.", layer.name)
        layer = min((*self.own, *self.inherited), key=lambda layer: layer.policy.subagents.max_depth)
        if self.depth >= (limit := layer.policy.subagents.max_depth):
            advice = f"Sub-agents may nest to a depth of {limit} at most. Do the work yourself."
            return Denial("max_depth", advice, layer.name)
        return None

    def launch_denial(self, agent_id: int | None) -> Denial | None:
        """Pass None for an unknown agent. An allowlist denies it like any other, so it reveals no names."""
        if denial := self.delegation_denial():
            return denial
        for layer in self.own:
            rules = layer.policy.subagents
            if rules.mode == "allowlist" and agent_id not in rules.allowed_agents:
                return Denial("not_allowlisted", "That agent is not on this agent's allowlist.", layer.name)
        return None

    def listing_denial(self) -> Denial | None:
        if denial := self.delegation_denial():
            return denial
        for layer in self.own:
            if not layer.policy.subagents.allow_list_agents:
                return Denial("list_agents_disabled", "Policy doesn't let this agent list agents.", layer.name)
        return None

    @property
    def may_name_agents(self) -> bool:
        """Whether tool descriptions and errors may show which agents can be launched."""
        rules = (layer.policy.subagents for layer in self.own)
        return all(each.allow_list_agents or each.mode == "allowlist" for each in rules)

    @property
    def may_ask_people(self) -> bool:
        """False for a sub-agent if a policy above it has `child_humans: never`."""
        return all(layer.policy.subagents.child_humans == "escalate" for layer in self.inherited)
