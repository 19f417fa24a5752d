"""A conversation that the writers of two nodes change in turn."""

import pytest

from tests.support import databases
from tests.support.server import Server
from tests.support.worker import HandWorker, call


@pytest.mark.skipif(not databases.POSTGRES, reason="SQLite has only one node")
@pytest.mark.slow
def test_a_question_that_another_node_has_stored_meanwhile_can_be_answered(server, tmp_path):
    with Server(tmp_path / "second", beside=server) as second:
        api = server.start().api()
        with HandWorker(second.start().url, api.key, capabilities=["llm"]) as model:
            run_id = api.send(api.agent())
            model.calls(call("ask_human", question="Well?"))
            api.post(f"/runs/{run_id}/reply", answer="Yes")
            assert model.finishes() == ["Yes"]
        assert (api.run(run_id)["state"], server.command("verify")) == ("completed", "")
