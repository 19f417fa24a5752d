"""What is special about starting an eval whose runs are a suite's."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from handrail_server.agents.config.snapshot import AgentConfig
from handrail_server.runs.evals.models import Eval, Suite, SuiteRun
from handrail_server.runs.evals.schema import EvalRequest
from handrail_server.runs.evals.suites.queries import suite_named
from handrail_server.runs.evals.suites.schema import CheckTotals
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.base.money import format_dollars, to_nanos, to_usd
from handrail_server.tenants.roles import Actor, Permission

_DEFAULT_CEILING = to_nanos(Decimal(5))


def require_permission(actor: Actor, runs: Any) -> None:
    """`runs` is the request's value before parsing. A `ci` key may start an eval only if that names a suite."""
    is_suite = isinstance(runs, dict) and runs.get("suite") is not None
    actor.require(Permission.RUN_SUITES if is_suite else Permission.ADMINISTER)


@dataclass(frozen=True)
class SuiteToRun:
    row: Suite
    run_ids: list[int]
    rubrics: int
    ceiling: int | None
    """In nanodollars, the highest cap that the actor may have. The draft of a `ci` key is code that nobody reviewed."""

    @classmethod
    def find(cls, actor: Actor, agent: AgentConfig, name: str) -> "SuiteToRun":
        suite = suite_named(actor.tenant, "runs.suite", name)
        if suite.agent_id != agent.id:
            raise Invalid.field("runs.suite", f"the suite '{name}' is for another agent, '{suite.agent.name}'")
        run_ids, rubrics = [], 0
        for run_id, checks in suite.runs.values_list("run_id", "checks").iterator(200):
            run_ids.append(run_id)
            rubrics += sum(check["kind"] == "rubric" for check in checks)
        if not run_ids:
            raise Invalid.field("runs.suite", f"the suite '{name}' has no runs. Add one from a run's page.")
        ceiling = _DEFAULT_CEILING if suite.max_cost is None else suite.max_cost
        return cls(suite, run_ids, rubrics, None if actor.may(Permission.ADMINISTER) else ceiling)

    def fill_in(self, request: EvalRequest) -> EvalRequest:
        """The request with the suite's judge and cap, where it has none of its own."""
        judge, cap = request.judge or (self.row.judge if self.rubrics else None), request.max_cost_usd
        if self.rubrics and not judge:
            raise Invalid.field("judge", f"the suite '{self.row.name}' has rubrics, so it or the eval needs a judge")
        if cap is not None and self.ceiling is not None and to_nanos(cap) > self.ceiling:
            advice = "An admin can raise the suite's `max_cost_usd`."
            raise Invalid.field("max_cost_usd", f"can be at most {format_dollars(self.ceiling)} for this key. {advice}")
        if cap is None and self.row.max_cost is not None:
            cap = to_usd(self.row.max_cost)
        return request.model_copy(update={"judge": judge, "max_cost_usd": cap})


def copy_checks(eval: Eval, run_ids: Sequence[int]) -> dict[int, list[dict[str, Any]]]:
    """Returns the checks by run, and counts them in the eval's totals. Call it in the transaction that starts the eval.

    The rows stay locked, so a deletion of their runs waits, and then finds the copies too.
    """
    rows = SuiteRun.objects.filter(suite=eval.suite_id).select_for_update().order_by("id")
    checks = dict(rows.values_list("run_id", "checks"))
    if checks.keys() != set(run_ids):
        raise Conflict(f"The runs of the suite '{eval.suite_name}' have just changed. Start the eval again.")
    eval.totals["checks"] = CheckTotals(unjudged=sum(map(len, checks.values()))).model_dump()
    return checks
