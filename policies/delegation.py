"""May this run launch that agent, list agents, or ask a person?"""

from dataclasses import dataclass
from typing import Literal

from policies.schema import Policy

Reason = Literal["disabled", "not_allowlisted", "list_agents_disabled", "max_depth"]


@dataclass(frozen=True)
class Denial:
    reason: Reason
    advice: str
    """For the model: what it can do about it."""


@dataclass(frozen=True)
class Standing:
    """The policies that bind a run: its agent's own, and those of the agents above it, root first."""

    own: Policy
    ancestors: tuple[Policy, ...] = ()

    def deny_delegating(self) -> Denial | None:
        """Why the run may launch nothing at all."""
        if self.own.subagents.mode == "disabled":
            return Denial("disabled", "This agent's policy disables sub-agents. Do the work yourself.")
        limit = min(policy.subagents.max_depth for policy in (*self.ancestors, self.own))
        if len(self.ancestors) >= limit:
            return Denial("max_depth", f"Sub-agents may nest to a depth of {limit} at most. Do the work yourself.")
        return None

    def deny_launch(self, agent_id: int | None) -> Denial | None:
        """An agent that doesn't exist is None, so that an allowlist gives nothing away about what does."""
        if denial := self.deny_delegating():
            return denial
        rules = self.own.subagents
        if rules.mode == "allowlist" and agent_id not in rules.allowed_agents:
            return Denial("not_allowlisted", "That agent is not on this agent's allowlist.")
        return None

    def deny_listing(self) -> Denial | None:
        if denial := self.deny_delegating():
            return denial
        if not self.own.subagents.allow_list_agents:
            return Denial("list_agents_disabled", "This agent's policy doesn't let it list agents.")
        return None

    @property
    def may_name_agents(self) -> bool:
        """Whether tool descriptions and errors may show which agents can be launched."""
        return self.own.subagents.allow_list_agents or self.own.subagents.mode == "allowlist"

    @property
    def may_ask_people(self) -> bool:
        return all(policy.subagents.child_humans == "escalate" for policy in self.ancestors)
