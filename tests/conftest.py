"""The fixtures that most tests use, and the markers that decide where a test runs.

Each test process has one real database and one node. Tests don't disturb each other, because each has its own tenants.
"""

import ast
import contextlib
import functools
import gc
import os
import re
import secrets
from datetime import timedelta

import pytest
from django.db import connection

from handrail_server.tenants.base import clock, pubsub
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.models import Role, Tenant
from handrail_server.tenants.roles import Actor
from tests.support import databases
from tests.support.api import Api
from tests.support.node import running_node, stop_recurring_work
from tests.support.server import Server
from tests.support.worker import HandWorker

MARKED_PATHS = {
    "clients": ("tests/clients/",),
    "slow": (
        "tests/access/",
        "tests/browser/",
        "tests/dashboard/cli/",
        "tests/oidc/",
        "tests/sdk/test_processes.py",
        "tests/serving/",
        "tests/workers/hosted/test_process.py",
    ),
    "database": (
        "tests/integrations/",
        "tests/retention/",
        "tests/runs/actions/",
        "tests/runs/limits/",
        "tests/runs/queries/",
        "tests/runs/search/",
        "tests/runs/writer/",
        "tests/tenants/",
    ),
    "nightly": (
        "tests/access/test_table.py::test_junk_in_any_parameter_or_field_is_no_crash",
        "tests/browser/test_every_page.py",
        "tests/dashboard/cli/",
        "tests/docs/test_snippets.py::test_a_snippet_that_fails_quietly_or_strays_is_caught",
        "tests/serving/deploy/",
        "tests/serving/limits/test_each.py",
        "tests/serving/test_backup_and_prune.py",
        "tests/serving/test_crashes.py::test_three_hundred_turns",
        "tests/serving/test_customers.py",
        "tests/serving/test_first_steps.py",
        "tests/serving/test_init_providers.py",
        "tests/serving/test_installed.py",
        "tests/serving/test_pgbouncer.py",
        "tests/serving/test_serve.py",
        "tests/serving/test_vault_rotation.py",
    ),
}
"""Every test under these paths gets the marker. pyproject.toml says what each marker means."""

_DATABASE_CODE = re.compile(r"\bPOSTGRES\b|\.vendor\b|\btogether\(")


@pytest.fixture(scope="session")
def database(django_db_blocker):
    """This process's database, which Django's models use."""
    url = os.environ.get("HANDRAIL_DATABASE_URL")
    with databases.created(url) if url else contextlib.nullcontext(), django_db_blocker.unblock():
        databases.copy_template(os.environ)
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
    """The admin of another tenant, whose slug starts with the first tenant's slug."""
    return Actor(Tenant.objects.create(slug=f"{admin.tenant.slug}-corp"), Role.ADMIN, "outsider@example.com")


@pytest.fixture(scope="session")
def shared_node(database):
    with running_node() as server:
        yield server


@pytest.fixture(scope="module")
def node(shared_node):
    """A real server inside this process, with its hosted worker."""
    yield shared_node
    stop_recurring_work()


@pytest.fixture
def api_as(node):
    """A function that makes a REST client, with a new key of the given actor's tenant."""
    with contextlib.ExitStack() as stack:
        yield lambda actor, role="admin": stack.enter_context(Api(node.url, api_keys.create_key(actor, role, role)[1]))


@pytest.fixture
def api(api_as, admin):
    """A REST client for the tenant of `admin`."""
    return api_as(admin)


@pytest.fixture
def connect(api):
    """A function that connects a worker, which the test then drives by hand."""
    with contextlib.ExitStack() as stack:
        yield lambda key=api.key, **join: stack.enter_context(HandWorker(api.url, key, **join))


@pytest.fixture
def model(connect):
    """A worker through which the test plays the model, for every agent whose model is not in the vault."""
    return connect(capabilities=["llm"])


@pytest.fixture
def pass_time(node):
    """A function that moves the clock of runs and timers forward by some seconds."""

    def forward(seconds):
        clock.skew_ms += round(seconds * 1000)
        pubsub.publish(pubsub.Changed(0, frozenset({"timers"})))

    yield forward
    clock.skew_ms = 0


@pytest.fixture
def new_month(pass_time):
    """Moves the clock to the start of the next month, so that a test can pass time without getting a new budget."""
    now = clock.now()
    start = (now.replace(day=1) + timedelta(days=31)).replace(day=1, hour=0, minute=0, second=1)
    pass_time((start - now).total_seconds())


@pytest.fixture
def server(tmp_path):
    """A `handrail serve` process with a database of its own, not yet started."""
    with Server(tmp_path) as process:
        yield process


def pytest_configure(config):
    gc.set_threshold(20_000, 20, 20)  # As in `handrail serve`.
    paths = [path for paths in MARKED_PATHS.values() for path in paths]
    if missing := [path for path in paths if not (config.rootpath / path.partition("::")[0]).exists()]:
        raise pytest.UsageError(f"MARKED_PATHS in tests/conftest.py names {missing}, which no longer exist.")
    config.add_cleanup((stack := contextlib.ExitStack()).close)
    stack.enter_context(databases.shared_templates())


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, so that a core has work while a test waits for a timer or a process."""
    return os.cpu_count() + 1


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects by marker.
def pytest_collection_modifyitems(items):
    for item in items:
        for marker, paths in MARKED_PATHS.items():
            if item.nodeid.startswith(paths):
                item.add_marker(marker)
        if item.get_closest_marker("skipif") or item.originalname in _tests_that_depend_on_the_database(item.path):
            item.add_marker("database")


@functools.cache
def _tests_that_depend_on_the_database(path):
    """The names of a file's tests that ask which database they have, or race for locks with `together`.

    If a helper or a fixture in the file does so, all its tests count. The manual's tests never do: on PostgreSQL they
    run every example, and on SQLite only some of the same ones.
    """
    if path.parent.match("tests/docs") or not _DATABASE_CODE.search(source := path.read_text()):
        return set()
    code = [(getattr(node, "name", ""), ast.unparse(node)) for node in ast.parse(source).body]
    matching = {name for name, text in code if _DATABASE_CODE.search(text)}
    return matching if all(name.startswith("test_") for name in matching) else {name for name, _ in code}


def pytest_collection_finish():
    """Keeps the garbage collector from scanning all that was imported, as `handrail serve` does."""
    gc.freeze()
