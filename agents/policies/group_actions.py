"""Creating, changing and deleting groups of members.

A policy names a group by its name, as do agent files and workers' code. So a group keeps its name for as long as a
stored policy names it, and no other group can take its place there.
"""

from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.db import transaction

from handrail_server.agents.policies.references import policies_by_group
from handrail_server.tenants import audit
from handrail_server.tenants.accounts import groups
from handrail_server.tenants.accounts.schema import WrittenGroup
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.base.schemas import changed_keys, parse_changes
from handrail_server.tenants.models import Group, GroupMember, Member
from handrail_server.tenants.roles import Actor, Permission

_READ_ONLY = ("id", "used_by", "inserted_at", "updated_at")


def save_group(actor: Actor, id: int | None, data: Mapping[str, Any]) -> Group:
    """Creates a group or, with an `id`, changes only the given keys. `members` replaces the whole list."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        pubsub.lock_config(actor.tenant.id)
        group = Group(tenant=actor.tenant) if id is None else groups.get_group(actor, id)
        old = None if id is None else groups.as_written(group)
        new = parse_changes(WrittenGroup, data, old, _READ_ONLY)
        member_ids = _member_ids(actor, new.members)
        values = new.model_dump() | {"members": sorted(set(new.members))}
        was = old and old.model_dump() | {"members": sorted(old.members)}
        if was and not changed_keys(was, values):
            return group
        if old is None:
            _require_room(actor)
        if new.name != group.name:
            if Group.objects.filter(tenant=actor.tenant, name=new.name).exists():
                raise Invalid.field("name", f"a group is already called '{new.name}'. Choose another name.")
            if old and (why := why_it_must_stay(group)):
                raise Invalid.field("name", f"can't be changed. {why}")
        pubsub.config_changed(actor.tenant.id)
        group.name, group.description = new.name, new.description
        group.save()
        GroupMember.objects.filter(group=group).delete()
        GroupMember.objects.bulk_create(GroupMember(group=group, member_id=each) for each in member_ids)
        details = {"name": new.name} | audit.change_details(was, values) if was else values
        audit.record(actor, "group.update" if was else "group.create", f"group:{group.id}", **details)
        return groups.get_group(actor, group.id)


def delete_group(actor: Actor, id: int) -> Group:
    """Raises Conflict if a policy names the group."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        group = groups.get_group(actor, id)
        if why := why_it_must_stay(group):
            raise Conflict(f"The group '{group.name}' can't be deleted. {why}")
        audit.record(actor, "group.delete", f"group:{id}", **groups.as_written(group).model_dump())
        group.delete()
    return group


def why_it_must_stay(group: Group) -> str:
    """Why the group can't be renamed or deleted. Empty if it can."""
    if not (policies := policies_by_group(group.tenant_id).get(group.name)):
        return ""
    listed = ", ".join(policies[:10]) + (f" and {len(policies) - 10:,} more" if len(policies) > 10 else "")
    return f"It is an approver in the policy of {listed}. Take it out of the rules there first."


def _member_ids(actor: Actor, emails: list[str]) -> list[int]:
    ids = dict(Member.objects.filter(tenant=actor.tenant, user__email__in=emails).values_list("user__email", "id"))
    if strangers := [(number, email) for number, email in enumerate(emails) if email not in ids]:
        wording = "this tenant has no member {}. Add or invite them first."
        raise Invalid({f"members.{number}": [wording.format(email)] for number, email in strangers[:20]})
    return list(ids.values())


def _require_room(actor: Actor) -> None:
    if (count := Group.objects.filter(tenant=actor.tenant).count()) >= settings.LIMITS.groups_per_tenant:
        raise Conflict(f"The tenant has {count:,} groups, and {settings.LIMITS.describe('groups_per_tenant')}.")
