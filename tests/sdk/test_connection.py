"""A worker's connection: reconnecting, cancelling, draining and delivering results."""

import asyncio
import contextlib
import json
import threading

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from handrail.wire import (
    Failure,
    MessagesDelta,
    ModelReply,
    ModelTask,
    ProposedCall,
    Tool,
    ToolReply,
    ToolTask,
    UserMessage,
    frame,
)
from handrail.worker.connection import Refused
from handrail.worker.message_cache import MessageCache
from handrail_server.tenants.base import pubsub
from tests.support.sdk import serving
from tests.support.waiting import until
from tests.support.worker import call, tool

PAY = [Tool("pay", side_effect=True)]


class SlowTool:
    def __init__(self):
        self.executions, self.cancelled, self.may_end = 0, False, threading.Event()

    async def __call__(self, task):
        self.executions += 1
        try:
            while not self.may_end.is_set():  # noqa: ASYNC110  # The event is set from the test's thread.
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            self.cancelled = True
            raise
        return ToolReply("Paid")


@pytest.fixture
def paying(api, model):
    """A run whose payment is under way at an SDK worker."""
    with serving(api.url, api.key, tools=PAY, serve_tool=(pay := SlowTool())) as connection:
        run_id = api.send(api.agent())
        model.calls(call("pay"))
        until(lambda: pay.executions)
        yield run_id, pay, connection


def test_a_model_worker_sees_whole_histories_and_streams_its_text(api, admin):
    lengths, heard = [], []

    async def serve_model(task, on_text):
        lengths.append(len(task.messages))
        if task.step < 3:
            return ModelReply(tool_calls=(ProposedCall("list_agents"),))
        for count, word in enumerate(("Hello ", "there"), 1):
            on_text(word)
            await asyncio.to_thread(until, lambda count=count: len(heard) == count)
        return ModelReply("Hello there")

    def hear(message):
        if isinstance(message, pubsub.TextDelta) and message.tenant_id == admin.tenant.id:
            heard.append(message)

    stop = pubsub.subscribe(hear)
    with serving(api.url, api.key, serve_model=serve_model):
        run_id = api.reaches(api.send(api.agent()), "completed")["id"]
    stop()
    assert lengths == [1, 3, 5]
    assert [(t.run_id, t.step, t.offset, t.text) for t in heard] == [(run_id, 3, 0, "Hello "), (run_id, 3, 6, "there")]


def test_a_cut_socket_repeats_no_tool_and_loses_no_result(api, admin, node, model, paying):
    _, pay, _ = paying
    (link,) = (link for link in node.node.dispatcher.registry.workers() if link.join.worker_id == "sdk")
    link.push(None)
    pay.may_end.set()
    assert model.finishes() == ["Paid"]
    assert (pay.executions, api.get("/asks")) == (1, [])


def test_a_forced_cancel_stops_the_tool(api, paying):
    run_id, pay, connection = paying
    api.post(f"/runs/{run_id}/cancel", force=True)
    until(lambda: pay.cancelled)
    connection.loop.call_soon_threadsafe(connection.drain)
    connection.ended.result(30)
    assert api.events(run_id, "tool_duplicate") == []


def test_draining_ends_only_once_the_result_is_stored(api, paying):
    run_id, pay, connection = paying
    connection.loop.call_soon_threadsafe(connection.drain)
    pay.may_end.set()
    connection.ended.result(30)
    assert api.events(run_id, "tool_result")[0]["content"] == "Paid"


