"""Finds the members and keys that could approve a tenant's calls."""

from django.db.models import Q

from handrail_server.policies.quorum import Approver
from handrail_server.tenants.keys.api_keys import OWNER_ROLE
from handrail_server.tenants.models import ApiKey, Member, Role

_DECIDING_ROLES = (Role.OPERATOR, Role.ADMIN)


def possible_approvers(tenant_id: int) -> list[Approver]:
    """The operators and admins, then the working keys with those roles, then the owners' keys."""
    members = Member.objects.filter(tenant=tenant_id, role__in=_DECIDING_ROLES).order_by("user__email")
    keys = ApiKey.objects.filter(
        Q(tenant=tenant_id, role__in=_DECIDING_ROLES) | Q(tenant=None, role=OWNER_ROLE), revoked_at=None
    )
    return [Approver(email, role, email) for email, role in members.values_list("user__email", "role")] + [
        Approver(key.actor_name, key.role if key.tenant_id else Role.ADMIN.value, key.person, key.id)
        for key in sorted(keys, key=lambda key: (key.tenant_id is None, key.id))
    ]
