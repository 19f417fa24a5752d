"""A side effect that may or may not have happened goes to a person, and not back to the model."""

import asyncio
import contextlib
import socket
import threading
import urllib.request

import httpx2
import pytest
import requests
from pydantic_ai import FunctionToolset

from handrail import Context, OutcomeUnknown, ToolError, Worker
from tests.support.sdk import working
from tests.support.waiting import until
from tests.support.worker import call


@pytest.fixture
def bank():
    """An event. A payment finishes when the test sets it."""
    answers = threading.Event()
    yield answers
    answers.set()


def offer(worker, function, how):
    if how == "function":
        worker.tool(timeout=0.5)(function)
    elif how == "toolset":
        worker.toolset(FunctionToolset([function]), timeout=0.5)
    else:
        worker.toolset(FunctionToolset([function], timeout=0.5))


def lost_call(api, model):
    api.send(api.agent())
    model.calls(call("pay"))
    (ask,) = api.open_asks()
    assert (ask["kind"], ask["tool"]) == ("lost_call", "pay")
    return ask


@pytest.mark.parametrize("how", ["function", "toolset", "toolset with its own timeout"])
def test_a_side_effect_that_passes_its_timeout_waits_for_a_person(api, model, worker, how):
    payments = []

    async def pay():
        payments.append("paid")
        await asyncio.Event().wait()

    offer(worker, pay, how)
    with working(worker):
        ask = lost_call(api, model)
        api.post(f"/asks/{ask['id']}/answer", answer="It went through")
        (result,) = model.finishes()
    assert "0.5 s" in ask["question"]
    assert ("It went through" in result, payments) == (True, ["paid"])


@pytest.mark.parametrize("how", ["function", "toolset"])
def test_a_function_that_finishes_after_its_timeout_settles_the_question(api, model, worker, bank, how):
    def pay():
        bank.wait(30)
        return {"receipt": "R-77"}

    offer(worker, pay, how)
    with working(worker):
        ask = lost_call(api, model)
        bank.set()
        assert model.finishes() == ['{"receipt":"R-77"}']
    assert api.get(f"/asks/{ask['id']}")["status"] == "superseded"


def test_a_worker_that_is_stopping_hands_in_a_late_result_after_a_cut_socket(api, admin, node, model, worker, bank):
    @worker.tool(timeout=0.5)
    def pay():
        bank.wait(30)
        return "Paid"

    with working(worker):
        lost_call(api, model)
        worker.drain()
        (link,) = (
            link for link in node.node.dispatcher.registry.workers() if link.pool == admin.tenant.id and link.join.tools
        )
        link.push(None)
        bank.set()
    assert model.finishes() == ["Paid"]


@pytest.mark.parametrize("ending", ["sees the cancel", "raises"])
def test_a_function_that_gives_up_after_its_timeout_settles_nothing(api, model, worker, bank, ending):
    @worker.tool(timeout=0.5)
    def pay(context: Context):
        bank.wait(30)
        if ending == "raises":
            raise ToolError("Something went wrong.")
        return "Stopped" if context.cancelled.is_set() else "Paid"

    with working(worker):
        ask = lost_call(api, model)
        bank.set()
    assert api.get(f"/asks/{ask['id']}")["status"] == "open"


def test_a_side_effect_that_found_no_thread_in_time_did_not_run(api, model, bank):
    worker, started = Worker(api.url, api.key, concurrency=1), []

    @worker.tool(side_effect=False, timeout=0.5)
    def look():
        bank.wait(30)

    @worker.tool(timeout=0.5)
    def pay():
        started.append("pay")

    with working(worker):
        api.send(api.agent())
        model.calls(call("look"))
        model.calls(call("pay"))
        result = model.finishes()[-1]
        bank.set()
    assert result == "Error: pay couldn't start within 0.5 s. It did not run."
    assert (started, api.get("/asks")) == ([], [])


def test_a_toolsets_call_whose_deps_came_too_late_did_not_run(api, model, worker):
    async def never(_context):
        await asyncio.Event().wait()

    def pay():
        raise AssertionError

    worker.toolset(FunctionToolset([pay]), deps=never, timeout=0.2)
    with working(worker):
        api.send(api.agent())
        model.calls(call("pay"))
        assert model.finishes() == ["Error: pay couldn't start within 0.2 s. It did not run."]


def test_a_tool_whose_own_request_goes_unanswered_waits_for_a_person(api, model, worker):
    with socket.create_server(("127.0.0.1", 0)) as silent_bank:

        @worker.tool
        def pay():
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            try:
                opener.open(f"http://127.0.0.1:{silent_bank.getsockname()[1]}/pay", b"", timeout=0.1)
            except OSError as error:
                raise RuntimeError("The bank's library failed") from error

        with working(worker):
            assert "The bank's library failed" in lost_call(api, model)["question"]


def by_httpx(url):
    httpx2.post(url, trust_env=False).raise_for_status()


def by_requests(url):
    with requests.Session() as session:
        session.trust_env = False
        session.post(url).raise_for_status()


def by_urllib(url):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b"").read()


@contextlib.contextmanager
def bank_that_says(answer):
    """A server that reads one request, sends these bytes, and closes the connection."""

    def serve():
        with listener.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/pay"


@pytest.mark.parametrize("post", [by_httpx, by_requests, by_urllib])
@pytest.mark.parametrize(
    "answer",
    [b"", b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"paid', b"HTTP/1.1 504 Late\r\nContent-Length: 0\r\n\r\n"],
    ids=["nothing", "half an answer", "504"],
)
def test_a_tool_whose_own_request_gets_no_whole_answer_waits_for_a_person(api, model, worker, post, answer):
    with bank_that_says(answer) as url:
        worker.tool(name="pay")(lambda: post(url))
        with working(worker):
            lost_call(api, model)


def test_a_request_that_was_plainly_refused_is_a_tool_error(api, model, worker):
    with bank_that_says(b"HTTP/1.1 402 No\r\nContent-Length: 0\r\n\r\n") as url:
        worker.tool(name="pay")(lambda: by_httpx(url))
        with working(worker):
            api.send(api.agent())
            model.calls(call("pay"))
            assert model.finishes()[0].startswith("Error: HTTPStatusError")


def test_a_tool_can_say_that_it_does_not_know(api, model, worker):
    @worker.tool
    def pay():
        raise OutcomeUnknown("The bank answered 502.")

    with working(worker):
        assert "The bank answered 502." in lost_call(api, model)["question"]


def test_an_idempotent_side_effect_that_times_out_goes_again_with_the_same_key(api, model, worker):
    keys = []

    @worker.tool(idempotent=True, timeout=0.5)
    async def pay(context: Context):
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            await asyncio.Event().wait()
        return "Paid"

    with working(worker):
        api.send(api.agent())
        model.calls(call("pay"))
        until(lambda: len(keys) == 2)
        assert model.finishes() == ["Paid"]
    assert (keys[0], api.get("/asks")) == (keys[1], [])
