"""The keys that belong to no tenant: an owner's, and a shared worker's."""

from typing import Literal

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from handrail_server.tenants import audit, hints, keys
from handrail_server.tenants.lookup import find
from handrail_server.tenants.models import ApiKey
from handrail_server.tenants.roles import Owner
from handrail_server.tenants.strict import Name, Strict, parse


class NewInstallationKey(Strict):
    name: Name | None = None
    role: Literal["owner", "worker"]


def create_key(owner: Owner, name: str | None, role: str) -> tuple[ApiKey, str]:
    new = parse(NewInstallationKey, {"name": name, "role": role})
    with transaction.atomic():
        key, secret = keys.mint(None, new.name, new.role, keys.person_behind(owner))
        audit.record_for_installation(owner.name, "key.create", f"key:{key.id}", **keys.origin_of(key, owner))
    return key, secret


def revoke_key(owner: Owner, id: int) -> ApiKey:
    """Revoking it again changes nothing."""
    with transaction.atomic():
        key = find(ApiKey.objects.select_for_update(), None, id, "key")
        if key.revoked_at is None:
            key.revoked_at = timezone.now()
            key.save()
            audit.record_for_installation(owner.name, "key.revoke", f"key:{id}", name=key.name, role=key.role)
            transaction.on_commit(lambda: hints.send(hints.Changed(hints.EVERY_TENANT, frozenset({"config"}))))
    return key


def list_keys(owner: Owner) -> QuerySet[ApiKey]:
    return ApiKey.objects.filter(tenant=None).order_by("id")
