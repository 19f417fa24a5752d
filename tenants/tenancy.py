"""Creating and finding tenants. These functions check no permission, so their callers must."""

import re

from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.dispatch import Signal

from handrail_server.tenants import audit
from handrail_server.tenants.base.errors import Invalid, NotFound
from handrail_server.tenants.base.schemas import suggest
from handrail_server.tenants.models import Role, Tenant
from handrail_server.tenants.roles import Actor, Owner

_SLUG = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")

COMMAND_LINE = "cli"
"""The audit log's name for whoever runs `handrail` on the server."""
COMMAND_LINE_OWNER = Owner(COMMAND_LINE)

tenant_created = Signal()
"""Sent with `tenant`, in the transaction that creates it. Other packages use it to add a new tenant's first rows."""


def create_tenant(slug: str, *, by: str = COMMAND_LINE) -> Tenant:
    if not _SLUG.fullmatch(slug):
        raise Invalid.field("slug", "must be 1 to 63 lower-case letters and digits, with hyphens only between them")
    try:
        with transaction.atomic():
            tenant = Tenant.objects.create(slug=slug)
            tenant_created.send(Tenant, tenant=tenant)
            audit.record(Actor(tenant, Role.ADMIN, by), "tenant.create", f"tenant:{tenant.id}", slug=slug)
    except IntegrityError:
        raise Invalid.field("slug", f"a tenant is already called '{slug}'. Choose another slug.") from None
    return tenant


def find_tenant(slug: str) -> Tenant | None:
    return Tenant.objects.filter(slug=slug).first() if _SLUG.fullmatch(slug) else None


def get_tenant(slug: str) -> Tenant:
    """For the command line only, because the error names other tenants. Pages and routes use `find_tenant`."""
    if tenant := find_tenant(slug):
        return tenant
    slugs = list_tenants().values_list("slug", flat=True)
    advice = suggest(slug, slugs) if slugs else "Create one with `handrail tenant create SLUG`."
    raise NotFound(f"There is no tenant {slug[:100]!r}. {advice}")


def list_tenants() -> QuerySet[Tenant]:
    return Tenant.objects.order_by("slug")


def command_line_actor(slug: str) -> Actor:
    """Anyone who can run commands on the server has its database and secrets, so they act as an admin of any tenant."""
    return COMMAND_LINE_OWNER.as_admin_of(get_tenant(slug))