def test_a_task_that_was_sent_before_the_drain_arrived_is_served():
    heard = []

    def node(socket):
        for text in socket:
            _, ref, _, event, _ = json.loads(text)
            heard.append(event)
            if event == "drain":
                socket.send(frame("phx_reply", {"status": "ok"}, ref="heartbeat"))
                socket.send(frame("tool_task", ToolTask("late", "pay", {}, 1, 1, "key", "acme", "chat", {})))
            if event != "phx_leave":
                socket.send(frame("phx_reply", {"status": "ok", "response": {}}, ref=ref))

    (pay := SlowTool()).may_end.set()
    with serve(node, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with serving(f"http://127.0.0.1:{server.socket.getsockname()[1]}", "key", serve_tool=pay) as connection:
            connection.loop.call_soon_threadsafe(connection.drain)
            connection.ended.result(30)
    assert heard[:3] == ["phx_join", "drain", "tool_result"]


def test_an_oversized_outcome_is_truncated_and_an_unexpected_error_leaves_the_outcome_unknown(api, model):
    async def serve_tool(task):
        text = "x" * (2**24 // task.input["divisor"])
        return Failure(text) if "fails" in task.input else ToolReply({"log": text, "receipt": "R-77"})

    with serving(api.url, api.key, tools=PAY, serve_tool=serve_tool):
        api.send(api.agent(side_effects="parallel"))
        model.calls(call("pay", divisor=0), call("pay", divisor=1), call("pay", divisor=1, fails=True))
        (ask,) = api.open_asks()
        api.post(f"/asks/{ask['id']}/answer", answer="It went through")
        _, succeeded, failed = model.finishes()
    assert (ask["kind"], "ZeroDivisionError" in ask["question"]) == ("lost_call", True)
    assert succeeded.endswith('x [Cut here: the text had 16777216 characters]","receipt":"R-77"}')
    assert (failed[:10], failed.endswith("had 16777216 characters]")) == ("Error: xxx", True)


def test_a_bad_url_key_or_join_ends_the_worker_with_the_reason(api):
    for url, key, tools, reason in (
        (api.url, "wrong", PAY, "refused the key.*admin key$"),
        (f"{api.url}/api/v1", api.key, PAY, "root is at /api/v1"),
        (api.url, api.key, [Tool("wait")], "built-in"),
    ):
        with (
            serving(url, key, tools=tools, serve_tool=SlowTool()) as connection,
            pytest.raises(Refused, match=reason),
        ):
            connection.ended.result(30)


def test_the_message_cache_is_bounded_in_bytes():
    cache, hello = MessageCache(max_bytes=100), UserMessage("Hello")
    for run_id in (1, 2):
        cache.complete(ModelTask("t", "m", "", (), [hello], run_id=run_id), frame_bytes=60)

    def continued(run_id):
        return cache.complete(
            ModelTask("t", "m", "", (), messages_delta=MessagesDelta(1, 0, [hello]), run_id=run_id), 1
        )

    assert continued(1) is None
    assert continued(2).messages == [hello, hello]


def test_a_worker_that_is_replaced_finishes_its_calls_and_hands_in_their_results(model, connect, paying):
    _, pay, connection = paying
    successor = connect(worker_id="sdk", tools=[tool("pay", side_effect=True)])
    until(lambda: connection._dismissal)
    pay.may_end.set()
    assert (model.finishes(), pay.cancelled, successor.unread()) == (["Paid"], False, [])
    with pytest.raises(Refused, match="another process"):
        connection.ended.result(30)


def test_a_worker_leaves_a_silent_node_and_joins_again_with_a_higher_attempt():
    attempts, over = [], threading.Event()

    def node(socket):
        attempts.append(json.loads(socket.recv())[4]["attempt"])
        socket.send(frame("phx_reply", {"status": "ok", "response": {}}, ref="join"))
        with socket.protocol_mutex:  # No ping is answered while this is held.
            over.wait(30)

    with serve(node, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.socket.getsockname()[1]}"
        with serving(url, "key", tools=PAY, serve_tool=SlowTool(), patience=0.2):
            until(lambda: len(attempts) > 1, 15)
            over.set()
    assert attempts[0] < attempts[1]


@pytest.mark.parametrize(("features", "expected"), [(["bundles"], [["a", "b"]]), ([], [["a"], ["b"]])])
def test_tasks_may_come_with_the_join_reply_and_results_are_bundled_only_for_a_node_that_offers_it(features, expected):
    heard = []

    def node(socket):
        socket.recv(30)
        welcome = frame("phx_reply", {"status": "ok", "response": {"features": features}}, ref="join")
        tasks = [frame("tool_task", ToolTask(id, "pay", {}, 1, 1, "key", "acme", "chat", {})) for id in "ab"]
        socket.send("\x1e".join([welcome, *tasks]))
        with contextlib.suppress(ConnectionClosed):
            heard.extend([json.loads(text)[1] for text in message.split("\x1e")] for message in socket)

    (pay := SlowTool()).may_end.set()
    with serve(node, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with serving(f"http://127.0.0.1:{server.socket.getsockname()[1]}", "key", serve_tool=pay):
            until(lambda: sum(map(len, heard)) == 2)
    assert heard == expected
