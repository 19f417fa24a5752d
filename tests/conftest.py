"""One real database for each test process. Tests keep apart by each having tenants of their own."""

import contextlib
import gc
import os
import secrets

import pytest
from django.core.management import call_command
from django.db import connection

from handrail_server.tenants.base import clock, pubsub
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.models import Role, Tenant
from handrail_server.tenants.roles import Actor
from tests.support import databases
from tests.support.api import Api
from tests.support.node import running_node
from tests.support.server import Server
from tests.support.worker import HandWorker

SLOW = (
    "tests/access/",
    "tests/browser/",
    "tests/dashboard/cli/",
    "tests/oidc/",
    "tests/sdk/test_processes.py",
    "tests/serving/",
    "tests/workers/hosted/test_process.py",
)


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


@pytest.fixture(scope="session")
def node(database):
    """A real server inside this process, with its hosted worker."""
    with running_node() as server:
        yield server


@pytest.fixture
def api_as(node):
    """Makes a REST client with a new key of the actor's tenant."""
    with contextlib.ExitStack() as stack:
        yield lambda actor, role="admin": stack.enter_context(Api(node.url, api_keys.create_key(actor, role, role)[1]))


@pytest.fixture
def api(api_as, admin):
    return api_as(admin)


@pytest.fixture
def connect(api):
    """Joins a worker that the test drives by hand."""
    with contextlib.ExitStack() as stack:
        yield lambda key=api.key, **join: stack.enter_context(HandWorker(api.url, key, **join))


@pytest.fixture
def model(connect):
    """The test plays the model of every agent whose model is not in the vault."""
    return connect(capabilities=["llm"])


@pytest.fixture
def pass_time(node):
    """Moves the clock of runs and timers forward, by seconds."""

    def forward(seconds):
        clock.skew_ms += round(seconds * 1000)
        pubsub.publish(pubsub.Changed(0, frozenset({"timers"})))

    yield forward
    clock.skew_ms = 0


@pytest.fixture
def server(tmp_path):
    """A `handrail serve` process with a database of its own, not yet started."""
    with Server(tmp_path) as process:
        yield process


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(SLOW):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """As `handrail serve` does: the collector needn't walk all that was imported, again and again."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
