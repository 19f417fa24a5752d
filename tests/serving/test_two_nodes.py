import pytest

from tests.support import databases
from tests.support.server import Server
from tests.support.worker import HandWorker, call


@pytest.mark.skipif(not databases.POSTGRES, reason="SQLite takes one node")
def test_a_run_moves_between_nodes_also_when_one_is_killed(server, tmp_path):
    api = server.start().api()
    with Server(tmp_path / "second", beside=server) as second:
        second.start()
        with HandWorker(second.url, api.key, capabilities=["llm"]) as model:
            run_id = api.send(api.agent())
            model.calls(call("ask_human", question="Well?"))
            api.post(f"/runs/{run_id}/reply", answer="Yes")
            assert model.request()["step"] == 2
            second.kill()
    with HandWorker(server.url, api.key, capabilities=["llm"]) as model:
        assert model.finishes() == ["Yes"]
    assert (api.run(run_id)["state"], server.command("verify")) == ("completed", "")
