"""What policy costs to evaluate. It runs on the writer, which all tenants share, so it is bounded twice.

A policy that is too large is refused when it is saved. The calls of a turn share a budget, since the cost of a pattern
also depends on the length of the argument. Costs are counted in steps of about a nanosecond, and no clock is read.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from handrail.wire import Tool
from handrail_server.policies.conditions import MAX_NUMBER_CHARS, Condition
from handrail_server.policies.regex import CACHED_TEXTS, replacement_steps
from handrail_server.policies.schema import Rule
from handrail_server.policies.stack import PolicyStack
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.limits import Limits

_MAX_PATTERN_CHARS = 20_000
_NAME_STEPS = 500
_PARSE_STEPS = 3000
_CONDITION_STEPS = 3000


def require_within_cost_limits(rules: Sequence[Rule], limits: Limits, at: str = "") -> None:
    """For rules that are being saved. Stored ones are never checked again, so they always open."""
    if (count := sum(map(size_of, rules)) - len(rules)) > limits.conditions_per_policy:
        advice = "One `in` can hold many values, and one `matches` many alternatives."
        said = f"have {count:,} conditions and exceptions, and {limits.describe('conditions_per_policy')}"
        raise Invalid.field(f"{at}rules", f"{said}. {advice}")
    states = 0
    for number, rule in enumerate(rules):
        for place, condition in ((place, each) for place, each in enumerate(rule.when) if each.op == "matches"):
            field = f"{at}rules.{number}.when.{place}"
            if len(condition.value) > _MAX_PATTERN_CHARS:
                raise Invalid.field(field, f"a pattern has at most {_MAX_PATTERN_CHARS:,} characters. Use `in`.")
            if (states := states + condition.regex.states) > limits.pattern_states:
                said = f"the patterns up to here have {states:,} states, and {limits.describe('pattern_states')}"
                raise Invalid.field(field, f"{said}. Write `+` in place of a large count such as `{{1,500}}`.")
            try:
                condition.regex.check()
            except ValueError as error:
                raise Invalid.field(field, str(error)) from None


def size_of(rule: Rule) -> int:
    return 1 + len(rule.when) + len(rule.except_)


class EvaluationBudget:
    """The work that checking one turn's calls may take."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._left = limits, limits.policy_steps
        self._conditions: dict[str, list[Condition]] = {}
        self._counting: dict[str, int] = {}
        self._parsed: set[str] = set()
        self._compiled: set[str] = set()

    def spend(
        self,
        policy_stack: PolicyStack,
        tool: Tool,
        arguments: dict[str, Any],
        tools_called: Callable[[], int] = lambda: 0,
    ) -> str | None:
        """Why the call can't be checked, and so must not run. None if the budget covers it.

        `tools_called` gives the number of different tools whose calls a rule with `after_calls` has to go through.
        """
        for steps in self._steps(policy_stack, tool, arguments, tools_called):
            self._left -= steps
            if self._left < 0:
                limit = self._limits.describe("policy_steps")
                return (
                    f"checking it against policy takes too long ({limit}). Make fewer calls at once, or shorter ones."
                )
        return None

    def _steps(
        self, policy_stack: PolicyStack, tool: Tool, arguments: dict[str, Any], tools_called: Callable[[], int]
    ) -> Iterator[int]:
        """In small parts, so that the counting itself stops with the budget."""
        policies = {id(layer.policy): layer.policy for layer in (*policy_stack.own, *policy_stack.inherited)}.values()
        yield from (_NAME_STEPS * policy.name_count for policy in policies)
        if tool.name not in self._conditions:
            rules = [rule for policy in policies for rule in policy.rules if rule.names(tool)]
            self._counting[tool.name] = sum(1 + len(rule.except_) for rule in rules if rule.after_calls)
            self._conditions[tool.name] = [condition for rule in rules for condition in rule.when]
        if patterns := self._counting[tool.name]:
            yield _NAME_STEPS * patterns * tools_called()
        replaced: set[object] = set()
        for condition in self._conditions[tool.name]:
            yield _CONDITION_STEPS * (1 + condition.nested_values) + 100 * len(condition.arg)
            if not isinstance(text := condition.find(arguments), str):
                continue
            if condition.op == "matches":
                yield from self._search_steps(condition, text, replaced)
            else:
                yield min(len(text), MAX_NUMBER_CHARS) * 10  # It may be read as a number.

    def _search_steps(self, condition: Condition, text: str, replaced: set[object]) -> Iterator[int]:
        """A pattern's first use in a turn is charged in full, whether or not the node has it in a cache."""
        if condition.value not in self._parsed:
            yield _PARSE_STEPS * len(condition.value)
            self._parsed.add(condition.value)
        regex = condition.regex
        yield 2 * regex.scan_steps(text)
        if not regex.may_match(text):
            return
        if condition.value not in self._compiled:
            yield regex.compile_steps
            self._compiled.add(condition.value)
        yield regex.search_steps(text)
        copy = (condition.arg, regex.reach, regex.alphabet)
        if regex.alphabet and (copy not in replaced or len(replaced) > CACHED_TEXTS):
            replaced.add(copy)
            yield replacement_steps(text[: regex.reach])
