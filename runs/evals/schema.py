"""What a request for an eval says, and what an eval reports. The docstrings are published in the OpenAPI document."""

from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from handrail.wire import to_json
from handrail_server.runs.evals.suites.schema import CheckResult, CheckTotals
from handrail_server.tenants.base.end_users import EndUser
from handrail_server.tenants.base.lookup import MAX_ID
from handrail_server.tenants.base.moments import Moment
from handrail_server.tenants.base.money import Usd, cost_usd, to_nanos
from handrail_server.tenants.base.schemas import Name, ResponseSchema, StrictSchema

MAX_RUNS = 10_000

Outcome = Literal["same", "changed", "error"]
EvalStatus = Literal["running", "completed", "cancelled", "capped", "failed"]
Variant = Literal["draft", "control"]

_RunIds = Annotated[list[Annotated[int, Field(ge=1, le=MAX_ID)]], Field(min_length=1, max_length=MAX_RUNS)]
_ArgumentPaths = Annotated[list[Annotated[str, Field(min_length=1, max_length=200)]], Field(max_length=100)]


def _require_time(value: Any, parse: ValidatorFunctionWrapHandler) -> Any:
    try:
        return parse(value)
    except ValidationError:
        raise ValueError('must be a date or a time in ISO 8601. For the last week, use {"days": 7}') from None


def _object_as_pairs(metadata: Any) -> Any:
    if not isinstance(metadata, dict):
        return metadata
    return [f"{key}={value if isinstance(value, str) else to_json(value)}" for key, value in metadata.items()]


_Time = Annotated[Moment, Field(strict=False), WrapValidator(_require_time)]


class EvalRuns(StrictSchema):
    """The runs to replay: `ids`, a `suite`, or the agent's newest root runs that pass all the other keys."""

    ids: _RunIds | None = None
    suite: Annotated[Name | None, Field(description="A suite's name. Its checks are judged too.")] = None
    days: Annotated[int, Field(ge=1, le=36_500, description="Runs that started in the last so many days.")] | None = (
        None
    )
    since: _Time | None = None
    until: _Time | None = None
    status: str | None = None
    state: str | None = None
    version: Annotated[int, Field(ge=1, lt=2**31, description="Runs of this version of the agent.")] | None = None
    user: EndUser | None = None
    q: Annotated[str | None, Field(description="Words that the run must all have.")] = None
    metadata: Annotated[
        list[str],
        BeforeValidator(_object_as_pairs, json_schema_input_type=list[str] | dict[str, Any]),
        Field(description="An object, or a list of `KEY=VALUE`. A nested key has dots."),
    ] = []
    feedback: Literal["up", "down"] | None = None
    corrected: Annotated[bool, Field(description="Only runs in which a person denied or edited a call.")] = False
    limit: Annotated[int, Field(ge=1, le=MAX_RUNS)] = 1000

    @model_validator(mode="after")
    def _require_one_source(self) -> "EvalRuns":
        given = self.model_dump(exclude_defaults=True)
        for source in ("ids", "suite"):
            if source in given and (others := sorted(given.keys() - {source})):
                raise ValueError(f"{source} can't be combined with {', '.join(others)}")
        if self.days and self.since:
            raise ValueError("give days or since, and not both")
        return self


def _list_as_ids(runs: Any) -> Any:
    if not isinstance(runs, list | dict | EvalRuns):
        raise ValueError('must be a list of run ids, or a filter such as {"days": 7}')
    return {"ids": runs} if isinstance(runs, list) else runs


def _name_or_id(agent: Any) -> Any:
    if type(agent) not in (str, int):
        raise ValueError("must be an agent's name or id")
    return agent


