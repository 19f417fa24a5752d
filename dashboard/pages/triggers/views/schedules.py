"""The Schedules tab of Settings."""

import itertools

from handrail_server.dashboard.pages.base.forms import editors
from handrail_server.dashboard.pages.base.forms.drafts import Form
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.settings.presenters import settings_page
from handrail_server.integrations.triggers import cron, schedules
from handrail_server.integrations.triggers.models import Schedule
from handrail_server.tenants.base import clock
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.roles import Permission

_INITIAL_VALUES = {"timezone": "UTC", "enabled": "on"}
_TIMES_SHOWN = 3


def schedule_list(visit: Visit) -> Page:
    page = visit.paginate(schedules.list_schedules(visit.actor).select_related("agent").defer("message"))
    for row in page:
        row.words, row.next_time = cron.describe(row.cron), row.next_at and clock.to_datetime(row.next_at)
    context = {"schedules": page}
    return settings_page(
        visit, "triggers/schedules.html", "schedules", "Schedules", context, "triggers/schedule_list.html"
    )


def editor(visit: Visit, id: int | None = None) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    schedule = None if id is None else schedules.get_schedule(visit.actor, id)
    times = cron.due_times(schedule.cron, schedule.timezone, clock.now_ms()) if schedule and schedule.enabled else ()
    context = {
        "draft": editors.current_draft(visit, _form_values(schedule) if schedule else _INITIAL_VALUES),
        "schedule": schedule,
        "times": [f"{time:%a} {time.day} {time:%b %H:%M}" for time in itertools.islice(times, _TIMES_SHOWN)],
        "agents": editors.agent_options(visit, schedule.agent_id if schedule else None),
        "zones": [(zone, zone.replace("_", " ")) for zone in cron.zones()],
        "cancel_url": visit.url("schedules"),
    }
    return Page("triggers/schedule.html", schedule.name if schedule else "Add a schedule", "settings", context)


def save(visit: Visit, form: Form, id: int | None = None) -> Redirect | Redisplay:
    def store() -> Redirect:
        data = {key: form[key].strip() for key in ("name", "cron", "timezone", "conversation_key")}
        typed = {"agent_id": number_or_zero(form["agent_id"]), "enabled": form["enabled"] != "off"}
        schedule = schedules.save_schedule(visit.actor, id, {**data, **typed, "message": form["message"]})
        return Redirect(visit.url("schedules"), f"Saved {schedule.name}.")

    visit.actor.require(Permission.ADMINISTER)
    stored = None if id is None else _form_values(schedules.get_schedule(visit.actor, id))
    return editors.submit(visit, form, stored, "", store)


def fire(visit: Visit, form: Form, id: int) -> Redirect:
    """The button Run now."""
    # `after` is the schedule's last run when the page was rendered. So a double click starts only one run.
    idempotency_key = visit.idempotency_key(form["after"]) if form["after"] else None
    try:
        return Redirect(visit.url("run", schedules.fire_schedule(visit.actor, id, idempotency_key)))
    except (Conflict, Invalid) as error:
        return Redirect(visit.url("schedules"), error.message, failed=True)


def delete(visit: Visit, form: Form, id: int) -> Redirect:
    return Redirect(visit.url("schedules"), f"Deleted {schedules.delete_schedule(visit.actor, id).name}.")


def _form_values(schedule: Schedule) -> dict[str, str]:
    return editors.as_form_values(schedules.as_written(schedule).model_dump())
