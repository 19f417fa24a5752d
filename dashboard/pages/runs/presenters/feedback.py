"""The feedback under a run's last turn, with the member's own form."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.runs.forms import FeedbackForm
from handrail_server.runs.models import Feedback, Run
from handrail_server.runs.queries.feedback import giver_of


@dataclass(frozen=True)
class ShownFeedback:
    own: Feedback | None
    others: list[Feedback]
    form: FeedbackForm


def show_feedback(visit: Visit, runs: Iterable[Run]) -> dict[int, ShownFeedback]:
    """By the run's id. A live run is left out unless it has feedback already."""
    runs, rows = list(runs), defaultdict[int, list[Feedback]](list)
    for row in Feedback.objects.filter(run__in=runs).order_by("id"):
        rows[row.run_id].append(row)
    return {run.id: _show(visit, run, rows[run.id]) for run in runs if run.ended_at or rows[run.id]}


def _show(visit: Visit, run: Run, rows: list[Feedback]) -> ShownFeedback:
    # Members share a live page's rendering until it asks who is looking. So it asks only if a member gave feedback.
    own = next((row for row in rows if row.source == "member" and row.giver == giver_of(visit.actor)), None)
    form = visit.submitted_as(FeedbackForm)
    if form is None or form.run_id != run.id:
        form = FeedbackForm(run.id, initial={"comment": own and own.comment})
    return ShownFeedback(own, [row for row in rows if row is not own], form)