def _as_argument_paths(ignore: Any) -> list[str]:
    """Takes one path, a list of them, or a list for each tool. The tool `*` is any tool."""
    paths = [ignore] if isinstance(ignore, str) else ignore
    if isinstance(ignore, dict) and all(map(_is_texts, ignore.values())):
        paths = [f"{tool}.{path}" for tool, of_tool in ignore.items() for path in of_tool]
    if not _is_texts(paths):
        raise ValueError('must list arguments, such as ["note", "refund.reason"] or {"refund": ["reason"]}')
    return [path.removeprefix("*.") for path in paths]


def _is_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _require_model_name(judge: Any) -> Any:
    if not isinstance(judge, str | None):
        raise ValueError("must be the name of a model")
    return judge


class EvalRequest(StrictSchema):
    agent: Annotated[str | int, BeforeValidator(_name_or_id), Field(description="The agent's name or id.")]
    changes: Annotated[dict[str, Any], Field(description="The draft, as the keys of a `PUT` of the agent.")] = {}
    runs: Annotated[EvalRuns, BeforeValidator(_list_as_ids, json_schema_input_type=_RunIds | EvalRuns)]
    ignore: Annotated[
        _ArgumentPaths,
        BeforeValidator(_as_argument_paths, json_schema_input_type=_ArgumentPaths | dict[str, list[str]] | str),
        Field(description="Arguments to leave out of comparisons: `PATH`, or `TOOL.PATH`."),
    ] = []
    control: Annotated[bool, Field(description="Also replay the current version, to show how models vary.")] = False
    judge: Annotated[
        Name | None,
        BeforeValidator(_require_model_name),
        Field(description="A model that says whether other wording is a change."),
    ] = None
    max_cost_usd: Annotated[
        Usd | None, Field(description="The eval's cap. The default is three times the estimate, and at least $5.")
    ] = None


class EvalEstimate(ResponseSchema):
    """It assumes that the draft uses as many tokens as the recording did, and that no prompt is cached."""

    runs: int
    unusable_runs: Annotated[int, Field(description="The listed runs that can't be replayed. Each becomes an `error`.")]
    more_runs_match: Annotated[bool, Field(description="The filter's `limit` has left older runs out.")]
    model_calls: int
    input_tokens: int
    output_tokens: int
    cost_usd: Annotated[str | None, Field(description="Null if a model is unpriced.")]
    max_cost_usd: Annotated[str | None, Field(description="The cap that applies. Null if all models are unpriced.")]
    max_total_tokens: Annotated[int | None, Field(description="The cap that applies if a model is unpriced.")] = None
    warnings: Annotated[list[str], Field(description="What looks like a mistake in the draft or in `ignore`.")] = []


class EvalFigures(ResponseSchema):
    """The model calls that gave the compared replies. Failed attempts are not counted."""

    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: Annotated[str | None, Field(description="Null if no call had a price.")] = "0"
    unpriced_calls: int = 0
    model_ms: Annotated[int, Field(description="The time of those calls, added up.")] = 0

    @property
    def cost(self) -> int:
        """In nanodollars."""
        return to_nanos(Decimal(self.cost_usd or 0))

    def plus(self, other: "EvalFigures") -> "EvalFigures":
        calls, unpriced = self.model_calls + other.model_calls, self.unpriced_calls + other.unpriced_calls
        return EvalFigures(
            model_calls=calls,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cost_usd=cost_usd(self.cost + other.cost, calls, unpriced),
            unpriced_calls=unpriced,
            model_ms=self.model_ms + other.model_ms,
        )


class SideEffectChange(ResponseSchema):
    """How the draft's calls of one tool with side effects differ from the recorded ones, over whole runs."""

    tool: str
    gained: int = 0
    lost: int = 0
    altered: Annotated[int, Field(description="Calls that the draft makes with other arguments.")] = 0


class JudgeVerdict(ResponseSchema):
    """A model's opinion."""

    model: str
    changed: bool
    reason: str


