"""One real database for each test process. Tests keep apart by each having tenants of their own."""

import contextlib
import os
import secrets

import pytest
from django.core.management import call_command
from django.db import connection

from tenants.models import Role, Tenant
from tenants.roles import Actor
from tests.support import databases


@pytest.fixture(scope="session")
def database(django_db_blocker):
    url = os.environ.get("HANDRAIL_DATABASE_URL")
    with databases.created(url) if url else contextlib.nullcontext(), django_db_blocker.unblock():
        call_command("migrate", verbosity=0)
        yield
        connection.close()
        if url:
            connection.close_pool()


@pytest.fixture
def admin(database):
    """The admin of a new tenant."""
    return Actor(Tenant.objects.create(slug=f"acme-{secrets.token_hex(4)}"), Role.ADMIN, "admin@example.com")


@pytest.fixture
def outsider(admin):
    """The admin of another tenant, whose slug begins like the first's."""
    return Actor(Tenant.objects.create(slug=f"{admin.tenant.slug}-corp"), Role.ADMIN, "outsider@example.com")
