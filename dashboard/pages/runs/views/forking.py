"""Running a run again: from where it failed, or from any step with another message."""

import secrets

from handrail_server.dashboard.pages.base.forms import parsing
from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form, draft_with_errors
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.runs.presenters.transcript import read_transcript, reply_at
from handrail_server.runs.actions import forking
from handrail_server.runs.queries import access
from handrail_server.tenants.base.errors import Conflict, Invalid, RequestError
from handrail_server.tenants.base.idempotency import IdempotencyKey, make_idempotency_key


def new_fork(visit: Visit, id: int) -> Page:
    run = access.get_run(visit.tenant, id)
    latest = run.step if run.ended_at else run.step - 1  # A live run's last step is not over.
    asked = min(visit.number("step"), run.step) if "step" in visit.query else latest
    last_turn = read_transcript(visit, run, 1, reply_at(run, asked)).turns[0]
    step = last_turn.step or run.forked_from_step or 0
    context = {
        "run": run,
        "step": step,
        "last_turn": last_turn,
        "draft": visit.draft if visit.draft.form else Draft(values={"step": str(step)}),
        "once": secrets.token_hex(8),
    }
    return Page("run/fork.html", f"Fork run #{id}", "runs", context)


def fork(visit: Visit, form: Form, id: int) -> Redirect | Redisplay:
    access.get_run(visit.tenant, id)
    # `once` names the form as it was shown, so that a double click forks once.
    shown = repr((form["once"] or secrets.token_hex(), form["step"], form["message"]))
    idempotency_key = make_idempotency_key(visit.actor, visit.path, shown, None)
    try:
        if (step := parsing.whole_number("step", form["step"])) is None:
            raise Invalid.field("step", "Name the last step to keep, or 0 for the message alone.")
        message = form["message"] if form["message"].strip() else None
        return Redirect(visit.url("run", forking.fork_run(visit.actor, id, step, message, idempotency_key)))
    except RequestError as refusal:
        return Redisplay(
            visit.url("run-fork", id), draft_with_errors("fork", form, refusal, {"step": "step", "message": "message"})
        )


def retry(visit: Visit, form: Form, id: int) -> Redirect:
    idempotency_key = make_idempotency_key(visit.actor, visit.path, form["once"] or secrets.token_hex(), None)
    try:
        return Redirect(
            visit.url("run", retry_unless_already_retried(visit, id, idempotency_key, number_or_zero(form["after"])))
        )
    except (Conflict, Invalid) as refusal:
        return Redirect(visit.url("run", id), refusal.message, failed=True)


def retry_unless_already_retried(
    visit: Visit, id: int, idempotency_key: IdempotencyKey, known_retry_id: int = 0
) -> int:
    """A second retry can repeat what the first did, so only someone who has seen the first gets one."""
    try:
        return forking.retry_run(visit.actor, id, idempotency_key, seen_retry_id=known_retry_id)
    except forking.AlreadyRetried as refusal:
        advice = "To repeat that, use Retry again on its page."
        raise Conflict(f"Run {id} was already retried as #{refusal.last_retry_id}. {advice}") from None
