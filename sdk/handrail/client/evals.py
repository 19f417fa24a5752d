"""Trying a draft of an agent on past runs: what is returned, and the plans that both clients run."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, TypedDict

from msgspec import Struct

from handrail.client.errors import WaitTimeout
from handrail.client.exchange import Plan, Sleep
from handrail.client.routes import Routes, Usd, as_parameters

EvalRuns = Iterable[int] | Mapping[str, Any]

_MAX_POLL_SECONDS = 2.0


class EvalOptions(TypedDict, total=False):
    """The optional settings of an eval."""

    changes: Mapping[str, Any]
    """The draft, as the keys of the agent to change."""
    ignore: Sequence[str]
    """Arguments to leave out of comparisons, each as `PATH` or `TOOL.PATH`."""
    control: bool
    """Also replay the current version, to show how much the model varies by itself."""
    judge: str
    """A model that says whether other wording is a change."""
    max_cost_usd: Usd


class EvalEstimate(Struct, frozen=True, kw_only=True):
    """What an eval would take, if the draft used as many tokens as the recording did."""

    runs: int
    unusable_runs: int
    more_runs_match: bool
    model_calls: int
    input_tokens: int
    output_tokens: int
    cost_usd: Decimal | None
    max_cost_usd: Decimal | None
    max_total_tokens: int | None = None
    """The cap that applies if a model is unpriced."""
    warnings: list[str] = []
    """What looks like a mistake in the draft or in `ignore`."""


class EvalTotals(Struct, frozen=True, kw_only=True):
    """The sums over the cases that are done. docs/reference/evals.md explains the dicts."""

    cases: int
    done: int
    same: int
    changed: int
    error: int
    changed_by_judge: int
    side_effects: list[dict[str, Any]]
    corrections: dict[str, int]
    stopped_calls: dict[str, int]
    recorded: dict[str, Any]
    draft: dict[str, Any]
    control: dict[str, Any] | None
    checks: dict[str, int] | None
    """For a suite, how many checks are `passed`, `failed` and `unjudged`."""


class Eval(Struct, frozen=True, kw_only=True):
    """A draft's replay of past runs, as it was when the client read it."""

    id: int
    agent_id: int
    agent: str
    agent_version: int
    suite: str | None
    passed: bool | None
    """For a suite, whether every check has passed. None while the eval is running."""
    changes: dict[str, Any]
    model: str
    control: bool
    judge: str | None
    ignore: list[str]
    status: str
    """`running`, and then `completed`, `cancelled`, `capped` or `failed`."""
    error: str | None
    blocked_on: str | None
    totals: EvalTotals
    estimate: EvalEstimate
    cost_usd: Decimal | None
    max_cost_usd: Decimal | None
    started_by: str
    inserted_at: datetime
    ended_at: datetime | None


class CheckResult(Struct, frozen=True, kw_only=True):
    """What became of one check of a suite."""

    kind: str
    description: str
    result: str
    """`passed`, `failed` or `unjudged`."""
    detail: str
    step: int | None
    judge: str | None
    """If the result is a model's opinion, that model."""


class EvalCase(Struct, frozen=True, kw_only=True):
    """One past run in an eval."""

    run_id: int
    outcome: str | None
    """`same`, `changed` or `error`. None until the case is done."""
    control_outcome: str | None
    error: str | None
    first_difference: int | None
    report: dict[str, Any] | None
    checks: list[CheckResult]
    steps: list[dict[str, Any]] | None = None
    """Each recorded step beside the draft's reply. Only `get_eval_case` fills it."""


def estimate(routes: Routes, agent: str | int, runs: EvalRuns, options: EvalOptions) -> Plan[EvalEstimate]:
    return routes.create("/evals/estimate", EvalEstimate, None, agent=agent, runs=_written(runs), **options)


def start(
    routes: Routes, agent: str | int, runs: EvalRuns, idempotency_key: str | None, options: EvalOptions
) -> Plan[Eval]:
    return routes.create("/evals", Eval, idempotency_key, agent=agent, runs=_written(runs), **options)


def wait(routes: Routes, eval_id: int, timeout: float | None) -> Plan[Eval]:
    deadline, interval = time.monotonic() + (math.inf if timeout is None else timeout), 0.05
    while (found := (yield from routes.read(f"/evals/{eval_id}", Eval))).status == "running":
        if (left := deadline - time.monotonic()) <= 0:
            progress = f"{found.totals.done} of {found.totals.cases} cases are done"
            raise WaitTimeout(f"Eval {eval_id} is still running after {timeout:g} s: {found.blocked_on or progress}")
        interval = min(interval * 1.5, _MAX_POLL_SECONDS)
        yield Sleep(min(interval, left))
    return found


def newest(routes: Routes, agent: str | int | None, limit: int | None) -> Plan[list[Eval]]:
    agent_id = yield from routes.agent_id(agent)
    return (yield from routes.search("/evals", Eval, limit, agent_id=agent_id))


def cases(routes: Routes, eval_id: int, outcome: str | None) -> Plan[list[EvalCase]]:
    return (yield from routes.search(f"/evals/{eval_id}/cases", EvalCase, None, outcome=outcome))


def _written(runs: EvalRuns) -> list[int] | dict[str, Any]:
    if isinstance(runs, str | int):
        raise TypeError('runs takes a list of ids, even of one run, or a filter such as {"days": 7}')
    return as_parameters(dict(runs)) if isinstance(runs, Mapping) else list(runs)
