"""Fixtures for an installation that hosts many customers: its owner, shared workers, and new tenants."""

import contextlib
import secrets

import pytest

from handrail_server.runs.models import Task
from handrail_server.tenants import owner_actions, tenancy
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.models import Tenant
from tests.support.api import Api
from tests.support.installation import reset_installation


@pytest.fixture
def owner(node):
    # Otherwise a shared worker would be sent the calls that earlier tests left queued.
    for id in Tenant.objects.filter(id__in=Task.objects.values("tenant_id")).values_list("id", flat=True):
        owner_actions.suspend(tenancy.COMMAND_LINE_OWNER, id)
    with Api(node.url, api_keys.create_installation_key(tenancy.COMMAND_LINE_OWNER, "sign-up", "owner")[1]) as api:
        yield api
    reset_installation()


@pytest.fixture
def share(owner, connect):
    """Returns a function that connects a shared worker."""
    key = owner.post("/installation/keys", role="worker")["key"]
    return lambda **join: connect(key, **join)


@pytest.fixture
def customer(owner):
    """Returns a function that creates a tenant, and gives a REST client for its admin."""
    with contextlib.ExitStack() as stack:

        def create():
            tenant = owner.post("/tenants", slug=f"customer-{secrets.token_hex(4)}")
            api = stack.enter_context(Api(owner.url, tenant["key"]))
            api.slug, api.path = tenant["slug"], f"/tenants/{tenant['id']}"
            return api

        yield create
