"""A held request's reply outlasts its node, and is taken up at that node or at another."""

import contextlib

import openai

from tests.openai_api.program import Program, calls_of, text_of
from tests.support import databases
from tests.support.api import Api
from tests.support.server import Server
from tests.support.worker import HandWorker, call


def test_the_same_request_takes_up_an_edited_call_after_its_node_was_killed(server, tmp_path):
    with contextlib.ExitStack() as stack:
        api, other = server.start().api(), server
        if databases.POSTGRES:
            other = stack.enter_context(Server(tmp_path / "second", beside=server)).start()
        api.agent("helper")
        api.put("/policy", rules=[{"tool": "pay", "verdict": "ask"}])
        near, far = (stack.enter_context(Program(node.url, api.key)) for node in (server, other))
        with HandWorker(other.url, api.key, capabilities=["llm"]) as model:
            held = near.asks()
            model.calls(call("pay", amount=900))
            (ask,) = api.open_asks()
            twin = far.asks()  # The first request still listens, so this one gets a run of its own.
            model.finishes("Anew.")
            assert text_of(twin) == "Anew."

        server.kill()
        assert isinstance(held.exception(30), openai.APIConnectionError)
        if other is server:
            server.start()
        again = far.asks()
        stack.enter_context(Api(other.url, api.key)).post(f"/asks/{ask['id']}/approve", arguments={"amount": 90})
        assert calls_of(again) == [("pay", {"amount": 90})]
    assert server.command("verify") == ""
