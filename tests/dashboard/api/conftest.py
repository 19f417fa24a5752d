import json
import secrets

import pytest
from django.apps import apps
from django.test import Client

from handrail_server.agents import actions
from handrail_server.tenants.accounts import members
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.vault import credentials, vault_models
from tests.access.conftest import changing_home, mcp_url  # noqa: F401


class Bearer:
    """Calls the API with a new key of the given role."""

    def __init__(self, admin, role="admin"):
        self.key, self.secret = api_keys.create_key(admin, None, role)

    def __call__(self, method, path, body=None, headers=None):
        content = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body)
        headers = {"Authorization": f"Bearer {self.secret}", **(headers or {})}
        return Client().generic(method, f"/api/v1{path}", content, "application/json", headers=headers)


@pytest.fixture(autouse=True)
def without_middleware(settings):
    """The server runs the API without middleware, so these tests do too."""
    settings.MIDDLEWARE = []


@pytest.fixture
def api(admin):
    return Bearer(admin)


@pytest.fixture
def ids(admin):
    """One object of each kind in the admin's tenant, by the first part of its route."""
    return {
        "agents": actions.create_agent(admin, {"name": "taken"}).id,
        "credentials": credentials.create_credential(admin, "taken", "sk-test").id,
        "models": vault_models.create_model(admin, {"name": "taken", "provider": "scripted"}).id,
        "keys": api_keys.create_key(admin, "taken", "viewer")[0].id,
        "members": members.add_member(admin, f"{secrets.token_hex(4)}@example.com", "viewer").id,
    }


@pytest.fixture
def stored(admin):
    """Reads all that is stored for the admin's tenant, to show that a request wrote nothing."""
    tables = [model for model in apps.get_models() if any(field.name == "tenant" for field in model._meta.fields)]

    def read():
        admin.tenant.refresh_from_db()
        rows = [list(table.objects.filter(tenant=admin.tenant).order_by("pk").values()) for table in tables]
        return admin.tenant.config_version, rows

    return read
