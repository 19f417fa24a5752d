"""Grants: the keys, notifications and hooks that someone made, which would go on working after they have left.

Whoever made one may still hold its secret, or read what it sends. So losing a role switches off the grants that the
role allowed, except for those that the admin chooses to keep.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from typing import NamedTuple

from django.apps import apps

from handrail_server.tenants import audit
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.models import ApiKey, Endpoint, Role, Tenant
from handrail_server.tenants.roles import ROLE_PERMISSIONS, Actor, Owner

IN_TENANTS = "tenants"
"""A target for all but the installation's own keys. An owner's key may have made one for each of many customers."""


@dataclass(frozen=True)
class Grant:
    row: ApiKey | Endpoint
    maker: str

    @property
    def kind(self) -> str:
        return "key" if isinstance(self.row, ApiKey) else str(self.row._meta.model_name)

    @property
    def target(self) -> str:
        """As the audit log names it, such as `key:3`."""
        return f"{self.kind}:{self.row.pk}"

    @property
    def name(self) -> str:
        return self.row.name

    @property
    def role(self) -> str | None:
        return self.row.role if isinstance(self.row, ApiKey) else None

    @property
    def tenant(self) -> str | None:
        return self.row.tenant.slug if self.row.tenant else None

    @property
    def description(self) -> str:
        if self.role == Role.WORKER and self.tenant is None:
            return "shared worker key"
        return f"{self.role} key" if self.role else str(self.row._meta.verbose_name)

    def exceeds(self, role: str | None) -> bool:
        """Whether someone with that role should not hold it. None is no role at all."""
        if role is None:
            return True
        return (
            not ROLE_PERMISSIONS[Role(self.role or Role.ADMIN)] <= ROLE_PERMISSIONS[Role(role)]
        )  # Only admins set up endpoints.


class Outcome(NamedTuple):
    switched_off: Sequence[Grant] = ()
    kept: Sequence[Grant] = ()

    @property
    def details(self) -> dict[str, list[str]]:
        """For the audit log."""
        return {name: [grant.target for grant in grants] for name, grants in self._asdict().items() if grants}


def made_by(emails: Collection[str], tenant: Tenant | None = None) -> list[Grant]:
    """Those that still work. Without a tenant, those of every tenant and of the installation."""
    where = {"tenant": tenant} if tenant else {}
    working = ApiKey.objects.filter(created_by__in=emails, revoked_at=None, **where)
    found = [Grant(key, str(key.created_by)) for key in working.select_related("tenant").order_by("id")]
    for model in apps.get_models():
        if issubclass(model, Endpoint):
            rows = model.set_up_by(emails).filter(enabled=True, **where).select_related("tenant").order_by("id")
            found += [Grant(row, maker) for row in rows for maker in row.makers.intersection(emails)]
    return found


def split_by_keep(grants: Iterable[Grant], keep: Collection[str], *, keep_keys: bool = False) -> Outcome:
    """A mistyped target is refused, since the grant that was meant would be switched off for good."""
    by_target = {grant.target: grant for grant in grants}
    if unknown := [target for target in keep if target not in by_target and target != IN_TENANTS]:
        raise Invalid.field("keep", f"{unknown[0][:100]!r} is not among the things that this would switch off")

    def is_kept(grant: Grant) -> bool:
        in_bulk = (keep_keys and grant.kind == "key") or (IN_TENANTS in keep and grant.tenant is not None)
        return in_bulk or grant.target in keep

    return Outcome(list(filterfalse(is_kept, by_target.values())), list(filter(is_kept, by_target.values())))


def switch_off(by: Actor | Owner, grants: Iterable[Grant]) -> None:
    """Needs a transaction. A key is revoked for good, and an admin can switch an endpoint on again."""
    for grant in grants:
        row = grant.row
        if row.tenant is None:
            assert isinstance(by, Owner)
            api_keys.revoke_installation_key(by, row.pk)
            continue
        actor = by.as_admin_of(row.tenant) if isinstance(by, Owner) else by
        if isinstance(row, ApiKey):
            api_keys.revoke_key(actor, row.pk)
        else:
            pubsub.config_changed(row.tenant.id)
            row.enabled = False
            row.save(update_fields=["enabled", "updated_at"])
            audit.record(actor, f"{grant.kind}.disable", grant.target, name=row.name, made_by=grant.maker)
