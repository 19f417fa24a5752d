import pytest

from tests.runs.evals.desk import Desk
from tests.support.worker import tool


@pytest.fixture
def desk(api, model, connect):
    return Desk(api, model, connect(tools=[tool("look_up"), tool("refund", side_effect=True)]))


@pytest.fixture
def priced(desk):
    """The desk, with a model that costs a dollar for a thousand output tokens, and nothing for input."""
    with desk.priced():
        yield desk
