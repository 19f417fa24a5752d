"""The schema of a policy: rules for tool calls, rules for sub-agents, and usage limits.

People write a `WrittenPolicy`, whose allowlist has agents' names. It is stored as a `Policy`, whose allowlist has their
ids, so renaming an agent changes no permission. The classes' docstrings are published in the OpenAPI document and in
`docs/agent-file.schema.json`.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from handrail.sentences import check_template
from handrail.wire import Tool
from handrail_server.policies.conditions import ArgumentPath, Condition
from handrail_server.policies.tool_patterns import SourcePattern, ToolPattern, matches_tool
from handrail_server.tenants.base.money import Usd, nanos_or_none
from handrail_server.tenants.base.schemas import Name, StrictSchema, check_group_name

AgentRef = TypeVar("AgentRef")
Verdict = Literal["allow", "ask", "deny"]
WhenLost = Literal["retry", "ask", "fail"]
Seconds = Annotated[int, Field(ge=1, le=10 * 365 * 86_400)]

APPROVER_ROLES = ("admin", "operator", "owner")
USER = "user"
"""Among a rule's approvers, the run's end user. No role, address or group can have this name."""
GROUP_PREFIX = "group:"
MAX_RULES = 500
TOTAL_DIGITS = 30
"""A total is exact for amounts with this many digits before the point, and as many after it."""


class SubagentRules(StrictSchema, Generic[AgentRef]):
    mode: Literal["open", "allowlist", "disabled"] = "open"
    allowed_agents: list[AgentRef] = []
    allow_list_agents: bool = True
    max_depth: Annotated[int, Field(ge=0, le=20)] = 3
    child_humans: Literal["escalate", "never"] = "escalate"


def _validate_approver(text: str) -> str:
    text = text.strip().lower()
    if text.startswith(GROUP_PREFIX):
        return GROUP_PREFIX + check_group_name(text.removeprefix(GROUP_PREFIX))
    if text not in (*APPROVER_ROLES, USER) and not re.fullmatch(r"[^@\s:]{1,100}@[^@\s]{1,150}", text):
        raise ValueError("must be 'admin', 'operator', 'owner', 'user', 'group:NAME' or a member's e-mail address")
    return text


def _parse_over(given: Any) -> Decimal:
    # A JSON or YAML number arrives as a float. `str` gives back the digits that were written.
    digits = f"[0-9]{{1,{TOTAL_DIGITS - 1}}}"
    text = str(given).strip()
    if isinstance(given, float | Decimal) and abs(Decimal(text).adjusted()) < TOTAL_DIGITS:
        text = f"{Decimal(text):f}"
    if not re.fullmatch(rf"{digits}(\.{digits})?", text):
        form = f"with no comma, and at most {TOTAL_DIGITS - 1} digits on each side of the point"
        raise ValueError(f'must be a number that is not negative, such as 5000 or "99.95", {form}')
    over = Decimal(text.rstrip("0").removesuffix(".") if "." in text else text)
    if isinstance(given, float) and len(text.replace(".", "").strip("0")) > 15:
        raise ValueError("has more digits than a number in JSON or YAML is sure to keep. Put it in quotes")
    return over


TotalAmount = Annotated[
    Decimal,
    PlainValidator(_parse_over),
    PlainSerializer(lambda over: f"{over:f}", return_type=str),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "number", "minimum": 0}]}, mode="validation"),
    WithJsonSchema({"type": "string"}, mode="serialization"),
]
"""An exact amount. It accepts a number or a string, and is serialized as a string."""


class Total(StrictSchema):
    """A running total over all runs that the policy binds."""

    of: ArgumentPath | None = None
    """The argument to add up. Without it, calls are counted."""
    per: Annotated[list[ArgumentPath], Field(max_length=10)] = []
    """Each combination of these arguments has a total of its own. `@user` stands for the run's end user."""
    within: Seconds
    """The length of the window, in seconds."""
    over: TotalAmount
    """The rule matches a call that would take the total above this. It is given back as text, to keep it exact."""

    @field_validator("of")
    @classmethod
    def _of_is_an_argument(cls, path: str | None) -> str | None:
        if path == "@user":
            raise ValueError("must be an argument that holds a number. `@user` belongs in `per`")
        return path

    @field_validator("per")
    @classmethod
    def _per_knows_only_user(cls, paths: list[str]) -> list[str]:
        if unknown := [path for path in paths if path.startswith("@") and path != "@user"]:
            raise ValueError(f"takes arguments and `@user`, and `{unknown[0]}` is neither")
        return paths


