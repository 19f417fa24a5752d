"""A node that freezes after accepting a request, and runs the request when it continues."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import databases
from tests.support.server import Server
from tests.support.worker import HandWorker, call

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not databases.POSTGRES, reason="SQLite takes one node")]


def test_an_answer_that_lay_in_a_frozen_node_loses_to_the_one_that_another_node_took(server, tmp_path):
    with Server(tmp_path / "second", beside=server) as healthy, ThreadPoolExecutor(1) as pool:
        api, other = server.start().api(), healthy.start().api(create=False)
        with HandWorker(healthy.url, api.key, capabilities=["llm"]) as model:
            run_id = api.send(api.agent())
            model.calls(call("ask_human", question="Well?"))
            path = f"/asks/{api.open_asks()[0]['id']}/answer"

            server.process.send_signal(signal.SIGSTOP)
            try:
                late = pool.submit(api.post, path, 409, answer="Stale")
                other.post(path, 202, answer="Fresh")
                assert model.finishes() == ["Fresh"]
                assert not late.done()
            finally:
                server.process.send_signal(signal.SIGCONT)

            assert (late.result()["status"], model.unread()) == ("answered", [])
        assert [result["content"] for result in api.events(run_id, "tool_result")] == ["Fresh"]
        assert (api.run(run_id)["state"], server.command("verify")) == ("completed", "")
