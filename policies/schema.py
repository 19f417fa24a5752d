"""A policy as it is stored. People write an allowlist with names; it holds ids, so a rename moves no permission."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from handrail.wire import Tool
from handrail_server.policies.conditions import Condition
from handrail_server.policies.tool_patterns import ToolPattern, matches_tool
from handrail_server.tenants.base.money import Usd, to_nanos
from handrail_server.tenants.base.schemas import Name, StrictSchema

Ref = TypeVar("Ref")
Verdict = Literal["allow", "ask", "deny"]
WhenLost = Literal["retry", "ask", "fail"]
Seconds = Annotated[int, Field(ge=1, le=10 * 365 * 86_400)]

APPROVER_ROLES = ("admin", "operator", "owner")


class SubagentRules(StrictSchema, Generic[Ref]):
    mode: Literal["open", "allowlist", "disabled"] = "open"
    allowed_agents: list[Ref] = []
    allow_list_agents: bool = True
    max_depth: Annotated[int, Field(ge=0, le=20)] = 3
    child_humans: Literal["escalate", "never"] = "escalate"


def _approver(text: str) -> str:
    text = text.strip().lower()
    if text not in APPROVER_ROLES and not re.fullmatch(r"[^@\s:]{1,100}@[^@\s]{1,150}", text):
        raise ValueError("must be 'admin', 'operator', 'owner' or a member's e-mail address")
    return text


class Rule(StrictSchema):
    model_config = ConfigDict(serialize_by_alias=True)

    tool: ToolPattern
    except_: Annotated[list[ToolPattern], Field(alias="except")] = []
    verdict: Verdict
    when: Annotated[list[Condition], Field(max_length=50)] = []
    after_calls: Annotated[int, Field(ge=1)] | None = None
    """The rule matches only once the conversation has made so many calls of the tools that it names."""
    approvers: list[Annotated[str, AfterValidator(_approver)]] = []
    expires_after: Seconds | None = None
    """An approval that nobody decides in so many seconds is denied."""
    valid_for: Seconds | None = None
    """An approved call that can't go out in so many seconds is asked again."""
    when_lost: WhenLost | None = None

    @model_validator(mode="after")
    def _takes_effect(self) -> "Rule":
        for key in ("approvers", "expires_after", "valid_for"):
            if getattr(self, key) and self.verdict != "ask":
                raise ValueError(f"{key} has no effect unless the verdict is 'ask'")
        if self.when_lost and self.verdict == "deny":
            raise ValueError("when_lost has no effect on calls that are denied")
        return self

    def names(self, tool: Tool) -> bool:
        return matches_tool(self.tool, tool) and not any(matches_tool(pattern, tool) for pattern in self.except_)


class UsageLimits(StrictSchema):
    """They cover a run and everything below it."""

    max_requests: Annotated[int, Field(ge=0, le=10**12)] | None = None
    max_tool_calls: Annotated[int, Field(ge=0, le=10**12)] | None = None
    max_tokens: Annotated[int, Field(ge=0, le=10**15)] | None = None
    """Input and output together."""
    max_cost_usd: Usd | None = None
    on_limit: Literal["fail", "ask"] = "fail"

    def amounts(self) -> dict[str, int]:
        """The limits that are set, by name. Money is in nanodollars."""
        limits = {
            "max_requests": self.max_requests,
            "max_tool_calls": self.max_tool_calls,
            "max_tokens": self.max_tokens,
            "max_cost_usd": None if self.max_cost_usd is None else to_nanos(self.max_cost_usd),
        }
        return {name: limit for name, limit in limits.items() if limit is not None}


class _ToolRules(StrictSchema):
    rules: Annotated[list[Rule], Field(max_length=500)] = []
    otherwise: Verdict = "allow"
    """The verdict when no rule matches."""
    limits: UsageLimits = UsageLimits()

    @cached_property
    def name_count(self) -> int:
        """How many tool patterns each call is compared with."""
        return sum(1 + len(rule.except_) for rule in self.rules)

    @property
    def asks(self) -> bool:
        return self.otherwise == "ask" or any(rule.verdict == "ask" for rule in self.rules)


class Policy(_ToolRules):
    subagents: SubagentRules[int] = SubagentRules[int]()


class WrittenPolicy(_ToolRules):
    """What agents may do, changed by admins only and in force at once."""

    subagents: SubagentRules[Name] = SubagentRules[Name]()


OPEN_POLICY = Policy(subagents=SubagentRules[int](max_depth=20))
"""Forbids nothing, and so leaves each agent's own policy to decide."""

NEW_TENANT_POLICY = Policy(subagents=OPEN_POLICY.subagents, limits=UsageLimits(max_requests=250, on_limit="ask"))
"""A tenant's policy begins as this, so that agents which keep launching each other stop and wait for an admin."""


@dataclass(frozen=True)
class Layer:
    """One of the policies that bind a run. The strictest layer decides."""

    name: str
    """Whose it is: `installation`, `tenant`, `agent:NAME`, or `worker:NAME` for what a worker sent with the agent."""
    policy: Policy
    by_admin: bool = True
    """Only an admin's policy can make Handrail less careful than it is by itself."""
