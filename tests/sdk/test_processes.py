"""Workers that run as real processes, and are disconnected, signalled or killed."""

import signal
import subprocess
import sys

import pytest

from handrail import Context
from tests.support.sdk import working
from tests.support.waiting import until
from tests.support.worker import call

PROGRAM = """
import os, sys
from handrail import Context, Worker

worker = Worker(*sys.argv[1:], worker_id="process")

@worker.tool
def pay(context: Context):
    os.write(1, f"{context.idempotency_key}\\n".encode())
    return sys.stdin.readline().strip()

worker.tool(name="reserve", idempotent=True)(pay)
worker.run()
"""


@pytest.fixture
def process(api):
    """A worker process. Each tool prints its idempotency key, and returns the next line of its stdin."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", PROGRAM, api.url, api.key], text=True, bufsize=1, **pipes) as process:
        try:
            assert process.stderr.readline().startswith("Serving pay, reserve to http")
            yield process
        finally:
            process.kill()


@pytest.fixture
def standby(worker):
    """The calls that a second worker with the same tools has served."""
    served = []

    @worker.tool
    def pay():
        served.append("pay")

    @worker.tool(idempotent=True)
    def reserve(context: Context):
        served.append(context.idempotency_key)
        return "Reserved"

    return served


def test_a_cut_socket_and_then_sigterm_leave_a_slow_call_to_finish_once(api, node, model, process, worker, standby):
    def workers():
        return [link for link in node.node.dispatcher.registry.workers() if link.join.worker_id == "process"]

    api.send(api.agent())
    model.calls(call("pay"))
    process.stdout.readline()
    with working(worker):
        (cut,) = workers()
        cut.push(None)
        until(lambda: workers() not in ([], [cut]))
        process.terminate()
        until(lambda: workers()[0].draining)
        printed, _ = process.communicate("Paid\n", timeout=30)
        assert model.finishes() == ["Paid"]
    assert (process.returncode, printed, standby, api.get("/asks")) == (0, "", [], [])


def test_a_killed_workers_side_effect_waits_for_a_person_and_an_idempotent_one_goes_again(
    api, model, process, worker, standby
):
    api.send(api.agent(side_effects="parallel"))
    model.calls(call("pay"), call("reserve"))
    keys = [process.stdout.readline().strip() for _ in range(2)]
    with working(worker):
        process.kill()
        (ask,) = api.open_asks()
        assert (ask["kind"], ask["tool"]) == ("lost_call", "pay")
        api.post(f"/asks/{ask['id']}/answer", answer="It went through")
        paid, reserved = model.finishes()
    assert ("It went through" in paid, reserved) == (True, "Reserved")
    assert standby in ([keys[0]], [keys[1]])


@pytest.mark.parametrize("verdict", ["ask", "allow"])
def test_an_unmarked_tool_pays_once_when_its_worker_dies_and_a_person_is_asked(
    api, model, process, worker, standby, verdict
):
    api.send(api.agent(policy={"rules": [{"tool": "pay", "verdict": verdict}]}))
    model.calls(call("pay"))
    if verdict == "ask":
        (approval,) = api.open_asks()
        api.post(f"/asks/{approval['id']}/approve")
    assert process.stdout.readline().strip()
    with working(worker):
        process.kill()
        (ask,) = api.open_asks()
        assert (ask["kind"], ask["tool"]) == ("lost_call", "pay")
        api.post(f"/asks/{ask['id']}/answer", answer="It went through")
        (paid,) = model.finishes()
    assert "It went through" in paid
    assert (process.stdout.read(), standby) == ("", [])


def test_a_second_signal_ends_a_worker_whose_tool_hangs(api, model, process):
    api.send(api.agent())
    model.calls(call("pay"))
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert process.stderr.readline() == "Finishing the calls in hand\n"
    process.send_signal(signal.SIGINT)
    assert (process.wait(30), process.stderr.read()) == (-signal.SIGINT, "")
