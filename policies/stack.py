"""May this run launch that agent, list agents, or ask a person?"""

from collections.abc import Container
from dataclasses import dataclass
from typing import Literal

from handrail_server.policies.schema import Layer

DenialReason = Literal["disabled", "not_allowlisted", "list_agents_disabled", "max_depth"]


@dataclass(frozen=True)
class Denial:
    reason: DenialReason
    advice: str
    """For the model: what it can do about it."""
    layer: str


@dataclass(frozen=True)
class PolicyStack:
    """The policies that bind a run."""

    own: tuple[Layer, ...]
    """The installation's, the tenant's and its agent's."""
    inherited: tuple[Layer, ...] = ()
    """Those that bind the runs above it."""
    depth: int = 0
    shared_tools: Container[str] = ()
    """No tenant's rule makes Handrail less careful with these."""

    def delegation_denial(self) -> Denial | None:
        """Why the run may launch nothing at all."""
        for layer in self.own:
            if layer.policy.subagents.mode == "disabled":
                return Denial("disabled", "Policy disables sub-agents here. Do the work yourself.", layer.name)
        layer = min((*self.own, *self.inherited), key=lambda layer: layer.policy.subagents.max_depth)
        if self.depth >= (limit := layer.policy.subagents.max_depth):
            advice = f"Sub-agents may nest to a depth of {limit} at most. Do the work yourself."
            return Denial("max_depth", advice, layer.name)
        return None

    def launch_denial(self, agent_id: int | None) -> Denial | None:
        """An agent that doesn't exist is None, so that an allowlist gives nothing away about what does."""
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
        return all(layer.policy.subagents.child_humans == "escalate" for layer in self.inherited)
