"""The database of each release opens with all its data, and its unfinished runs resume."""

import hmac
import json
import re
from collections import Counter

import httpx2
import pytest

from tests.releases import parking, stored
from tests.support.api import Api
from tests.support.provider import MockProvider
from tests.support.waiting import until
from tests.support.worker import HandWorker

pytestmark = [pytest.mark.slow, pytest.mark.database]

OUTCOMES = {
    "question": "Teal",
    "queued": "queued",
    "approval": "ran refund ran mail",
    "lost call": "Charged by hand",
    "limit": "clerk",
    "child's question": "Teal",
    "parent's answer": "completed",
    "deferred result": "Shipped late",
    "tool": "Shipped before",
    "child": "Thought before",
    "blocked": "blocked",
    "timer": "20",
    "retry": "retry",
    "tool's approval": "ran mail",
    "created agent": "Teal",
    "background child": "Teal",
}
"""Text that each run's output must contain, if a release has that run. The test's model repeats what it last read."""


@pytest.mark.parametrize("release", stored.RELEASES, ids=lambda path: path.name)
def test_a_releases_database_opens_whole_and_its_runs_resume(server, release):
    frozen = stored.read(release / f"{stored.DATABASE}.json")
    server.env |= frozen["env"] | {"HANDRAIL_LEASE_SECONDS": "120"}
    server.migrates = True
    stored.load_database(release, server)
    with Api(server.start().url, frozen["key"]) as api:
        for route, old in frozen["shown"].items():
            assert stored.as_far_as(api.request("GET", route), old) == old, route
        assert resume(api, frozen) == {"refund": 1, "mail": 2 if "tool's approval" in frozen["runs"] else 1}
        for name in frozen["runs"].keys() - {"completed", "failed", "cancelled", "cancelling"}:
            assert OUTCOMES[name] in api.reaches(frozen["runs"][name], "completed")["output"], name
        assert api.run(frozen["runs"]["cancelling"])["state"] == "cancelled"
        all_calls_are_listed(api)
        old_runs_are_replayed(api, frozen)
        use_what_was_kept(api, frozen)
    server.wait_until_chained()
    done = server.run("verify")
    assert (done.returncode, "Not chained" in done.stderr, "Head of the audit log" in done.stderr) == (0, False, True)


def resume(api, frozen):
    """Gives every run what it waits for, until all have ended. Returns how often each tool was called."""
    held, called = frozen["held"], Counter()
    tasks = [held[name]["task_id"] for name in ("tool", "cancelling", "model")]
    with HandWorker(api.url, api.key, **parking.JOIN, tasks=tasks) as worker:
        worker.returns(held["tool"], "Shipped before")
        worker.returns(held["cancelling"], "Shipped before")
        worker.say(held["model"], "Thought before")
        api.post(f"/calls/{held['deferred']['idempotency_key']}/result", result="Shipped late")
        for ask in api.get("/asks", status="open"):
            if answer := {"question": "Teal", "lost_call": "Charged by hand"}.get(ask["kind"]):
                api.post(f"/asks/{ask['id']}/answer", answer=answer)
            else:
                api.post(f"/asks/{ask['id']}/approve")

        def all_have_ended():
            while pushes := worker.unread():
                if pushes[0][0] == "tool_task":
                    called[name := (task := worker.tool_task())["tool_name"]] += 1
                    worker.returns(task, f"ran {name}")
                else:
                    messages = (task := worker.request())["messages"]
                    spoke = max((n for n, m in enumerate(messages) if m["role"] == "assistant"), default=-1)
                    worker.say(task, " ".join(message["content"] for message in messages[spoke + 1 :]))
            return all(run["ended_at"] for run in api.get("/runs"))

        until(all_have_ended, 60)
    return called


def all_calls_are_listed(api):
    until(lambda: not api.get("/calls/count")["index_behind"])
    calls = api.get("/calls", limit=1000)
    events = (event for run in api.get("/runs") for event in api.get(f"/runs/{run['id']}/events"))
    assert len(calls) == sum(event["event_type"] == "tool_call" for event in events)
    assert not [call for call in calls if call["outcome"] in ("waiting", "running") or call["verdict"] is None]
    assert all(call["approvers"] for call in calls if (call["verdict"], call["outcome"]) == ("ask", "succeeded"))


def old_runs_are_replayed(api, frozen):
    clerk, run_id = frozen["agents"]["clerk"], frozen["runs"]["completed"]
    stats = api.get(f"/agents/{clerk}/versions")[0]["stats"]
    assert (stats["failed"], stats["cancelled"]) == (1, 2)
    with HandWorker(api.url, api.key, **parking.JOIN) as worker:
        fork = api.post(f"/runs/{run_id}/fork", step=1)["run_id"]
        assert "idle" in worker.finishes()[0]
        api.reaches(fork, "completed")
        eval_id = api.post("/evals", agent=clerk, runs=[run_id])["id"]
        for _ in range(2):
            worker.finishes("No help is needed.")
        until(lambda: api.get(f"/evals/{eval_id}")["status"] == "completed")
    (case,) = api.get(f"/evals/{eval_id}/cases")
    assert [(each["step"], each["kind"]) for each in case["report"]["differences"]] == [(1, "calls")]


def use_what_was_kept(api, frozen):
    clerk = frozen["agents"]["clerk"]
    assert [memory["title"] for memory in api.get(f"/agents/{clerk}/memories", q="closing")] == ["Opening hours"]
    oldest = api.get("/runs")[-1]
    assert oldest["id"] in [run["id"] for run in api.get("/runs", q=f"#{oldest['id']} {oldest['name']}")]

    with MockProvider() as provider:
        entry = {"provider": "openai-compatible", "model_id": "m", "base_url": provider.url, "credential": "spare"}
        api.post("/models", name="mock", **entry)
        api.reaches(api.send(api.agent("new", model="mock")), "completed")
    assert provider.requests[0].key == parking.SECRET

    with httpx2.Client(base_url=api.url, trust_env=False) as http:
        (hook,), body = api.get("/hooks"), json.dumps({"action": "opened"}).encode()
        signature = "sha256=" + hmac.new(parking.HOOK_SECRET.encode(), body, "sha256").hexdigest()
        assert http.post(hook["path"], content=body, headers={"X-Hub-Signature-256": signature}).status_code == 202

        form = http.get("/t/acme/runs", follow_redirects=True)
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', form.text)[1]
        http.post(form.url, data={"csrfmiddlewaretoken": token, "email": parking.EMAIL, "password": parking.PASSWORD})
        for run_id in frozen["runs"].values():
            assert http.get(f"/t/acme/runs/{run_id}").status_code == 200
