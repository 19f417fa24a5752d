"""The states that a writer keeps between batches."""

import pytest

from handrail.wire import MIB
from handrail_server.runs.engine.core.state import State
from handrail_server.runs.writer import batch
from handrail_server.runs.writer.recent import Recent, Stored
from tests.support import databases
from tests.support.server import Server
from tests.support.worker import HandWorker, call

on_postgres = pytest.mark.skipif(not databases.POSTGRES, reason="SQLite can't say whether a row has changed")


def test_the_oldest_make_room_and_each_is_given_out_once():
    recent = Recent()
    for id in (1, 2, 3, 4, 1, 1, 5):
        recent.keep(Stored(State(id, agent_id=1), last_sequence=1, size=MIB, transaction=1))
    assert [id for id in (1, 2, 3, 4, 5, 1) if recent.take(id)] == [1, 3, 4, 5]


@on_postgres
def test_a_run_that_one_node_writes_is_never_loaded(api, model, monkeypatch):
    loaded, read_state = [], batch._read_state
    monkeypatch.setattr(batch, "_read_state", lambda text: loaded.append(state := read_state(text)) or state)
    run_id = api.send(api.agent())
    model.calls(call("list_agents"))
    model.finishes()
    assert api.run(run_id)["state"] == "completed"
    assert [state for state in loaded if state.run.id == run_id] == []


@on_postgres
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