class Rule(StrictSchema):
    model_config = ConfigDict(serialize_by_alias=True)

    tool: ToolPattern
    except_: Annotated[list[ToolPattern], Field(alias="except")] = []
    verdict: Verdict
    when: Annotated[list[Condition], Field(max_length=50)] = []
    after_calls: Annotated[int, Field(ge=1)] | None = None
    """The rule matches only after the conversation has made this many calls of the tools that the rule covers."""
    total: Total | None = None
    """The rule matches only if this call, with those that went out in the window, would pass the total."""
    after: Annotated[list[SourcePattern], Field(max_length=50)] = []
    """The rule matches only once text from one of these tools, or from `@hook`, has reached the conversation."""
    describe: Annotated[str, Field(min_length=1, max_length=500), AfterValidator(check_template)] | None = None
    """The sentence that an approver reads. `{name}` inserts an argument."""
    approvals: Annotated[int, Field(ge=1, le=10)] = 1
    """How many different people must approve."""
    exclude_requester: bool = False
    """Whoever started, forked, retried or steered the run, or a run above it, can't approve."""
    approvers: list[Annotated[str, AfterValidator(_validate_approver)]] = []
    """Roles, groups and members' addresses. `user` is the run's end user, who then confirms their own action."""
    expires_after: Seconds | None = None
    """If nobody decides an approval within this many seconds, the call is denied."""
    valid_for: Seconds | None = None
    """If an approved call can't go out within this many seconds, approval is asked for again."""
    when_lost: WhenLost | None = None

    @model_validator(mode="after")
    def _reject_options_without_effect(self) -> "Rule":
        for key in ("approvers", "expires_after", "valid_for", "describe"):
            if getattr(self, key) and self.verdict != "ask":
                raise ValueError(f"{key} has no effect unless the verdict is 'ask'")
        for key, is_set in (("approvals", self.approvals > 1), ("exclude_requester", self.exclude_requester)):
            if is_set and self.verdict != "ask":
                raise ValueError(f"{key} has no effect unless the verdict is 'ask'")
            if is_set and USER in self.approvers:
                raise ValueError(
                    f"{key} is about staff, and can't go with the approver 'user'. Put it in a second rule"
                )
        for key in ("after", "total"):
            if getattr(self, key) and self.verdict == "allow":
                raise ValueError(f"{key} needs the verdict 'ask' or 'deny'")
        if self.when_lost and self.verdict == "deny":
            raise ValueError("when_lost has no effect on calls that are denied")
        return self

    @property
    def depends_on_history(self) -> bool:
        """Whether earlier calls can decide if the rule matches."""
        return bool(self.after_calls or self.total or self.after)

    @property
    def groups(self) -> list[str]:
        """The names of the groups among the approvers."""
        return [each.removeprefix(GROUP_PREFIX) for each in self.approvers if each.startswith(GROUP_PREFIX)]

    @cached_property
    def total_identity(self) -> str:
        """Says what the rule's total counts, and for how long. Editing any other key of the rule resets nothing."""
        assert self.total
        calls = (self.tool, sorted(set(self.except_)), sorted({condition.identity for condition in self.when}))
        counted = (*calls, self.total.of, sorted(set(self.total.per)), self.total.within)
        return hashlib.sha256(json.dumps(counted).encode()).hexdigest()

    def covers(self, tool: Tool) -> bool:
        """Whether the rule is about this tool, whatever the arguments of a call are."""
        return matches_tool(self.tool, tool) and not any(matches_tool(pattern, tool) for pattern in self.except_)


class UsageLimits(StrictSchema):
    """Limits on the usage of a run together with all runs below it."""

    max_requests: Annotated[int, Field(ge=0, le=10**12)] | None = None
    max_tool_calls: Annotated[int, Field(ge=0, le=10**12)] | None = None
    max_tokens: Annotated[int, Field(ge=0, le=10**15)] | None = None
    """Input and output tokens together."""
    max_cost_usd: Usd | None = None
    on_limit: Literal["fail", "ask"] = "fail"

    def amounts(self) -> dict[str, int]:
        """The limits that are set, by name. Money is in nanodollars."""
        limits = {
            "max_requests": self.max_requests,
            "max_tool_calls": self.max_tool_calls,
            "max_tokens": self.max_tokens,
            "max_cost_usd": nanos_or_none(self.max_cost_usd),
        }
        return {name: limit for name, limit in limits.items() if limit is not None}


class UserBudget(StrictSchema):
    """What each end user may spend on model calls, over all their runs that the policy binds."""

    max_usd: Usd | None = None
    within: Seconds = 86_400
    """The length of the window, in seconds."""


class _ToolRules(StrictSchema):
    rules: Annotated[list[Rule], Field(max_length=MAX_RULES)] = []
    otherwise: Verdict = "allow"
    """The verdict when no rule matches."""
    limits: UsageLimits = UsageLimits()
    user_budget: UserBudget = UserBudget()

    @cached_property
    def pattern_count(self) -> int:
        """How many tool patterns each call is compared with."""
        return sum(1 + len(rule.except_) for rule in self.rules)

    @property
    def asks(self) -> bool:
        """Whether the policy can ask for approval of any call."""
        return self.otherwise == "ask" or any(rule.verdict == "ask" for rule in self.rules)


class Policy(_ToolRules):
    subagents: SubagentRules[int] = SubagentRules[int]()


class WrittenPolicy(_ToolRules):
    """What agents may do. Only admins change a policy, and a change takes effect at once."""

    subagents: SubagentRules[Name] = SubagentRules[Name]()


OPEN_POLICY = Policy(subagents=SubagentRules[int](max_depth=20))
"""Forbids nothing, so that each agent's own policy decides."""

NEW_TENANT_POLICY = Policy(subagents=OPEN_POLICY.subagents, limits=UsageLimits(max_requests=250, on_limit="ask"))
"""A new tenant's policy. With its limit, agents that keep launching each other stop and wait for an admin."""


@dataclass(frozen=True)
class Layer:
    """One of the policies that apply to a run. The strictest layer decides."""

    name: str
    """`installation`, `tenant`, `agent:NAME`, or `worker:NAME` for a policy that a worker sent with the agent."""
    policy: Policy
    by_admin: bool = True
    """Whether the tenant's admin wrote it. Only such a policy can loosen one of Handrail's cautious defaults."""


def describe_policy(layer_name: str) -> str:
    """A layer's policy in a sentence, such as `the tenant's policy` or `the policy of agent:support`."""
    return f"the policy of {layer_name}" if ":" in layer_name else f"the {layer_name}'s policy"
