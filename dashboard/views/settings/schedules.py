"""Schedules."""

import itertools

from handrail_server.dashboard.views.drafts import Form
from handrail_server.dashboard.views.page import Again, Done, Page
from handrail_server.dashboard.views.settings import editing
from handrail_server.dashboard.views.settings.frame import paged, settings_page
from handrail_server.dashboard.views.visit import Visit, number_or_zero
from handrail_server.integrations.triggers import cron, schedules
from handrail_server.integrations.triggers.models import Schedule
from handrail_server.tenants import clock
from handrail_server.tenants.receipts import make_ticket
from handrail_server.tenants.refusals import Conflict, Invalid
from handrail_server.tenants.roles import Permission

_NEW = {"timezone": "UTC", "enabled": "on"}
_TIMES_SHOWN = 3


def listing(visit: Visit) -> Page:
    page = paged(visit, schedules.list_schedules(visit.actor).select_related("agent").defer("message"))
    for row in page:
        row.words, row.next_time = cron.in_words(row.cron), row.next_at and clock.to_datetime(row.next_at)
    return settings_page(visit, "schedules", "Schedules", {"schedules": page}, "settings/schedule_list.html")


def editor(visit: Visit, id: int | None = None) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    schedule = None if id is None else schedules.get_schedule(visit.actor, id)
    times = cron.due_times(schedule.cron, schedule.timezone, clock.now_ms()) if schedule and schedule.enabled else ()
    context = {
        "draft": editing.draft_of(visit, _texts(schedule) if schedule else _NEW),
        "schedule": schedule,
        "times": [f"{time:%a} {time.day} {time:%b %H:%M}" for time in itertools.islice(times, _TIMES_SHOWN)],
        "agents": editing.agent_options(visit, schedule.agent_id if schedule else None),
        "zones": [(zone, zone.replace("_", " ")) for zone in cron.zones()],
        "back_url": visit.url("schedules"),
    }
    return Page("settings/schedule.html", schedule.name if schedule else "Add a schedule", "settings", context)


def save(visit: Visit, form: Form, id: int | None = None) -> Done | Again:
    def store() -> Done:
        data = {key: form[key].strip() for key in ("name", "cron", "timezone", "conversation_key")}
        typed = {"agent_id": number_or_zero(form["agent_id"]), "enabled": form["enabled"] != "off"}
        schedule = schedules.save_schedule(visit.actor, id, {**data, **typed, "message": form["message"]})
        return Done(visit.url("schedules"), f"Saved {schedule.name}.")

    visit.actor.require(Permission.ADMINISTER)
    return editing.submit(
        visit, form, None if id is None else _texts(schedules.get_schedule(visit.actor, id)), "", store
    )


def fire(visit: Visit, form: Form, id: int) -> Done:
    # A second click finds the same last run in the form, and so gets the first click's run.
    ticket = make_ticket(visit.actor, visit.path, form["after"], None) if form["after"] else None
    try:
        return Done(visit.url("run", schedules.fire_schedule(visit.actor, id, ticket)))
    except (Conflict, Invalid) as refusal:
        return Done(visit.url("schedules"), refusal.message, failed=True)


def delete(visit: Visit, form: Form, id: int) -> Done:
    return Done(visit.url("schedules"), f"Deleted {schedules.delete_schedule(visit.actor, id).name}.")


def _texts(schedule: Schedule) -> dict[str, str]:
    return editing.texts_of(schedules.as_written(schedule).model_dump())