class StepDifference(ResponseSchema):
    step: int
    kind: Annotated[
        Literal["calls", "arguments", "invalid_output", "wording"],
        Field(description="Other tools, other arguments, an answer that breaks `output_schema`, or a judge's verdict."),
    ]
    verdict: JudgeVerdict | None = None


class CorrectionResult(ResponseSchema):
    """What the draft does where a person denied or edited a recorded call."""

    step: int
    tool: str
    correction: Literal["denied", "edited"]
    result: Annotated[
        Literal["repeated", "matches_edit", "avoided", "different"],
        Field(description="`avoided`: it doesn't make the call. `different`: it calls the tool in yet another way."),
    ]


class StoppedCall(ResponseSchema):
    """A call about which policy is now stricter than it was in the recording."""

    step: int
    tool: str
    made_by: Literal["draft", "recording", "both"]
    position: Annotated[int, Field(description="Its index among the draft's calls, or else among the recorded ones.")]
    verdict: Literal["ask", "deny"]
    rule: str


class CaseReport(ResponseSchema):
    steps: int
    differences: list[StepDifference] = []
    control_differences: list[StepDifference] = []
    side_effects: list[SideEffectChange] = []
    corrections: list[CorrectionResult] = []
    stopped_calls: list[StoppedCall] = []
    checks: list[CheckResult] = []
    recorded: EvalFigures = EvalFigures()
    draft: EvalFigures = EvalFigures()
    control: EvalFigures | None = None


class ControlTotals(ResponseSchema):
    same: int = 0
    changed: int = 0
    error: int = 0
    changed_only_by_draft: Annotated[int, Field(description="Changed by the draft, and not by the control.")] = 0
    figures: EvalFigures = EvalFigures()


class CorrectionTotals(ResponseSchema):
    repeated: int = 0
    matches_edit: int = 0
    avoided: int = 0
    different: int = 0


class StoppedTotals(ResponseSchema):
    ask: int = 0
    deny: int = 0


class EvalTotals(ResponseSchema):
    """The sums over the cases that are done."""

    cases: int
    done: int = 0
    same: int = 0
    changed: int = 0
    error: int = 0
    changed_by_judge: Annotated[int, Field(description="Of the changed cases, those that only the judge calls so.")] = 0
    side_effects: list[SideEffectChange] = []
    corrections: CorrectionTotals = CorrectionTotals()
    stopped_calls: StoppedTotals = StoppedTotals()
    recorded: EvalFigures = EvalFigures()
    draft: EvalFigures = EvalFigures()
    control: ControlTotals | None = None
    checks: Annotated[CheckTotals | None, Field(description="Null unless the runs are a suite's.")] = None

    def add(self, outcome: Outcome, control_outcome: Outcome | None, report: CaseReport | None) -> None:
        self.done += 1
        _increment(self, outcome)
        if self.control and control_outcome:
            _increment(self.control, control_outcome)
            self.control.changed_only_by_draft += (outcome, control_outcome) == ("changed", "same")
        if report is None:
            return
        if self.checks:
            self.checks.add(report.checks)
        self.changed_by_judge += bool(report.differences) and all(each.verdict for each in report.differences)
        self.recorded, self.draft = self.recorded.plus(report.recorded), self.draft.plus(report.draft)
        if self.control and report.control:
            self.control.figures = self.control.figures.plus(report.control)
        for correction in report.corrections:
            _increment(self.corrections, correction.result)
        for call in report.stopped_calls:
            _increment(self.stopped_calls, call.verdict)
        by_tool = {each.tool: each for each in self.side_effects}
        for change in report.side_effects:
            total = by_tool.setdefault(change.tool, SideEffectChange(tool=change.tool))
            for kind in ("gained", "lost", "altered"):
                _increment(total, kind, getattr(change, kind))
        self.side_effects = [by_tool[tool] for tool in sorted(by_tool)]


def _increment(totals: ResponseSchema, name: str, more: int = 1) -> None:
    setattr(totals, name, getattr(totals, name) + more)
