"""Suites and checks as people write them, and the results of checks. The docstrings are published in OpenAPI."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from handrail.wire import to_json
from handrail_server.tenants.base.money import Usd
from handrail_server.tenants.base.schemas import Name, ResponseSchema, StrictSchema
from handrail_server.tenants.base.text import truncate

MAX_CHECKS = 50
"""For each run of a suite."""
MAX_CHECK_CHARS = 20_000
_DESCRIPTION_CHARS = 300

CheckKind = Literal["must_call", "must_not_call", "output_contains", "output_fits", "rubric"]
CheckOutcome = Literal["passed", "failed", "unjudged"]

_KEYS: dict[CheckKind, tuple[str, ...]] = {
    "must_call": ("tool", "arguments", "step"),
    "must_not_call": ("tool", "arguments", "step"),
    "output_contains": ("text",),
    "output_fits": ("json_schema",),
    "rubric": ("text",),
}
"""The keys that each kind of check takes. The first is required."""


class Check(StrictSchema):
    """Something that a draft must do, or must not do, when it is given the steps of one run."""

    kind: CheckKind
    tool: Name | None = None
    arguments: Annotated[
        dict[str, Any] | None, Field(description="Only a call that has these values counts. It may have more.")
    ] = None
    step: Annotated[int, Field(ge=1, lt=2**31, description="Only this step of the run counts.")] | None = None
    text: Annotated[str | None, Field(description="What the output must contain, or the judge's rubric.")] = None
    json_schema: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _require_keys_of_kind(self) -> "Check":
        given, keys = self.as_written(), _KEYS[self.kind]
        if not str(given.get(keys[0]) or "").strip():
            raise ValueError(f"a check of the kind {self.kind} needs `{keys[0]}`")
        if others := sorted(given.keys() - {"kind", *keys}):
            raise ValueError(f"a check of the kind {self.kind} takes no `{others[0]}`")
        if len(to_json(given)) > MAX_CHECK_CHARS:
            raise ValueError(f"a check can have at most {MAX_CHECK_CHARS:,} characters")
        return self

    def as_written(self) -> dict[str, Any]:
        return {key: value for key, value in self.model_dump().items() if value is not None}

    @property
    def description(self) -> str:
        match self.kind:
            case "output_contains":
                return f"The output contains “{_shortened(self.text or '')}”"
            case "output_fits":
                return f"The output fits the schema {_shortened(to_json(self.json_schema))}"
            case "rubric":
                return f"Rubric: {_shortened(self.text or '')}"
        verb = "Must call" if self.kind == "must_call" else "Must not call"
        values = f" with {describe_arguments(self.arguments)}" if self.arguments else ""
        return f"{verb} {self.tool}{values}{f' at step {self.step}' if self.step else ''}"


def describe_arguments(arguments: dict[str, Any]) -> str:
    return _shortened(", ".join(f"{name}: {to_json(value)}" for name, value in arguments.items()))


def _shortened(text: str) -> str:
    return truncate(text, _DESCRIPTION_CHARS)


def read_checks(stored: Iterable[dict[str, Any]] | None) -> list[Check]:
    return [Check.model_validate(each) for each in stored or ()]


class WrittenChecks(StrictSchema):
    checks: Annotated[list[Check], Field(max_length=MAX_CHECKS)]


class WrittenSuite(StrictSchema):
    name: Name
    agent: Annotated[Name | int, Field(description="The agent's name or id. It can't be changed.")]
    judge: Annotated[Name | None, Field(description="The model that judges rubrics, unless an eval names one.")] = None
    max_cost_usd: Annotated[
        Usd | None, Field(description="The cap of each eval that names none. A `ci` key can't go above it.")
    ] = None


class CheckResult(ResponseSchema):
    kind: CheckKind
    description: str
    result: Annotated[CheckOutcome, Field(description="A check that is `unjudged` has not passed.")]
    detail: Annotated[str, Field(description="What the draft did, or why the check could not be judged.")]
    step: int | None = None
    judge: Annotated[str | None, Field(description="If the result is a model's opinion, that model.")] = None


class CheckTotals(ResponseSchema):
    passed: int = 0
    failed: int = 0
    unjudged: Annotated[int, Field(description="With the checks of the cases that are not done.")] = 0

    def add(self, results: Iterable[CheckResult]) -> None:
        for each in results:
            self.passed += each.result == "passed"
            self.failed += each.result == "failed"
            self.unjudged -= each.result != "unjudged"

    @property
    def all_passed(self) -> bool:
        return self.passed > 0 and not self.failed and not self.unjudged
