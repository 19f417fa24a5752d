"""The audit log: the list with its filters, one entry, and the CSV export."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta

from django.db.models import QuerySet

from handrail.wire import to_json
from handrail_server.dashboard.pages.audit.changes import changes_in, other_details, unrecorded_changes, without_secrets
from handrail_server.dashboard.pages.audit.decisions import decision_parts, show_decision
from handrail_server.dashboard.pages.audit.presenters import SUBJECTS, colour_and_icon, describe_entry
from handrail_server.dashboard.pages.base.csv_export import csv_download
from handrail_server.dashboard.pages.base.responses import Download, Page, Partial
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.components.payloads import full_text_page, full_text_partial
from handrail_server.runs.models import Run
from handrail_server.tenants import audit, owner_actions
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.models import AuditEntry

_PER_PAGE = 50
_ENTRIES_FOR_OPTIONS = 500
_FILTERS = ("actor", "action", "target", "from", "to")


def entry_list(visit: Visit) -> Page:
    # The filters offer the actors and actions of the latest entries. Finding all of them would read the whole log.
    latest = list(audit.list_entries(visit.actor).values_list("actor", "action")[:_ENTRIES_FOR_OPTIONS])
    filters, errors = _filters(visit), {}
    try:
        entries = _filtered(visit)
    except Invalid as error:
        entries, errors = AuditEntry.objects.none(), error.fields
    if before := visit.number("before"):
        entries = entries.filter(id__lt=before)
    shown = list(entries[: _PER_PAGE + 1])
    subjects = {f"{subject}.*": words for subject, words in SUBJECTS.items()}
    context = {
        "rows": [(entry, describe_entry(entry), *colour_and_icon(entry)) for entry in shown[:_PER_PAGE]],
        "older": shown[_PER_PAGE - 1].id if len(shown) > _PER_PAGE else None,
        "actors": sorted({actor for actor, _ in latest}),
        "subjects": subjects.items(),
        "actions": sorted({*(action for _, action in latest), filters.get("action", "")} - {"", *subjects}),
        "filters": filters,
        "errors": errors,
        "error": " ".join(text for texts in errors.values() for text in texts),
        "export_url": visit.url("audit-export", **filters),
    }
    return Page("audit/page.html", "Audit", "audit", context, ("audit/list.html",))


def entry_detail(visit: Visit, id: int) -> Page:
    if "part" in visit.query:
        title, up = visit.query["part"].replace("_", " ").capitalize(), visit.url("audit-entry", id)
        return full_text_page(entry_part_partial(visit, id), title, "audit", up=up, up_label=f"Audit entry {id}")
    entry = audit.get_entry(visit.actor, id)
    kind, _, target = entry.target.partition(":")
    run_id = entry.run_id or number_or_zero(target if kind == "run" else str(entry.details.get("run_id")))
    context = {
        "run_id": run_id,
        "has_run": bool(run_id) and Run.objects.filter(tenant=visit.tenant, id=run_id).exists(),
        "decision": show_decision(entry, visit.url("audit-entry", id)),
    }
    return Page("audit/entry.html", f"Audit entry {id}", "audit", _entry_context(entry) | context)


def entry_part_partial(visit: Visit, id: int) -> Partial:
    """All of an entry's details, or the whole of a decision's arguments or text."""
    entry = audit.get_entry(visit.actor, id)
    return full_text_partial(visit, {**decision_parts(entry), "details": _shown_details(entry)})


def installation_entry_detail(visit: Visit, id: int) -> Page:
    """An entry of the installation's log, which only the owner reads."""
    entry = audit.get_installation_entry(owner_actions.require_owner(visit.user), id)
    return Page("audit/entry.html", f"Audit entry {id}", "settings", _entry_context(entry))


def export_csv(visit: Visit) -> Download:
    header = ("id", "time", "actor", "action", "target", "summary", "details", "run_id", "user")
    return csv_download(f"audit-{visit.tenant.slug}.csv", header, _csv_rows(_filtered(visit)))


def _entry_context(entry: AuditEntry) -> dict[str, object]:
    return {
        "entry": entry,
        "sentence": describe_entry(entry),
        "changes": changes_in(entry),
        "unrecorded": unrecorded_changes(entry),
        "facts": other_details(entry),
    }


def _shown_details(entry: AuditEntry) -> dict[str, object]:
    return {**without_secrets(entry.details), **decision_parts(entry)}


def _csv_rows(entries: QuerySet[AuditEntry]) -> Iterator[tuple[object, ...]]:
    for batch in audit.in_batches(entries):
        for each in batch:
            at, details = each.inserted_at.isoformat(timespec="seconds"), to_json(_shown_details(each))
            summary = describe_entry(each)
            yield each.id, at, each.actor, each.action, each.target, summary, details, each.run_id, each.user


def _filters(visit: Visit) -> dict[str, str]:
    return {name: text for name in _FILTERS if (text := visit.query.get(name, "").strip())}


def _filtered(visit: Visit) -> QuerySet[AuditEntry]:
    given = _filters(visit).get
    since, until = _midnight("from", given("from"), 0), _midnight("to", given("to"), 1)
    if since and until and since >= until:
        raise Invalid.field("to", "The last day is before the first.")
    return audit.list_entries(
        visit.actor, action=given("action"), by=given("actor"), target=given("target"), since=since, until=until
    )


def _midnight(field: str, day: str | None, days_later: int) -> datetime | None:
    try:
        return datetime.combine(date.fromisoformat(day) + timedelta(days_later), time(), UTC) if day else None
    except (ValueError, OverflowError):
        raise Invalid.field(field, "Write the day like 2026-01-31.") from None
