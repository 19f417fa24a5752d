"""Evaluates the policies of a run for one tool call: allow it, ask for approval, or deny it.

In each layer, all matching rules count, or the layer's `otherwise` if none matches. The strictest verdict of all layers
wins. The decision keeps every reason, so that it can be explained.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from handrail.wire import Tool
from handrail_server.policies import sources as text_sources
from handrail_server.policies.schema import Layer, Rule, Verdict, WhenLost, describe_policy
from handrail_server.policies.sources import NamedSource, Sources
from handrail_server.policies.stack import PolicyStack
from handrail_server.policies.totals import ZERO, PassedTotal, Share, passed, share_of

STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}

CallsMade = Sequence[tuple[Tool, int]] | None
"""How often each tool was called before, or None if that is unknown. Rules with `after_calls` read this."""
TotalBefore = Callable[[Layer, Rule, Share], Decimal]


@dataclass(frozen=True)
class History:
    """What rules read beyond the call itself. The defaults say that nothing has happened yet.

    Each function is called only for a rule that needs it, so other rules cost no lookup.
    """

    calls_made: Callable[[Layer], CallsMade] = lambda layer: ()
    """For `after_calls`. Each policy counts only the calls that it applies to."""
    total_before: TotalBefore = lambda layer, rule, share: ZERO
    """What the rule's total stands at for the share's `per` values, without this call."""
    user: str | None = None
    """The run's end user, for `@user` in a total's `per`."""
    sources: Callable[[], Sources] = dict
    """For `after`: the sources of the text that has reached the conversation."""


NO_HISTORY = History()


@dataclass(frozen=True)
class VerdictReason:
    """One reason for a verdict: a matching rule, a layer's `otherwise`, or one of Handrail's own precautions."""

    layer: str
    verdict: Verdict
    rule: Rule | None = None
    number: int | None = None
    """The rule's position in its policy, from 1."""
    may_loosen: bool = False
    """Whether this rule may lift a cautious default: it is an admin's rule for this run, about the tenant's tool."""
    total: PassedTotal | None = None
    """For a rule with a total: what it stands at."""
    sources: tuple[NamedSource, ...] = ()
    """For a rule with `after`: the sources that it matched."""

    def __str__(self) -> str:
        if self.layer == "tool":
            return "the tool's own demand"
        if self.layer == "restore":
            return "the restore of a backup, after which this run may have made the call already"
        if self.layer == "output":
            return "the default for typed output, which only a rule that matches its name can change"
        if self.layer == "default":
            return "the default for memory_write, which only a rule can lift"
        source = f"{f'rule {self.number}' if self.rule else 'the `otherwise`'} of {describe_policy(self.layer)}"
        source += f" ({self.total})" if self.total else ""
        return f"{source} ({text_sources.describe(self.sources)})" if self.sources else source


TOOL_REQUIRES_APPROVAL = VerdictReason("tool", "ask")
RESTORE_REQUIRES_APPROVAL = VerdictReason("restore", "ask")
_OUTPUT_DEFAULT = VerdictReason("output", "allow")
_MEMORY_DEFAULT = VerdictReason("default", "ask")


@dataclass(frozen=True)
class PolicyDecision:
    reasons: tuple[VerdictReason, ...]
    """The strictest comes first, and decides."""

    @property
    def verdict(self) -> Verdict:
        return self.reasons[0].verdict

    @property
    def approvers(self) -> list[list[str]]:
        """The approvers of each rule that names any. `policies.quorum` says when they have approved."""
        return [rule.approvers for rule in self._rules if rule.approvers]

    @property
    def sources(self) -> tuple[NamedSource, ...]:
        """The sources that any rule's `after` matched."""
        return tuple(dict.fromkeys(source for reason in self.reasons for source in reason.sources))

    @property
    def expires_after(self) -> int | None:
        return min((rule.expires_after for rule in self._rules if rule.expires_after), default=None)

    @property
    def valid_for(self) -> int | None:
        return min((rule.valid_for for rule in self._rules if rule.valid_for), default=None)

    @property
    def when_lost(self) -> WhenLost | None:
        """The most cautious `when_lost` of the matching rules. None if they leave it to the tool's flags."""
        settings = {(reason.rule.when_lost, reason.may_loosen) for reason in self.reasons if reason.rule}
        if cautious := {setting for setting, _ in settings} & {"fail", "ask"}:
            return "fail" if "fail" in cautious else "ask"
        return "retry" if ("retry", True) in settings else None

    @property
    def _rules(self) -> list[Rule]:
        return [reason.rule for reason in self.reasons if reason.rule]


