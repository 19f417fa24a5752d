"""Forking a run from any step, optionally with a new message, and retrying it from where it stopped."""

import msgspec
from django.http import QueryDict

from handrail_server.dashboard.pages.base.forms import submissions
from handrail_server.dashboard.pages.base.forms.form import submitting
from handrail_server.dashboard.pages.base.responses import Page, Redirect
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.runs.forms import ForkForm
from handrail_server.dashboard.pages.runs.presenters.controls import controls_for
from handrail_server.dashboard.pages.runs.presenters.fork_preview import preview_fork
from handrail_server.runs.actions import forking
from handrail_server.runs.engine.core.state import State
from handrail_server.runs.queries import access
from handrail_server.tenants.base.errors import Conflict, Invalid, TooLarge
from handrail_server.tenants.base.idempotency import IdempotencyKey
from handrail_server.tenants.roles import Permission


def new_fork(visit: Visit, id: int) -> Page:
    run = access.get_run(visit.tenant, id)
    controls = controls_for(visit, run, msgspec.json.decode(run.conversation.state, type=State))
    steps, disabled_reason = controls.fork_steps, controls.fork
    if disabled_reason is None:
        if run.parent_run_id:
            why = "is a child, and only root runs can be forked"
        elif run.is_direct:
            why = "is a tool call from an MCP client. Only that client can make the call again"
        else:
            why = "has not started, so it has no history"
        disabled_reason = f"Run #{id} {why}."
    refused = visit.submitted_as(ForkForm)
    typed = refused.data.get("step", "") if refused else visit.query.get("step")
    preview = preview_fork(visit, run, steps, str(steps.stop - 1) if typed is None else typed)
    form = refused or ForkForm(initial={"step": preview.step if preview else typed})
    if not refused:
        form.set_disabled(bool(disabled_reason))
    if steps:
        least = "what it began with" if steps.start else "the run's message"
        form.fields["step"].help_text = f"With {steps.start}, the fork keeps only {least}."
    context = {"run": run, "form": form, "steps": steps, "preview": preview, "disabled_reason": disabled_reason}
    return Page("runs/fork.html", f"Fork run #{id}", "runs", context)


def fork(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    visit.actor.require(Permission.OPERATE)
    access.get_run(visit.tenant, id)
    with submitting(ForkForm(posted), visit.url("run-fork", id)) as typed:
        message = typed["message"] if typed["message"].strip() else None
        fork_id = forking.fork_run(visit.actor, id, typed["step"], message, submissions.idempotency_key(visit, posted))
    return Redirect(visit.url("run", fork_id))


def retry(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    known_retry_id = number_or_zero(posted.get("known_retry", ""))
    try:
        retry_id = retry_unless_already_retried(visit, id, submissions.idempotency_key(visit, posted), known_retry_id)
    except (Conflict, Invalid, TooLarge) as error:
        return Redirect(visit.url("run", id), error.message, failed=True)
    return Redirect(visit.url("run", retry_id))


def retry_unless_already_retried(
    visit: Visit, id: int, idempotency_key: IdempotencyKey | None, known_retry_id: int = 0
) -> int:
    """Returns the new run's id.

    A second retry can repeat the side effects of the first. So it is refused unless `known_retry_id` shows that the
    member has seen the latest retry.
    """
    try:
        return forking.retry_run(visit.actor, id, idempotency_key, seen_retry_id=known_retry_id)
    except forking.AlreadyRetried as error:
        advice = "To retry it once more, use Retry again on its page."
        raise Conflict(f"Run {id} was already retried as #{error.last_retry_id}. {advice}") from None
