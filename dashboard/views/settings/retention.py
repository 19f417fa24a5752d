"""How long the tenant keeps its history. A change that deletes something says how much, and asks again."""

from handrail_server.dashboard.views import numbers
from handrail_server.dashboard.views.drafts import Draft, Form, refused
from handrail_server.dashboard.views.faults import Faults
from handrail_server.dashboard.views.page import Again, Done, Page
from handrail_server.dashboard.views.settings.editing import texts_of
from handrail_server.dashboard.views.settings.frame import settings_page
from handrail_server.dashboard.views.visit import Visit
from handrail_server.integrations.upkeep import retention
from handrail_server.integrations.upkeep.retention import MOST_COUNTED, MOST_DAYS, Retention
from handrail_server.tenants.refusals import Invalid
from handrail_server.tenants.roles import Permission

_FORM = "retention"
_FIELDS = {key: key for key in Retention.model_fields}


def show(visit: Visit) -> Page:
    kept = retention.get_retention(visit.actor)
    due = retention.count_due(visit.actor, kept)
    context = {
        "typed": visit.draft if visit.draft.form == _FORM else Draft(_FORM, texts_of(kept.model_dump())),
        "is_limited": kept.is_limited,
        "due": any(due) and due.in_words(MOST_COUNTED),
    }
    return settings_page(visit, "retention", "Retention", context)


def save(visit: Visit, form: Form) -> Done | Again:
    visit.actor.require(Permission.ADMINISTER)
    try:
        new = _read(form)
    except Invalid as refusal:
        return Again(visit.here(), refused(_FORM, form, refusal, _FIELDS))
    # The confirmation names the days, so that it doesn't hold for others that are typed after it was asked.
    days = f"{new.conversation_days}/{new.audit_days}"
    is_settled = form["confirmed"] == days or new == retention.get_retention(visit.actor)
    if not is_settled and any(due := retention.count_due(visit.actor, new)):
        return Again(visit.here(), Draft(_FORM, {**form, "confirmed": days}, result=due.in_words(MOST_COUNTED)))
    retention.update_retention(visit.actor, new.model_dump())
    return Done(visit.here(), "Saved.")


def _read(form: Form) -> Retention:
    faults = Faults()
    days = {key: faults.read(numbers.whole_number, key, form[key]) for key in _FIELDS}
    for key, number in days.items():
        if number is not None and not 1 <= number <= MOST_DAYS:
            faults.add(key, f"must be from 1 to {MOST_DAYS:,}, or empty to keep them for ever")
    faults.refuse()
    return Retention(**days)
