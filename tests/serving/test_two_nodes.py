"""Several nodes on one PostgreSQL. `make chaos` breaks them under load."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.chaos import processes
from tests.support import databases
from tests.support.api import Api
from tests.support.needs import need
from tests.support.server import Server
from tests.support.worker import HandWorker, call

pytestmark = pytest.mark.skipif(not databases.POSTGRES, reason="SQLite takes one node")


@pytest.fixture
def nodes(server, tmp_path):
    """Two, started together on an empty database. By mistake, their secret keys differ."""
    need(shutil.which("redis-server"), "Install redis-server to test several nodes.")
    redis = processes.redis(tmp_path, port := processes.free_port()).start()
    server.env["HANDRAIL_REDIS_URL"] = f"redis://127.0.0.1:{port}/0"
    try:
        with Server(tmp_path / "second", beside=server) as second, ThreadPoolExecutor(2) as pool:
            second.env["HANDRAIL_SECRET_KEY"] = "not the first node's"
            yield list(pool.map(Server.start, [server, second]))
    finally:
        redis.kill()


def test_nodes_migrate_once_and_a_run_moves_between_them_also_when_one_is_killed(nodes):
    first, second = nodes
    with psycopg.connect(first.env["HANDRAIL_DATABASE_URL"]) as database:
        applied = database.execute("SELECT app, name FROM django_migrations").fetchall()
    assert len(applied) == len(set(applied)) > 0
    api = first.api()
    with HandWorker(second.url, api.key, capabilities=["llm"]) as model:
        run_id = api.send(api.agent())
        task = model.request()
        with api.http.stream("GET", f"/runs/{run_id}/stream") as stream:
            lines = stream.iter_lines()
            next(line for line in lines if "llm_request" in line)
            delta = {"task_id": task["task_id"], "offset": 0, "text": "Streamed"}
            model.socket.send(json.dumps([None, None, "worker:lobby", "text_delta", delta]))
            assert any("Streamed" in line for line in lines)
        model.say(task, "", call("ask_human", question="Well?"))
        api.post(f"/runs/{run_id}/reply", answer="Yes")
        assert model.request()["step"] == 2
        second.kill()
    with HandWorker(first.url, api.key, capabilities=["llm"]) as model:
        assert model.finishes() == ["Yes"]
    assert (api.run(run_id)["state"], first.command("verify")) == ("completed", "")


def test_what_is_sent_to_both_nodes_at_once_is_done_once(nodes):
    api, once = nodes[0].api(), {"Idempotency-Key": "order-17"}
    agent = api.agent()
    hook = api.post("/hooks", agent_id=agent, name="in")["path"].removeprefix("/api/v1")
    schedule = api.post("/triggers", agent_id=agent, name="yearly", cron="@yearly", message="Go")["id"]
    with Api(nodes[1].url, api.key) as other, ThreadPoolExecutor(4) as pool:

        def on_both(method, path, body, headers=None):
            def send(each):
                return each.http.request(method, path, json=body, headers=headers)

            return sorted(pool.map(send, [api, other, api, other]), key=lambda reply: reply.status_code)

        for path, body in (
            (f"/agents/{agent}/messages", {"content": "Refund"}),
            (hook, {"order": 17}),
            (f"/triggers/{schedule}/fire", {}),
            ("/keys", {"role": "viewer"}),
        ):
            replies = on_both("POST", path, body, once)
            assert {(reply.is_success, reply.text) for reply in replies} == {(True, replies[0].text)}, path
        runs = api.get("/runs")
        assert len(runs) == 3

        for run in runs:
            api.post(f"/runs/{run['id']}/cancel", force=True)
            replies = on_both("POST", f"/runs/{run['id']}/retry", {})
            assert [reply.status_code for reply in replies] == [202, 409, 409, 409]
            assert len({reply.json()["run_id"] for reply in replies}) == 1
        assert len(api.get("/runs")) == 6
