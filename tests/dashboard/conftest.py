import pytest

from tests.dashboard.pages.people import Person
from tests.runs.family import Family
from tests.support.worker import call, tool


@pytest.fixture
def boss(admin):
    """A signed-in admin. The fixture `admin` is an actor, which can't open pages."""
    return Person(admin, "admin")


@pytest.fixture
def operator(admin):
    return Person(admin, "operator")


@pytest.fixture
def viewer(admin):
    return Person(admin, "viewer")


@pytest.fixture
def agent(api):
    return api.agent("helper")


@pytest.fixture
def family(api, model):
    return Family(api, model)


@pytest.fixture
def ask(api, model, agent):
    """Starts a run that asks a person something, and returns the ask."""

    def asking(question="Which colour?", **arguments):
        run_id = api.send(agent)
        model.calls(call("ask_human", question=question, **arguments))
        return {"id": api.run(run_id)["waiting_for"]["ask_id"], "run_id": run_id}

    return asking


@pytest.fixture
def lost_call(api, model, agent, connect):
    worker = connect(tools=[tool("refund", side_effect=True)])
    api.send(agent)
    model.calls(call("refund", order=1042))
    worker.tool_task()
    worker.close()
    return api.open_asks()[0]
