"""What the installation's owner does from the dashboard. Owning it opens no tenant that they are not a member of."""

from django.db import transaction
from django.db.models import Count, Q, QuerySet

from tenants import members, tenancy
from tenants.models import Role, Tenant, User
from tenants.refusals import Forbidden
from tenants.roles import Actor


def list_tenants(user: User) -> QuerySet[Tenant]:
    """Each with `member_count`, and `is_own` if the owner is one of them."""
    require_owner(user)
    return tenancy.list_tenants().annotate(
        member_count=Count("members"), is_own=Count("members", filter=Q(members__user=user))
    )


def create_tenant(user: User, slug: str) -> Tenant:
    """The owner becomes its first admin, so that someone can invite the rest."""
    require_owner(user)
    with transaction.atomic():
        tenant = tenancy.create_tenant(slug.strip(), by=user.email)
        members.enrol(Actor(tenant, Role.ADMIN, user.email, user_id=user.id), user, Role.ADMIN.value)
    return tenant


def require_owner(user: User) -> None:
    if not user.is_owner:
        raise Forbidden("Only the installation's owner can list and create tenants, or reset anyone's password.")
