"""The Groups tab of Settings."""

from typing import NamedTuple

from django.http import QueryDict

from handrail_server.agents.policies import group_actions
from handrail_server.agents.policies.references import policies_by_group
from handrail_server.dashboard.pages.base.forms.form import submitting, tenant_locked
from handrail_server.dashboard.pages.base.responses import Page, Redirect
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.settings.forms import GroupForm
from handrail_server.dashboard.pages.settings.presenters import refusal_notice, settings_page
from handrail_server.tenants.accounts import groups
from handrail_server.tenants.base.errors import Conflict
from handrail_server.tenants.models import Group, Member, Role
from handrail_server.tenants.roles import Permission


class GroupRow(NamedTuple):
    group: Group
    members: list[Member]
    can_approve: bool
    """Whether the role of any of the members allows approving."""
    used_by: list[str]


def group_list(visit: Visit) -> Page:
    page, used_by, rows = visit.paginate(groups.list_groups(visit.actor)), policies_by_group(visit.tenant.id), []
    for group in page:
        members = groups.members_of(group)
        rows.append(
            GroupRow(group, members, any(each.role != Role.VIEWER for each in members), used_by.get(group.name, []))
        )
    context = {"groups": page, "rows": rows}
    return settings_page(visit, "settings/groups.html", "groups", "Groups", context, "settings/group_list.html")


def editor(visit: Visit, id: int | None = None) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    group = None if id is None else groups.get_group(visit.actor, id)
    context = {
        "form": visit.submitted_as(GroupForm) or GroupForm(visit, group),
        "group": group,
        "why_it_must_stay": group_actions.why_it_must_stay(group) if group else "",
        "cancel_url": visit.url("groups"),
    }
    return Page("settings/group.html", group.name if group else "Add a group", "settings", context)


def save(visit: Visit, posted: QueryDict, id: int | None = None) -> Redirect:
    visit.actor.require(Permission.ADMINISTER)
    # Without the lock, this save could put back a member whom someone else has just taken out.
    with tenant_locked(visit.tenant.id):
        group = None if id is None else groups.get_group(visit.actor, id)
        with submitting(GroupForm(visit, group, posted), visit.here()) as changes:
            saved = group_actions.save_group(visit.actor, id, changes)
    return Redirect(visit.url("groups"), f"Saved {saved.name}.")


def delete(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    try:
        return Redirect(visit.url("groups"), f"Deleted {group_actions.delete_group(visit.actor, id).name}.")
    except Conflict as error:
        return refusal_notice(visit.url("group", id), error)
