"""Whom an API key stands for. It is one indexed read, never cached, so that revoking works at once on every node."""

from typing import NamedTuple

from handrail_server.tenants import keys, tenancy
from handrail_server.tenants.models import Role
from handrail_server.tenants.refusals import Forbidden, NotFound, Refusal
from handrail_server.tenants.roles import Actor, Owner

HEADER = "Handrail-Tenant"


class Bearer(NamedTuple):
    secret: str
    tenant: str = ""
    """The slug that came with it."""

    def __repr__(self) -> str:
        return f"Bearer({self.tenant})"


def actor_of(bearer: Bearer, *, or_shared_worker: bool = False) -> Actor:
    key = keys.identify(bearer.secret)
    if key.tenant:
        if bearer.tenant not in ("", key.tenant.slug):
            raise Forbidden(f"This key belongs to '{key.tenant.slug}'. Only an owner's can name another in {HEADER}.")
        if key.tenant.suspended_at:
            raise Forbidden(f"The tenant '{key.tenant.slug}' is suspended. Its keys work again once it is resumed.")
        return Actor(key.tenant, Role(key.role), f"key:{key.name}", key_id=key.id)
    if key.role != keys.OWNER and not or_shared_worker:
        raise Forbidden("A shared worker's key only connects a worker, and delivers the results of deferred calls.")
    if not bearer.tenant:
        raise Refusal(f"This key belongs to the installation, so name the tenant: `{HEADER}: SLUG`.")
    if (tenant := tenancy.find_tenant(bearer.tenant)) is None or tenant.is_being_deleted:
        raise NotFound(f"There is no tenant {bearer.tenant[:100]!r}.")
    role, title = (Role.ADMIN, "owner") if key.role == keys.OWNER else (Role.WORKER, "shared")
    return Actor(tenant, role, f"{title}:{key.name}", key_id=key.id, is_from_above=True)


def owner_of(secret: str) -> Owner:
    if (key := keys.identify(secret)).role != keys.OWNER:
        raise Forbidden("Only the installation's owner can do this. `handrail key create --role owner` makes a key.")
    return Owner(f"owner:{key.name}", key_id=key.id)
