"""The tests of a module share their tenants, because setting one up takes longer than trying a route."""

import secrets

import pytest

from handrail_server.runs.actions import budgets as budget_actions
from tests.access.home import Home
from tests.access.table import INSTALLATION, PAGES, REST
from tests.support.installation import reset_installation


@pytest.fixture(scope="module")
def mcp_url():
    from tests.mcp.server import running_remote  # Importing `mcp` takes seconds, which collection shouldn't.

    with running_remote() as remote:
        yield remote.url


@pytest.fixture(scope="module")
def changing_home(node, mcp_url):
    """The tenant for routes that change something."""
    with Home(node.url, mcp_url, f"acme-{secrets.token_hex(4)}") as home:
        yield home


@pytest.fixture(scope="module")
def still_home(node, mcp_url):
    """The tenant for routes that only read. It has one of each object and never grows, so its pages stay quick."""
    with Home(node.url, mcp_url, f"acme-{secrets.token_hex(4)}") as home:
        for route in REST + INSTALLATION + PAGES:
            if route.method == "GET":
                route.filled(home.things)
        yield home


@pytest.fixture
def home(route, still_home, changing_home):
    yield changing_home if route.method in ("POST", "PUT", "DELETE") else still_home
    if "installation" in route.address:
        reset_installation()
    if "budget" in route.address:  # A budget would block the runs of later tests, whose model has no price.
        budget_actions.set_budget(changing_home.admin, None)


@pytest.fixture(scope="module")
def abroad(still_home):
    """Another tenant, whose slug starts with the slug of `still_home`."""
    with Home(still_home.url, still_home.mcp_url, f"{still_home.things.tenant}-corp") as home:
        yield home
