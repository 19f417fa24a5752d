"""The errors that a caller gets when its run can't go on, or has ended without an answer.

Clients retry 408, 409, 429 and 5xx. Handrail has done its own retries by then, so most of these have another status.
"""

from typing import Any

from django.conf import settings

from handrail_server.agents.config.cache import current_config
from handrail_server.agents.config.pauses import PauseConfig
from handrail_server.runs.completions.errors import CompletionError
from handrail_server.runs.models import Run, Task
from handrail_server.runs.queries import status
from handrail_server.runs.queries.usage import spent_this_month
from handrail_server.runs.tasks.pauses import holding_tree

_SEND_AGAIN = "send the same request again, with the same key and user, to take up this reply."

_FAILURES = {
    "denied": (403, "tool_call_denied"),
    "usage_limit": (402, "usage_limit_exceeded"),
    "unpriced": (402, "model_unpriced"),
    "context_overflow": (400, "context_length_exceeded"),
    "max_steps": (400, "max_steps_exceeded"),
    "limit": (400, "limit_exceeded"),
    "agent_removed": (404, "model_not_found"),
    "internal_error": (500, "internal_error"),
}
"""By a run's failure reason. Any other reason is a failure of the model or of a child, and is its own code with 424."""


def paused(pause: PauseConfig) -> CompletionError:
    """Who paused it, and why, is for staff."""
    return CompletionError("paused", f"{pause.subject} is paused. Send the request again once it is resumed.", 403)


def cancelled(run_id: int) -> CompletionError:
    return CompletionError("run_cancelled", "The run was cancelled.", 403, run_id=run_id)


def interrupted(run_id: int) -> CompletionError:
    message = f"The model failed while it was writing, and then wrote another text. Drop what came, and {_SEND_AGAIN}"
    return CompletionError("reply_interrupted", message, 424, run_id=run_id)


def of_ending(run_id: int, event_type: str, payload: dict[str, Any]) -> CompletionError:
    if event_type == "run_completed":
        return CompletionError("run_expired", "The run has waited too long, and has ended.", 403, run_id=run_id)
    if event_type == "run_cancelled":
        return cancelled(run_id)
    if (reason := payload["reason"]) == "user_budget":  # The run's own error names costs.
        return CompletionError("user_budget_exceeded", "This user has used up their budget.", 402, run_id=run_id)
    http_status, code = _FAILURES.get(reason, (424, reason))
    return CompletionError(code, payload["error"], http_status, run_id=run_id)


def refusal_of(tenant_id: int, run_id: int) -> CompletionError | None:
    """The error for a run that a pause or the budget holds. Waiting for those would only tie up the caller."""
    config = current_config(tenant_id)
    if pause := holding_tree(config, run_id):
        return paused(pause)
    if config.monthly_budget is None:
        return None
    tree = Run.objects.filter(root_run_id=run_id).values("id")
    queued = Task.objects.filter(tenant_id=tenant_id, holder_id=None, run_id__in=tree, reserved__gt=0)
    if (costs := list(queued.values_list("reserved", flat=True))) and (
        max(costs) > config.monthly_budget - spent_this_month(tenant_id)
    ):
        message = "The tenant's monthly budget can't pay for the model call. An admin can raise it."
        return CompletionError("budget_exceeded", message, 402, run_id=run_id)
    return None


def at_deadline(tenant_id: int, run_id: int) -> CompletionError | None:
    """The error for a request that has been held long enough. None if its run is at work."""
    if (run := Run.objects.filter(id=run_id).first()) is None:
        return None
    now = status.statuses_of(tenant_id, [run])[run_id]
    if ask := now.waiting_for:
        url = f"{settings.OWN_URL}/t/{current_config(tenant_id).slug}/inbox/{ask.id}"
        what = f"The call of {ask.tool} waits for approval" if ask.kind == "approval" else "The run waits for a person"
        message = f"{what}: {url} . Once it is decided, {_SEND_AGAIN}"
        return CompletionError("approval_pending", message, 403, url=url, ask_id=ask.id, run_id=run_id)
    if now.blocked_on:
        return CompletionError("run_blocked", f"{now.blocked_on} Once that is fixed, {_SEND_AGAIN}", 424, run_id=run_id)
    return None
