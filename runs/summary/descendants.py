"""The runs below a run, added up by the database."""

from collections import Counter

from django.db.models import Count, Q, QuerySet, Sum, TextField
from django.db.models.functions import Cast

from handrail.wire import to_json
from handrail_server.runs.models import Run
from handrail_server.runs.summary.schema import ChildrenRollUp
from handrail_server.tenants.money import cost_usd

_FAILURES_NAMED = 5
_ADDED_UP = ("input_tokens", "output_tokens", "cost", "requests", "unpriced_calls")


def roll_up(run: Run) -> ChildrenRollUp:
    below = _below(run)
    counts: dict[str, int] = {}
    totals: Counter[str] = Counter()
    by_state = below.values_list("state").annotate(Count("id"), *(Sum(name) for name in _ADDED_UP))
    for state, runs, *sums in by_state:
        counts[state] = runs
        totals.update(dict(zip(_ADDED_UP, map(int, sums), strict=True)))
    failed = below.filter(state="failed").order_by("id").values_list("id", flat=True)
    return ChildrenRollUp(
        runs=sum(counts.values()),
        states=dict(sorted(counts.items())),
        failed_run_ids=list(failed[:_FAILURES_NAMED]) if "failed" in counts else [],
        input_tokens=totals["input_tokens"],
        output_tokens=totals["output_tokens"],
        cost_usd=cost_usd(totals["cost"], totals["requests"], totals["unpriced_calls"]),
        unpriced_calls=totals["unpriced_calls"],
    )


def _below(run: Run) -> QuerySet[Run]:
    of_children = to_json([*run.lineage, run.id])
    tree = Run.objects.filter(root_run_id=run.root_run_id).alias(path=Cast("lineage", TextField()))
    return tree.filter(Q(path=of_children) | Q(path__startswith=f"{of_children[:-1]},"))
