"""Runs survive when the server or its hosted worker is killed. These tests kill real processes."""

import os
import signal
import subprocess

import pytest

from handrail import Client, Worker
from tests.runs.family import Family, background, fed, launch, results
from tests.support.provider import Call, MockProvider, Reply
from tests.support.sdk import working
from tests.support.waiting import until
from tests.support.windowed import Windowed
from tests.support.worker import HandWorker, call, tool

pytestmark = pytest.mark.database


@pytest.fixture
def provider():
    with MockProvider(lambda request: "Done.") as mock:
        yield mock


@pytest.fixture
def api(server, provider):
    api = server.start().api()
    api.post("/models", name="mock", provider="openai-compatible", model_id="m", base_url=provider.url, default=True)
    return api


def hosted_pid(server):
    found = subprocess.run(["pgrep", "-P", str(server.process.pid)], capture_output=True, text=True, check=True)
    return int(found.stdout)


def has_ended(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state[:1] in ("", "Z")


def test_a_kill_repeats_only_the_model_call_in_flight_and_no_tool(server, api, provider):
    answered, paid = provider.gate(), provider.gate()

    def respond(request):
        if request.input == "Child":
            return Reply("Child done.", hold=answered)
        if request.results:
            return " / ".join(result.text for result in request.results)
        child = Call("launch_agent", {"agent_name": "helper", "message": "Child"})
        return Reply(
            calls=[Call("pay", {}), Call("wait", {"seconds": 2}), child, Call("ask_human", {"question": "Ok?"})]
        )

    def pay():
        payments.append("begun")
        paid.wait(120)
        return "Paid"

    provider.respond, payments = respond, []
    workers = [Worker(server.url, api.key) for _ in range(2)]
    for worker in workers:
        worker.tool(pay)
    with working(workers[0]), working(workers[1]), Client(server.url, api.key) as client:
        run_id = client.send(api.agent(model=None), "Parent")
        until(lambda: payments and len(provider.requests) == 2)
        hosted = hosted_pid(server)
        server.kill()
        until(lambda: has_ended(hosted))
        answered.set()
        server.start()
        until(lambda: all(worker.connected for worker in workers))
        paid.set()
        client.reply(run_id, "Yes")
        output = api.reaches(run_id, "completed")["output"]

    assert all(part in output for part in ("Paid", "Waited 2", "Child done.", "Yes"))
    assert (len(payments), [request.input for request in provider.requests]) == (
        1,
        ["Parent", "Child", "Child", "Parent"],
    )
    _, child = api.get(f"/runs/{run_id}/tree")
    assert [lost["cause"] for lost in api.events(child["id"], "task_lost")] == ["node"]
    assert (server.command("verify"), provider.faults) == ("", [])


def test_a_killed_hosted_worker_is_started_again_and_sigterm_lets_its_calls_finish(server, api, provider):
    stalled = provider.gate()
    provider.respond = lambda request: Reply("Done.", hold=stalled)
    run_id = api.send(api.agent(model=None))
    until(lambda: provider.requests)
    os.kill(hosted_pid(server), signal.SIGKILL)
    until(lambda: len(provider.requests) == 2)

    server.terminate()
    until(lambda: api.http.get(f"{server.url}/readyz").status_code == 503)
    assert api.http.get(f"{server.url}/healthz").status_code == 200
    stalled.set()
    assert server.process.wait(30) == 0
    assert "Traceback" not in server.log
    server.start()
    assert (api.run(run_id)["state"], len(provider.requests)) == ("completed", 2)


def test_a_gated_call_at_depth_two_and_a_childs_question_outlast_a_kill(server, api):
    def joined():
        return HandWorker(server.url, api.key, capabilities=["llm", "tools"], tools=[tool("refund", side_effect=True)])

    with joined() as worker:
        family = Family(api, worker).start(policy={"rules": [{"tool": "refund", "verdict": "ask"}]})
        family.does("Lead", launch("Middle"), background("Curious"))
        family.does("Middle", launch("Deep"))
        family.does("Deep", call("refund", amount=500))
        family.does("Curious", call("ask_parent", question="Which year?"))
        family.does("Lead", call("ask_human", question="Which year?"))
        server.kill()
    server.start()
    with joined() as family.model:
        assert [run["state"] for run in api.get(f"/runs/{family.root}/tree")] == [
            "waiting",
            "deferred",
            "waiting",
            "awaiting_parent",
        ]
        api.post(f"/asks/{api.open_asks(2)[0]['id']}/approve")
        family.model.returns(family.model.tool_task(), "Refunded")
        assert results(family.does("Deep", says="Refunded it.")) == ["Refunded"]
        family.does("Middle", says="It was refunded.")
        api.post(f"/runs/{family.root}/reply", answer="1999")
        assert (
            fed(family.does("Lead", call("answer_agent", child_id=family.id("Curious"), answer="1999")))[0]["output"]
            == "It was refunded."
        )
        assert results(family.next("Curious")) == ["1999"]
        assert "tool_task" not in dict(family.model.unread())
    assert server.command("verify") == ""


def test_three_hundred_turns_fit_a_small_window_through_a_kill_during_compaction(server, api, provider):
    def step(request):
        page = int(request.results[0].text.split()[1]) + 1 if request.results else 1
        return Reply("All read.") if page > 300 else Reply(calls=[Call("read", {"page": page})])

    def read(page: int) -> str:
        pages.append(page)
        return f"Page {page} ".ljust(5000, "x")

    provider.respond = model = Windowed(8000, step)
    model.hold_summary, pages = provider.gate(), []
    api.put(f"/models/{api.get('/models')[0]['id']}", context_tokens=8000, output_tokens=1000)
    api.put("/policy", limits={"max_requests": None})
    (worker := Worker(server.url, api.key)).tool(side_effect=False)(read)
    with working(worker):
        run_id = api.send(api.agent(model="mock", max_steps=301, compaction={}), "Read all 300 pages.")
        until(lambda: model.summaries)
        server.kill()
        model.hold_summary.set()
        server.start()
        until(lambda: api.run(run_id)["ended_at"], 150)

    assert (api.run(run_id)["output"], pages) == ("All read.", list(range(1, 301)))
    assert (model.refused, provider.faults) == ([], [])
    assert model.summaries[0].body == model.summaries[1].body
    assert len(api.events(run_id, "compacted")) == len(model.summaries) - 1
    assert [event["estimated"] for event in api.events(run_id, "attempt_charged")] == [True]
    server.command("verify")
