"""What an owner of the installation does: manage the other owners, and create, suspend and resume tenants.

Being an owner does not give access to a tenant's pages. For that, the owner must also be a member.
"""

from collections.abc import Collection

from django.db import transaction
from django.db.models import QuerySet

from handrail_server.tenants import audit, tenancy
from handrail_server.tenants.accounts import grants, members
from handrail_server.tenants.base import clock, pubsub
from handrail_server.tenants.base.errors import Conflict, Forbidden, NotFound
from handrail_server.tenants.base.lookup import MAX_ID
from handrail_server.tenants.models import ApiKey, Invitation, PasswordReset, Role, Tenant, User, UserToken
from handrail_server.tenants.roles import Owner

_SUSPENSIONS_KEPT = 20


def require_owner(user: User) -> Owner:
    """The signed-in user as an `Owner`. Raises Forbidden if they are not one."""
    if not user.is_owner:
        raise Forbidden("Only the installation's owner can see or change what concerns all tenants.")
    return Owner(user.email, user_id=user.id)


def list_owners(owner: Owner) -> QuerySet[User]:
    return User.objects.filter(is_owner=True).order_by("id")


def get_owner(owner: Owner, id: int) -> User:
    if 0 < id <= MAX_ID and (user := list_owners(owner).filter(id=id).first()):
        return user
    raise NotFound("The installation has no owner with that id.")


def add_owner(owner: Owner, user: User) -> None:
    with transaction.atomic():
        if User.objects.filter(id=user.id, is_owner=False).update(is_owner=True):
            audit.record_for_installation(owner.name, "owner.add", f"user:{user.id}", email=user.email)


def list_grants(owner: Owner, user: User) -> list[grants.Grant]:
    """The grants that would be switched off if `user` stopped being an owner.

    These are the ones that they made, and that their role as a member of the grant's tenant would not allow.
    """
    roles = dict(user.memberships.values_list("tenant__slug", "role"))
    return [grant for grant in grants.made_by([user.email]) if grant.exceeds(roles.get(grant.tenant or ""))]


def remove_owner(owner: Owner, user: User, keep: Collection[str] = ()) -> grants.Outcome:
    """Ends a user's ownership, and switches off their grants except for the targets in `keep`.

    The invitations and password resets that they issued stop working, unless they could also have issued them as an
    admin.
    """
    with transaction.atomic():
        owners = list(list_owners(owner).select_for_update(no_key=True))
        if user not in owners:
            return grants.Outcome()
        if owners == [user] and owner != tenancy.COMMAND_LINE_OWNER:
            raise Conflict(f"{user.email} is the last owner. `handrail user owner EMAIL` makes another.")
        User.objects.filter(id=user.id).update(is_owner=False)
        outcome = grants.split_by_keep(_locked_grants(owner, user), keep)
        audit.record_for_installation(
            owner.name, "owner.remove", f"user:{user.id}", email=user.email, **outcome.details
        )
        grants.switch_off(owner, outcome.switched_off)
        PasswordReset.objects.filter(issued_by=user, is_from_owner=True).delete()
        still_admin_of = user.memberships.filter(role=Role.ADMIN).values("tenant")
        PasswordReset.objects.filter(issued_by=user).exclude(member__tenant__in=still_admin_of).delete()
        Invitation.objects.filter(issued_by=user).exclude(tenant__in=still_admin_of).delete()
    return outcome


def _locked_grants(owner: Owner, user: User) -> list[grants.Grant]:
    """Like `list_grants`, but also locks the keys among the grants, so that the list stays complete.

    A request locks its API key while it creates another key or an endpoint. Such a request may finish while this
    function waits for the lock, so the list is read again until it has no new key.
    """
    locked: set[int] = set()
    while True:
        found = list_grants(owner, user)
        if not (new := {grant.row.pk for grant in found if grant.kind == "key"} - locked):
            return found
        # Lock tenants before keys, as requests do. The other order could deadlock.
        for tenant_id in sorted({grant.row.tenant.id for grant in found if grant.row.tenant}):
            pubsub.lock_config(tenant_id)
        list(ApiKey.objects.select_for_update(no_key=True).filter(id__in=new).order_by("id"))
        locked |= new


def create_tenant(user: User, slug: str) -> Tenant:
    """Creates a tenant with the owner `user` as its first admin, who can then invite the others."""
    owner = require_owner(user)
    with transaction.atomic():
        tenant = tenancy.create_tenant(slug.strip(), by=owner.name)
        members.create_membership(owner.as_admin_of(tenant), user, Role.ADMIN.value)
    return tenant


def list_tenants(owner: Owner) -> QuerySet[Tenant]:
    return tenancy.list_tenants()


def get_tenant(owner: Owner, id: int) -> Tenant:
    if 0 < id <= MAX_ID and (tenant := Tenant.objects.filter(id=id).first()):
        return tenant
    raise NotFound("There is no tenant with that id.")


def suspend(owner: Owner, id: int) -> Tenant:
    """Stops the tenant's keys, ends its tokens, holds its runs, and lets its members only read and take access away.

    Does nothing if the tenant is already suspended.
    """
    with transaction.atomic():
        if (tenant := lock_tenant(owner, id)).suspended_at is None:
            tenant.suspended_at = clock.now()
            tenant.save()
            UserToken.objects.filter(tenant=tenant).delete()
            audit.record(owner.as_admin_of(tenant), "tenant.suspend", f"tenant:{id}", slug=tenant.slug)
    return tenant


def resume(owner: Owner, id: int) -> Tenant:
    with transaction.atomic():
        if (tenant := lock_tenant(owner, id)).is_being_deleted:
            raise Conflict(f"Part of {tenant.slug} has been deleted, so it can't be resumed. Delete it again.")
        if tenant.suspended_at:
            period = [round(tenant.suspended_at.timestamp() * 1000), clock.now_ms()]
            tenant.suspensions = [*tenant.suspensions, period][-_SUSPENSIONS_KEPT:]
            tenant.suspended_at = None
            tenant.save()
            audit.record(owner.as_admin_of(tenant), "tenant.resume", f"tenant:{id}", slug=tenant.slug)
    return tenant


def lock_tenant(owner: Owner, id: int) -> Tenant:
    """Locks the tenant's row for a change, and makes nodes reload it after the commit. Call it in a transaction."""
    pubsub.config_changed(get_tenant(owner, id).id)
    return get_tenant(owner, id)
