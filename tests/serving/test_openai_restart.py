"""A held request's reply outlasts its node, and is taken up at that node or at another."""

import contextlib
import shutil
from pathlib import Path

import openai
import pytest

from tests.openai_api.program import Program, calls_of, error_of, text_of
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


@pytest.mark.nightly
def test_an_approved_reply_from_a_backup_is_not_released_a_second_time(server, tmp_path):
    server.env["HANDRAIL_MAX_HOLD_SECONDS"] = "1"
    api, file = server.start().api(), str(tmp_path / "backup.db")
    api.agent("helper")
    api.put("/policy", rules=[{"tool": "pay", "verdict": "ask"}])
    with Program(server.url, api.key) as program, HandWorker(server.url, api.key, capabilities=["llm"]) as model:
        held = program.asks()
        model.calls(call("pay"))
        assert error_of(held) == (403, "approval_pending")
        api.post(f"/asks/{api.open_asks()[0]['id']}/approve")
        server.command("backup", file)
        assert calls_of(program.asks()) == [("pay", {})]
    server.kill()

    with Server(tmp_path / "restored") as restored:
        (data := Path(restored.env["HANDRAIL_DATA_DIR"])).mkdir(mode=0o700, parents=True)
        for keys in Path(server.env["HANDRAIL_DATA_DIR"]).glob("vault-keys"):
            shutil.copy(keys, data)
        restored.migrates = True
        restored.command("restore", file)
        url = restored.start().url
        with Program(url, api.key) as program, HandWorker(url, api.key, capabilities=["llm"]) as model:
            again = program.asks()
            model.finishes("Anew.")
            assert text_of(again) == "Anew."
