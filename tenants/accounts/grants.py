"""Grants: the API keys, notifications and hooks that a person made, and that would keep working after they leave.

The person may still know a grant's secret, or still receive what it sends. So when they lose a role, the grants that
needed that role are switched off. The admin can choose to keep some of them.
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
"""A value for `keep` that keeps every grant except the installation's own keys.

An owner may have made a grant in each of many customers' tenants, and shouldn't have to list them all.
"""


@dataclass(frozen=True)
class Grant:
    """A key or an endpoint, and the e-mail address of a person who made it."""

    row: ApiKey | Endpoint
    maker: str

    @property
    def kind(self) -> str:
        return "key" if isinstance(self.row, ApiKey) else str(self.row._meta.model_name)

    @property
    def target(self) -> str:
        """The grant's name in the audit log and in `keep`, such as `key:3`."""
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
        """Whether a person with this role should not hold the grant. None means that they have no role."""
        if role is None:
            return True
        needed = Role(self.role or Role.ADMIN)  # An endpoint has no role, and only admins can set one up.
        return not ROLE_PERMISSIONS[needed] <= ROLE_PERMISSIONS[Role(role)]


class Outcome(NamedTuple):
    """Which grants a change of role switches off, and which it keeps."""

    switched_off: Sequence[Grant] = ()
    kept: Sequence[Grant] = ()

    @property
    def details(self) -> dict[str, list[str]]:
        """The targets of the grants, for an audit entry."""
        return {name: [grant.target for grant in grants] for name, grants in self._asdict().items() if grants}


def made_by(emails: Collection[str], tenant: Tenant | None = None) -> list[Grant]:
    """The active grants that these people made. Without a tenant, it covers every tenant and the installation."""
    where = {"tenant": tenant} if tenant else {}
    working = ApiKey.objects.filter(created_by__in=emails, revoked_at=None, **where)
    found = [Grant(key, str(key.created_by)) for key in working.select_related("tenant").order_by("id")]
    for model in apps.get_models():
        if issubclass(model, Endpoint):
            rows = model.set_up_by(emails).filter(enabled=True, **where).select_related("tenant").order_by("id")
            found += [Grant(row, maker) for row in rows for maker in row.makers.intersection(emails)]
    return found


def split_by_keep(grants: Iterable[Grant], keep: Collection[str], *, keep_keys: bool = False) -> Outcome:
    """Divides grants into those to switch off and those to keep.

    An unknown target in `keep` is an error. It is probably mistyped, and a key that is revoked by mistake can't be
    restored.
    """
    by_target = {grant.target: grant for grant in grants}
    if unknown := [target for target in keep if target not in by_target and target != IN_TENANTS]:
        raise Invalid.field("keep", f"{unknown[0][:100]!r} is not among the things that this would switch off")

    def is_kept(grant: Grant) -> bool:
        in_bulk = (keep_keys and grant.kind == "key") or (IN_TENANTS in keep and grant.tenant is not None)
        return in_bulk or grant.target in keep

    return Outcome(list(filterfalse(is_kept, by_target.values())), list(filter(is_kept, by_target.values())))


def switch_off(by: Actor | Owner, grants: Iterable[Grant]) -> None:
    """Revokes keys permanently, and disables endpoints until an admin enables them again. Call it in a transaction."""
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
