"""What the editors of notifications, schedules and hooks share."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from handrail_server.agents import actions
from handrail_server.dashboard.views.drafts import Draft, Form, refused
from handrail_server.dashboard.views.overtaking import Overtaken, fingerprints, require_unchanged
from handrail_server.dashboard.views.page import Again, Done
from handrail_server.dashboard.views.visit import Visit
from handrail_server.tenants.refusals import Conflict, Invalid, TooLarge
from handrail_server.tenants.roles import Permission

_FORM = "editor"


def texts_of(settings: Mapping[str, Any]) -> dict[str, str]:
    return {
        key: ("on" if value else "off") if isinstance(value, bool) else "" if value is None else str(value)
        for key, value in settings.items()
    }


def draft_of(visit: Visit, stored: Mapping[str, str]) -> Draft:
    """What was just typed, or else what is stored."""
    is_typed = visit.draft.form == _FORM
    return visit.draft if is_typed else replace(visit.draft, values={**stored, "seen": fingerprints(stored)})


def agent_options(visit: Visit, *chosen: int | None) -> list[tuple[str, str]]:
    """A chosen agent stays on offer after its removal, or saving would quietly put another in its place."""
    names = actions.agent_names(visit.tenant)
    names |= {id: f"Removed agent #{id}" for id in chosen if id and id not in names}
    return [(str(id), name) for id, name in names.items()]


def submit(
    visit: Visit, form: Form, stored: Mapping[str, str] | None, secret: str, save: Callable[[], Done | Again]
) -> Done | Again:
    """`stored` is None for a new one. What was typed into the field `secret` is never sent back."""
    visit.actor.require(Permission.ADMINISTER)
    typed = {key: value for key, value in form.items() if key not in (secret, "csrfmiddlewaretoken")}
    try:
        if stored is not None:
            require_unchanged(form["seen"], stored)
        return save()
    except Overtaken as overtaken:
        return Again(visit.here(), overtaken.draft(_FORM, dict.fromkeys(overtaken.stored, "") | typed))
    except (Invalid, Conflict, TooLarge) as refusal:
        return Again(visit.here(), refused(_FORM, typed, refusal, {key: key for key in form}))
