"""The Retention tab. Before it saves a change that would delete history, it says how much and asks for confirmation."""

from typing import NamedTuple

from django.http import QueryDict

from handrail_server.dashboard.pages.base.forms.form import submitting, tenant_locked
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.settings.forms import RetentionForm
from handrail_server.dashboard.pages.settings.presenters import settings_page
from handrail_server.integrations.retention import periods
from handrail_server.integrations.retention.periods import MAX_COUNTED, Retention
from handrail_server.tenants.roles import Permission


class Confirmation(NamedTuple):
    """What the page asks before it saves."""

    deleted: str
    days: str
    """The days that are asked about. The confirmation doesn't count if they are changed before it is sent."""


def editor(visit: Visit) -> Page:
    kept = periods.get_retention(visit.actor)
    due = periods.count_due(visit.actor, kept)
    context = {
        "form": visit.submitted_as(RetentionForm) or RetentionForm(visit),
        "is_limited": kept.is_limited,
        "due": any(due) and due.in_words(MAX_COUNTED),
    }
    return settings_page(visit, "settings/retention.html", "retention", "Retention", context)


def save(visit: Visit, posted: QueryDict) -> Redirect | Redisplay:
    visit.actor.require(Permission.ADMINISTER)
    with submitting(form := RetentionForm(visit, posted), visit.here()) as changes:
        new = Retention(**form.cleaned_data)
    days = f"{new.conversation_days}/{new.audit_days}"
    if changes and posted.get("confirmed") != days and any(due := periods.count_due(visit.actor, new)):
        return Redisplay(visit.here(), form=form, result=Confirmation(due.in_words(MAX_COUNTED), days))
    # Counting can be slow, so it is done without the lock, and the form is merged again.
    with tenant_locked(visit.tenant.id), submitting(RetentionForm(visit, posted), visit.here()) as changes:
        periods.update_retention(visit.actor, changes)
    return Redirect(visit.here(), "Saved.")
