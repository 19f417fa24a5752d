"""An eval on a server that is killed, or restored from a backup."""

import shutil

import pytest

from tests.runs.evals.desk import Desk
from tests.runs.evals.suites.conftest import Suite
from tests.support import databases
from tests.support.api import Api
from tests.support.server import Server
from tests.support.worker import HandWorker

pytestmark = [pytest.mark.slow, pytest.mark.database]


def test_after_a_kill_no_case_is_lost_or_counted_twice(server):
    server.env["HANDRAIL_LEASE_SECONDS"] = "2"
    api = server.start().api()
    join = {"capabilities": ["llm"], "worker_id": "models", "instance_id": "same-process"}
    with HandWorker(server.url, api.key, **join) as model:
        desk = Desk(api, model, None)
        runs = [desk.record(message=f"Case {number}") for number in range(12)]
        eval = desk.start(runs)
        for _ in range(3):
            model.say(stored := model.request(), "Done.")
        kept, _lost = model.request(), model.request()
        server.kill()

    server.start()
    with HandWorker(server.url, api.key, **join, attempt=1, tasks=[stored["task_id"], kept["task_id"]]) as model:
        model.say(stored, "Done.")
        model.say(kept, "Done.")
        again = [model.request() for _ in range(8)]
        for task in again:
            model.say(task, "Done.")
        ended = desk.ended(eval)
        assert model.unread() == []

    assert len({task["messages"][0]["content"] for task in (stored, kept, *again)}) == 10
    assert {id: case["outcome"] for id, case in desk.cases(eval).items()} == dict.fromkeys(runs, "same")
    assert (ended["totals"]["same"], ended["totals"]["draft"]["model_calls"]) == (12, 12)
    assert "Traceback" not in server.log


@pytest.mark.nightly
def test_a_restore_keeps_suites_and_feedback_and_a_running_eval_goes_on(server, tmp_path):
    api, file = server.start().api(), str(tmp_path / "backup.db")
    with HandWorker(server.url, api.key, capabilities=["llm"]) as model:
        desk = Desk(api, model, None)
        runs = [desk.record(message=text) for text in ("One", "Two")]
        suite = Suite(desk)
        for run in runs:
            suite.add(run, {"kind": "output_contains", "text": "done"})
        api.post(f"/runs/{runs[0]}/feedback", thumb="down", comment="Curt.")
        paths = (suite.path, f"{suite.path}/runs", f"/runs/{runs[0]}/feedback")
        before, eval = [api.get(path) for path in paths], suite.start()
        model.say(model.requests(2)["One"], "Done.")
        server.command("backup", file)
    server.kill()

    with Server(tmp_path / "new") as new:
        shutil.copytree(server.folder / "data", new.folder / "data", ignore=shutil.ignore_patterns("*.sqlite3*"))
        databases.copy_template(new.env)
        new.command("restore", file)
        with Api(new.start().url, api.key) as desk.api, HandWorker(new.url, api.key, capabilities=["llm"]) as model:
            model.say(model.requests(1)["Two"], "Done.")

            assert {id: case["outcome"] for id, case in desk.cases(eval).items()} == dict.fromkeys(runs, "same")
            assert desk.ended(eval)["passed"]
            assert [desk.api.get(path) for path in paths] == before