def evaluate(
    policy_stack: PolicyStack, tool: Tool, arguments: dict[str, Any], history: History = NO_HISTORY
) -> PolicyDecision:
    matching: set[int] = set()
    totals: dict[int, PassedTotal] = {}
    sources: dict[int, tuple[NamedSource, ...]] = {}
    arrived: Sources | None = None
    for layer, _ in policy_stack.layers:
        rules = [rule for rule in layer.policy.rules if rule.covers(tool)]
        counts = history.calls_made(layer) if any(rule.after_calls for rule in rules) else ()
        for rule in rules:
            if not _rule_matches(rule, tool, arguments, counts):
                continue
            if rule.after:
                arrived = history.sources() if arrived is None else arrived
                if not (matched := text_sources.matching(rule.after, arrived)):
                    continue
                sources[id(rule)] = matched
            if rule.total:
                share = share_of(rule.total, arguments, history.user)
                if not (total := passed(rule.total, share, history.total_before(layer, rule, share))):
                    continue
                totals[id(rule)] = total
            matching.add(id(rule))
    decision = evaluate_matching(policy_stack, tool, lambda rule: id(rule) in matching)
    if totals or sources:
        reasons = (
            replace(each, total=totals.get(id(each.rule)), sources=sources.get(id(each.rule), ()))
            for each in decision.reasons
        )
        return PolicyDecision(tuple(reasons))
    return decision


def evaluate_matching(policy_stack: PolicyStack, tool: Tool, is_match: Callable[[Rule], bool]) -> PolicyDecision:
    """Like `evaluate`, but the caller says which rules match."""
    reasons = [TOOL_REQUIRES_APPROVAL] if tool.requires_approval else []
    is_tenants_tool = tool.name not in policy_stack.shared_tools
    for layer, is_own in policy_stack.layers:
        may_loosen = is_own and layer.by_admin and is_tenants_tool
        matched = [
            VerdictReason(layer.name, rule.verdict, rule, number, may_loosen)
            for number, rule in enumerate(layer.policy.rules, 1)
            if is_match(rule)
        ]
        reasons += matched or [VerdictReason(layer.name, _otherwise(layer, tool))]
    if tool.name == "memory_write" and not any(reason.may_loosen for reason in reasons):
        reasons.append(_MEMORY_DEFAULT)
    return PolicyDecision(tuple(sorted(reasons, key=lambda reason: (-STRICTNESS[reason.verdict], reason.rule is None))))


def for_typed_output(decision: PolicyDecision) -> PolicyDecision:
    """A call that only carries a caller's typed output does nothing, so no `otherwise` and no group applies to it."""
    by_name = tuple(reason for reason in decision.reasons if reason.rule and not reason.rule.tool.startswith("@"))
    return PolicyDecision(by_name or (_OUTPUT_DEFAULT,))


def shares_in_totals(
    policy_stack: PolicyStack, tool: Tool, arguments: dict[str, Any], user: str | None
) -> Iterator[tuple[Layer, Rule, Share]]:
    """Each rule whose total counts the call once it is let out, with the call's share in it."""
    for layer, rule in policy_stack.rules_with_totals:
        if rule.total and rule.covers(tool) and conditions_hold(rule, arguments):
            yield layer, rule, share_of(rule.total, arguments, user)


def is_unconditional(policy_stack: PolicyStack, tool: Tool) -> bool:
    """Whether every call of the tool gets the same decision."""
    rules = (rule for layer, _ in policy_stack.layers for rule in layer.policy.rules)
    return not any((rule.when or rule.depends_on_history) and rule.covers(tool) for rule in rules)


def has_conditions(policy_stack: PolicyStack, tool: Tool) -> bool:
    """Whether a rule reads the arguments of the tool's calls."""
    return any(rule.when and rule.covers(tool) for layer, _ in policy_stack.layers for rule in layer.policy.rules)


def always_denies(policy_stack: PolicyStack, tool: Tool) -> bool:
    """Whether every call of the tool is denied, whatever its arguments are."""
    for layer, _ in policy_stack.layers:
        rules = [rule for rule in layer.policy.rules if rule.covers(tool)]
        if any(rule.verdict == "deny" and not rule.when and not rule.depends_on_history for rule in rules):
            return True
        if _otherwise(layer, tool) == "deny" and all(rule.verdict == "deny" for rule in rules):
            return True
    return False


def _otherwise(layer: Layer, tool: Tool) -> Verdict:
    """`otherwise` never applies to `finish`, so a child can deliver its result unless a rule forbids that."""
    return "allow" if tool.name == "finish" else layer.policy.otherwise


def _rule_matches(rule: Rule, tool: Tool, arguments: dict[str, Any], calls_made: CallsMade = ()) -> bool:
    if not rule.covers(tool):
        return False
    if rule.after_calls:
        if calls_made is None:  # As with a condition, a doubt counts against the call.
            return rule.verdict != "allow" and conditions_hold(rule, arguments)
        if sum(count for other, count in calls_made if rule.covers(other)) < rule.after_calls:
            return False
    return conditions_hold(rule, arguments)


def conditions_hold(rule: Rule, arguments: dict[str, Any]) -> bool:
    # An undecidable condition counts against the call, so that leaving out an argument can't get around a rule.
    in_doubt = rule.verdict != "allow"
    return all(in_doubt if (holds := condition.holds(arguments)) is None else holds for condition in rule.when)
