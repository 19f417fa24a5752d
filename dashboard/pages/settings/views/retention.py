"""The Retention tab. Before it saves a change that would delete history, it says how much and asks for confirmation."""

from handrail_server.dashboard.pages.base.forms import parsing
from handrail_server.dashboard.pages.base.forms.drafts import Draft, FieldErrors, Form, draft_with_errors
from handrail_server.dashboard.pages.base.forms.editors import as_form_values
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.settings.presenters import settings_page
from handrail_server.integrations.retention import periods as retention
from handrail_server.integrations.retention.periods import MAX_COUNTED, MAX_DAYS, Retention
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.roles import Permission

_FORM = "retention"
_FIELDS = {key: key for key in Retention.model_fields}


def editor(visit: Visit) -> Page:
    kept = retention.get_retention(visit.actor)
    due = retention.count_due(visit.actor, kept)
    context = {
        "typed": visit.draft if visit.draft.form == _FORM else Draft(_FORM, as_form_values(kept.model_dump())),
        "is_limited": kept.is_limited,
        "due": any(due) and due.in_words(MAX_COUNTED),
    }
    return settings_page(visit, "settings/retention.html", "retention", "Retention", context)


def save(visit: Visit, form: Form) -> Redirect | Redisplay:
    visit.actor.require(Permission.ADMINISTER)
    try:
        new = _read_form(form)
    except Invalid as error:
        return Redisplay(visit.here(), draft_with_errors(_FORM, form, error, _FIELDS))
    # The confirmation includes the days, so it doesn't count if someone changes them before confirming.
    days = f"{new.conversation_days}/{new.audit_days}"
    is_confirmed = form["confirmed"] == days or new == retention.get_retention(visit.actor)
    if not is_confirmed and any(due := retention.count_due(visit.actor, new)):
        return Redisplay(visit.here(), Draft(_FORM, {**form, "confirmed": days}, result=due.in_words(MAX_COUNTED)))
    retention.update_retention(visit.actor, new.model_dump())
    return Redirect(visit.here(), "Saved.")


def _read_form(form: Form) -> Retention:
    errors = FieldErrors()
    days = {key: errors.read(parsing.whole_number, key, form[key]) for key in _FIELDS}
    for key, number in days.items():
        if number is not None and not 1 <= number <= MAX_DAYS:
            errors.add(key, f"must be from 1 to {MAX_DAYS:,}, or empty to keep them for ever")
    errors.raise_if_any()
    return Retention(**days)
