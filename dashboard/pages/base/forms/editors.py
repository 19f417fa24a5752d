"""The steps that the editors of notifications, schedules and hooks share."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from handrail_server.agents import actions
from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form, draft_with_errors
from handrail_server.dashboard.pages.base.forms.edit_conflicts import StaleForm, fingerprints, require_unchanged
from handrail_server.dashboard.pages.base.responses import Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.tenants.base.errors import Conflict, Invalid, TooLarge
from handrail_server.tenants.roles import Permission

_FORM = "editor"


def as_form_values(settings: Mapping[str, Any]) -> dict[str, str]:
    """Turns settings into the text of their fields. A boolean becomes the `on` or `off` of a switch."""
    return {
        key: ("on" if value else "off") if isinstance(value, bool) else "" if value is None else str(value)
        for key, value in settings.items()
    }


def current_draft(visit: Visit, stored: Mapping[str, str]) -> Draft:
    """What was just posted, or else the stored values."""
    is_typed = visit.draft.form == _FORM
    return visit.draft if is_typed else replace(visit.draft, values={**stored, "seen": fingerprints(stored)})


def agent_options(visit: Visit, *chosen: int | None) -> list[tuple[str, str]]:
    """The options of a field that picks an agent.

    An agent in `chosen` is listed even if it was removed. Otherwise saving would silently pick another agent.
    """
    names = actions.agent_names(visit.tenant)
    names |= {id: f"Removed agent #{id}" for id in chosen if id and id not in names}
    return [(str(id), name) for id, name in names.items()]


def submit(
    visit: Visit,
    form: Form,
    stored: Mapping[str, str] | None,
    secret_field: str,
    save: Callable[[], Redirect | Redisplay],
) -> Redirect | Redisplay:
    """Calls `save` unless there is an edit conflict, and shows the form again if that fails.

    `stored` is None for a new object. What was typed into `secret_field` is never sent back to the browser.
    """
    visit.actor.require(Permission.ADMINISTER)
    typed = {key: value for key, value in form.items() if key not in (secret_field, "csrfmiddlewaretoken")}
    try:
        if stored is not None:
            require_unchanged(form["seen"], stored)
        return save()
    except StaleForm as conflict:
        return Redisplay(visit.here(), conflict.draft(_FORM, dict.fromkeys(conflict.stored, "") | typed))
    except (Invalid, Conflict, TooLarge) as error:
        return Redisplay(visit.here(), draft_with_errors(_FORM, typed, error, {key: key for key in form}))
