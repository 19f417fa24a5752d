import pytest

from tests.ag_ui.page import Page
from tests.support.worker import tool
from tests.tokens.conftest import high_rate  # noqa: F401

SHOW = {"description": "Shows an order.", "parameters": {"type": "object", "properties": {"id": {"type": "integer"}}}}


@pytest.fixture
def rules():
    return []


@pytest.fixture
def agent(api, rules):
    retry = {"initial_delay": 0}
    return api.agent("desk", system_prompt="SECRET", retry=retry, policy={"rules": rules})


@pytest.fixture
def shop(connect):
    return connect(tools=[tool("refund", side_effect=True)])


@pytest.fixture
def page_for(api, agent, request):
    def opened(user=None, secret=None, query=None, **options):
        secret = secret or api.post("/tokens", user=user, agents=[agent], expires_in=600)["token"]
        page = Page(api.url, secret, **options, **query or {})
        request.addfinalizer(page.http.close)
        return page

    return opened


@pytest.fixture
def ann(page_for):
    return page_for("ann")
