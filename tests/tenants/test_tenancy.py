"""Creating and finding tenants."""

import pytest

from handrail_server.tenants import audit, tenancy
from handrail_server.tenants.base.errors import Invalid, NotFound


def test_a_new_tenant_is_found_by_its_slug_and_its_log_begins_with_its_creation(admin):
    tenant = tenancy.create_tenant(f"{admin.tenant.slug}-labs")

    assert tenancy.get_tenant(tenant.slug) == tenant
    [entry] = audit.list_entries(tenancy.command_line_actor(tenant.slug))
    assert (entry.actor, entry.action, entry.target) == ("cli", "tenant.create", f"tenant:{tenant.id}")


def test_a_taken_slug_is_refused(admin):
    with pytest.raises(Invalid, match="already called"):
        tenancy.create_tenant(admin.tenant.slug)


@pytest.mark.parametrize("slug", ["", "Acme", "a b", "-a", "a-", "a\n", "a\x00", "\ud800", "a" * 64])
def test_what_is_not_a_slug_is_neither_created_nor_found(database, slug):
    with pytest.raises(Invalid, match="lower-case"):
        tenancy.create_tenant(slug)
    with pytest.raises(NotFound):
        tenancy.get_tenant(slug)


def test_a_mistyped_slug_gets_a_suggestion(admin):
    with pytest.raises(NotFound, match=f"Did you mean '{admin.tenant.slug}'"):
        tenancy.get_tenant(admin.tenant.slug + "x")
