"""What `back_office` stored in a release is still there, and all that waited goes on.

Tokens, totals and held requests expire, so the server's clock is set back to the time of the freeze.
"""

import io
import sys
import time
from types import SimpleNamespace

import pytest
from PIL import Image

from tests.ag_ui.page import Page, result
from tests.mcp_endpoint.client import McpClient
from tests.openai_api.program import Program, calls_of, text_of
from tests.releases import back_office, stored
from tests.releases.back_office import USER
from tests.support.api import Api
from tests.support.server import Server
from tests.support.waiting import until
from tests.support.worker import HandWorker, call

pytestmark = [pytest.mark.slow, pytest.mark.database]

RELEASES = [release for release in stored.RELEASES if release.name != "0.1.0"]
_WITH_SKEW = """
from handrail_server.tenants.base import clock
clock.skew_ms = {}
import handrail_server.dashboard.cli.__main__
"""


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_releases_back_office_opens_whole_and_its_work_goes_on(release, tmp_path):
    frozen = stored.read(release / f"{stored.DATABASE}.json")
    facts = frozen["back_office"]
    skew_ms = facts["frozen_at_ms"] - time.time_ns() // 1_000_000
    with Server(tmp_path, [sys.executable, "-c", _WITH_SKEW.format(skew_ms)]) as server:
        server.env |= frozen["env"]
        server.migrates = True
        stored.load_database(release, server)
        with Api(server.start().url, facts["key"]) as api:
            for route, old in facts["shown"].items():
                assert stored.as_far_as(api.request("GET", route), old) == old, route
            files_open(api, facts)
            with HandWorker(api.url, api.key, **back_office.JOIN) as worker:
                evals_go_on(api, worker, facts)
                the_total_still_counts(api, worker, facts)
                people_decide(api, server.api(back_office.SLUG, create=False), worker, facts)
                the_served_agent_goes_on(api, worker, facts)
                callers_come_back(api, worker, facts)
                api.post("/tools/post/resume")
                runs_one_call(api, worker, facts["runs"]["pause"], "post")
            the_user_is_erased(api, facts)
        server.wait_until_chained()
        server.command("verify")


def runs_one_call(api, worker, run_id, name):
    task = worker.tool_task()
    assert task["tool_name"] == name
    worker.returns(task, f"ran {name}")
    assert worker.finishes() == [f"ran {name}"]
    api.reaches(run_id, "completed")


def files_open(api, facts):
    ledger, picture = (api.http.get(f"/files/{id}/content").content for id in facts["files"])
    assert (ledger, Image.open(io.BytesIO(picture)).size) == (back_office.LEDGER, (8, 8))
    api.post("/models", name="absent", provider="scripted", model_id="scripted")
    assert "ledger.csv" in api.reaches(facts["runs"]["files"], "completed")["output"]


def evals_go_on(api, worker, facts):
    def totals_of(eval_id):
        for _ in range(2):
            is_first_step = len((task := worker.request())["messages"]) == 1
            worker.say(task, "Bought.", *([call("spend", usd=60)] if is_first_step else []))
        until(lambda: api.get(f"/evals/{eval_id}")["status"] == "completed")
        return api.get(f"/evals/{eval_id}")["totals"]

    assert totals_of(facts["running_eval"])["same"] == 1
    assert totals_of(api.post("/evals", agent="helper", runs={"suite": "purchases"})["id"])["checks"]["passed"] == 1
    assert api.get(f"/agents/{facts['agent']}/versions")[0]["stats"]["thumbs_down"] == 1


def the_total_still_counts(api, worker, facts):
    run_id = api.send(facts["agent"], "Buy another", user=USER, conversation_key="chair")
    assert worker.calls(call("spend", usd=60))["messages"][0]["content"] == "Buy a chair"
    worker.finishes()
    api.reaches(run_id, "completed")
    until(lambda: [each["verdict"] for each in api.get("/calls", tool="spend", user=USER)] == ["deny", "allow"])


def people_decide(api, colleague, worker, facts):
    run_id = facts["runs"]["second approver"]
    approve = f"/asks/{api.run(run_id)['waiting_for']['ask_id']}/approve"
    api.post(approve, 409)
    colleague.post(approve)
    runs_one_call(api, worker, run_id, "transfer")

    run_id = facts["runs"]["confirmation"]
    with Api(api.url, facts["token"]) as browser:
        browser.post(f"/asks/{browser.run(run_id)['waiting_for']['ask_id']}/approve")
        browser.get(f"/runs/{facts['runs']['second approver']}", 404)
    runs_one_call(api, worker, run_id, "close")


def the_served_agent_goes_on(api, worker, facts):
    run_id = facts["runs"]["served agent"]
    api.post(f"/asks/{api.run(run_id)['waiting_for']['ask_id']}/approve")
    (released,) = (task := worker.push("llm_task"))["released"]
    assert released["arguments"] == {"amount": 70}
    worker.say(task, results=[{"id": released["id"], "content": "Paid"}], all_calls_shown=True)
    assert worker.finishes() == ["Paid"]
    api.reaches(run_id, "completed")


def callers_come_back(api, worker, facts):
    page = Page(api.url, facts["token"], "helper")
    stream = page.run(result(facts["page_call"], "Shown"), tools=back_office.PAGE_TOOLS)
    assert (worker.finishes(), stream.end()) == (["Shown"], {"type": "success"})

    with Api(api.url, facts["bound_key"]) as bound:
        bound.get("/runs", 403)
    pending = SimpleNamespace(**facts["mcp_call"])
    api.post(f"/asks/{pending.ask_id}/approve", user=USER)
    worker.returns(worker.tool_task(), "Closed")
    assert McpClient(api.url, facts["bound_key"]).fetch(pending, USER).text == "Closed"

    with Program(api.url, facts["bound_key"]) as program:
        api.post(f"/asks/{api.open_asks()[0]['id']}/approve")
        assert calls_of(program.asks(back_office.HELD_REQUEST)) == [("pay", {"amount": 900})]
        reply = program.asks(back_office.RELEASED_REQUEST, *facts["results"])
        assert (worker.finishes("Good."), text_of(reply)) == (["Nothing is owed"], "Good.")
    api.reaches(facts["runs"]["released call"], "completed")


def the_user_is_erased(api, facts):
    assert "Buy a chair" in api.http.get(f"/end-users/{USER}").text
    api.delete(f"/end-users/{USER}")
    until(lambda: api.http.get(f"/files/{facts['files'][0]}").status_code == 404)
    until(lambda: not api.get("/runs", q="chair"))
