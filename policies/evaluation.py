"""May this run make that call? The ruling keeps each layer's reasons, so that it can be explained."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from handrail.wire import Tool
from handrail_server.policies.schema import Layer, Rule, Verdict, WhenLost
from handrail_server.policies.stack import PolicyStack

STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}

CallsMade = Sequence[tuple[Tool, int]]
"""How often each tool was called before, for rules with `after_calls`."""


@dataclass(frozen=True)
class VerdictReason:
    """One reason for a verdict: a rule that matched, a layer's `otherwise`, or the tool's own demand."""

    layer: str
    verdict: Verdict
    rule: Rule | None = None
    number: int | None = None
    """The rule's place in its policy, from 1."""
    may_loosen: bool = False

    def __str__(self) -> str:
        if self.layer == "tool":
            return "the tool's own demand"
        if self.layer == "restore":
            return "the restore of a backup, after which this run may have made the call already"
        if self.layer == "default":
            return "the default for memory_write, which only a rule can lift"
        return f"{f'rule {self.number}' if self.rule else 'the `otherwise`'} of the policy of {self.layer}"


TOOL_REQUIRES_APPROVAL = VerdictReason("tool", "ask")
RESTORE_REQUIRES_APPROVAL = VerdictReason("restore", "ask")
_MEMORY_DEFAULT = VerdictReason("default", "ask")


@dataclass(frozen=True)
class PolicyDecision:
    reasons: tuple[VerdictReason, ...]
    """Strictest first. The first decides."""

    @property
    def verdict(self) -> Verdict:
        return self.reasons[0].verdict

    @property
    def approvers(self) -> list[list[str]]:
        """An approver must be on each of these lists."""
        return [rule.approvers for rule in self._rules if rule.approvers]

    @property
    def expires_after(self) -> int | None:
        return min((rule.expires_after for rule in self._rules if rule.expires_after), default=None)

    @property
    def valid_for(self) -> int | None:
        return min((rule.valid_for for rule in self._rules if rule.valid_for), default=None)

    @property
    def when_lost(self) -> WhenLost | None:
        wishes = {(ground.rule.when_lost, ground.may_loosen) for ground in self.reasons if ground.rule}
        if careful := {wish for wish, _ in wishes} & {"fail", "ask"}:
            return "fail" if "fail" in careful else "ask"
        return "retry" if ("retry", True) in wishes else None

    @property
    def _rules(self) -> list[Rule]:
        return [ground.rule for ground in self.reasons if ground.rule]


def is_approver(lists: Iterable[Sequence[str]], name: str, role: str) -> bool:
    """An admin can do what an operator can. A rule that names only members admits no role.

    `owner` is an owner's key, whose name no member and no tenant's key can have.
    """
    titles = {name, role, "operator"} if role == "admin" else {name, role}
    titles |= {"owner"} if name.startswith("owner:") else set()
    return all(not titles.isdisjoint(approvers) for approvers in lists)


def evaluate(
    policy_stack: PolicyStack,
    tool: Tool,
    arguments: dict[str, Any],
    made: CallsMade | Callable[[Layer], CallsMade] = (),
) -> PolicyDecision:
    """`made` may differ by layer, since each policy counts the calls that it binds. It is called only where needed."""
    matching: set[int] = set()
    for layer, _ in _layers(policy_stack):
        rules = [rule for rule in layer.policy.rules if rule.names(tool)]
        counts = made if not callable(made) else made(layer) if any(rule.after_calls for rule in rules) else ()
        matching.update(id(rule) for rule in rules if rule_matches(rule, tool, arguments, counts))
    return evaluate_matching(policy_stack, tool, lambda rule: id(rule) in matching)


def evaluate_matching(policy_stack: PolicyStack, tool: Tool, is_match: Callable[[Rule], bool]) -> PolicyDecision:
    reasons = [TOOL_REQUIRES_APPROVAL] if tool.requires_approval else []
    is_tenants = tool.name not in policy_stack.shared_tools
    for layer, is_own in _layers(policy_stack):
        matched = [
            VerdictReason(layer.name, rule.verdict, rule, number, may_loosen=is_own and layer.by_admin and is_tenants)
            for number, rule in enumerate(layer.policy.rules, 1)
            if is_match(rule)
        ]
        reasons += matched or [VerdictReason(layer.name, _otherwise(layer, tool))]
    if tool.name == "memory_write" and not any(ground.may_loosen for ground in reasons):
        reasons.append(_MEMORY_DEFAULT)
    return PolicyDecision(tuple(sorted(reasons, key=lambda ground: (-STRICTNESS[ground.verdict], ground.rule is None))))


def is_unconditional(policy_stack: PolicyStack, tool: Tool) -> bool:
    """Whether every call of the tool gets the same ruling."""
    rules = (rule for layer, _ in _layers(policy_stack) for rule in layer.policy.rules)
    return not any((rule.when or rule.after_calls) and rule.names(tool) for rule in rules)


def has_conditions(policy_stack: PolicyStack, tool: Tool) -> bool:
    """Whether a rule reads the arguments of the tool's calls."""
    return any(rule.when and rule.names(tool) for layer, _ in _layers(policy_stack) for rule in layer.policy.rules)


def always_denies(policy_stack: PolicyStack, tool: Tool) -> bool:
    for layer, _ in _layers(policy_stack):
        rules = [rule for rule in layer.policy.rules if rule.names(tool)]
        if any(rule.verdict == "deny" and not rule.when and not rule.after_calls for rule in rules):
            return True
        if _otherwise(layer, tool) == "deny" and all(rule.verdict == "deny" for rule in rules):
            return True
    return False


def _otherwise(layer: Layer, tool: Tool) -> Verdict:
    """A child can always hand in its result, unless a rule says that it can't."""
    return "allow" if tool.name == "finish" else layer.policy.otherwise


def _layers(policy_stack: PolicyStack) -> Iterable[tuple[Layer, bool]]:
    """Each once, though the tenant's binds every ancestor too, and an agent may have launched itself."""
    inherited = {id(layer.policy): (layer, False) for layer in policy_stack.inherited}
    return (inherited | {id(layer.policy): (layer, True) for layer in policy_stack.own}).values()


def rule_matches(rule: Rule, tool: Tool, arguments: dict[str, Any], made: CallsMade = ()) -> bool:
    if not rule.names(tool):
        return False
    if rule.after_calls and sum(count for other, count in made if rule.names(other)) < rule.after_calls:
        return False
    # What can't be told counts against the call: leaving an argument out must not get around a rule.
    in_doubt = rule.verdict != "allow"
    return all(in_doubt if (holds := condition.holds(arguments)) is None else holds for condition in rule.when)
