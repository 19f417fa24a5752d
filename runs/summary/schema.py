"""The fields of a run's summary, as REST returns it."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Outcome = Literal["ok", "error", "pending"]
SignalKind = Literal[
    "loop",
    "max_steps",
    "tool_failing",
    "unknown_tool",
    "no_tool_use",
    "parked_unanswered",
    "retry_storm",
    "unreturned_call",
]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class SummaryAgent(_Part):
    id: int
    name: str
    model: str
    max_steps: int


class Counters(_Part):
    steps: int
    llm_calls: Annotated[int, Field(description="Model calls that were answered or retried, including compactions.")]
    tool_calls: int
    tool_errors: int
    duplicates_skipped: int
    subagents: int
    retries: int
    input_tokens: int
    output_tokens: int
    duration_ms: Annotated[int, Field(description="Up to now, for a run that has not ended.")]


class ToolUse(_Part):
    calls: int
    errors: int
    pending: int


class TimelineEntry(_Part):
    step: int
    class_: Annotated[Outcome | Literal["elided"], Field(alias="class")]
    count: Annotated[int, Field(description="How many calls the entry covers.")]
    seq: Annotated[tuple[int, int], Field(description="The entry's first and last event.")]
    call: str | None
    result: Annotated[str | None, Field(description="The result of the entry's last call.")]


class Signal(_Part):
    kind: SignalKind
    severity: Literal["info", "warning", "error"]
    detail: str
    seq: Annotated[int, Field(description="The event to look at first.")]


class Drill(_Part):
    """The sequence numbers of the events to read for more detail."""

    first_failure: Annotated[int | None, Field(description="The first event that was an error.")]
    terminal: Annotated[int | None, Field(description="The event that ended the run.")]


class ChildrenRollUp(_Part):
    """Totals for all of a run's descendants."""

    runs: int
    states: dict[str, int]
    failed_run_ids: Annotated[list[int], Field(description="At most the first five.")]
    input_tokens: int
    output_tokens: int
    cost_usd: str | None
    unpriced_calls: int


class Summary(_Part):
    run_id: int
    agent: SummaryAgent
    parent_run_id: int | None
    depth: int
    verdict: Annotated[str, Field(description="The run's `status`.")]
    state: str
    reason: Annotated[str | None, Field(description="The run's error, what blocks it, or what it asks a person.")]
    headline: str
    counters: Counters
    cost_usd: Annotated[
        str | None, Field(description="The cost of the run's own model calls. Null if all are unpriced.")
    ]
    unpriced_calls: int
    children: ChildrenRollUp
    tools_used: Annotated[dict[str, ToolUse], Field(description="The most used tools. `(others)` sums up the rest.")]
    timeline: list[TimelineEntry]
    signals: list[Signal]
    drill: Drill
