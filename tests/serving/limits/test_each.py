"""Each limit at its value, and one past it."""

import importlib
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync import client

from handrail.wire import AssistantMessage
from handrail_server.runs.engine.model.transcript import size_of
from handrail_server.tenants.keys.rate_limits import BURST_SECONDS
from tests.agents.test_skills import MAIN, REFUNDS, zipped
from tests.runs.family import background, launch, results
from tests.serving.limits.capped import LIMITS, named, tries
from tests.support.files import upload
from tests.support.waiting import until
from tests.support.worker import call, tool

TRIED_ELSEWHERE = (
    "tests.files.test_bulk_agents",
    "tests.openai_api.test_holding",
    "tests.policies.test_evaluation_cost",
    "tests.runs.writer.test_costly_turns",
    "tests.workers.test_large_catalogue",
)


def test_every_limit_is_tried_and_documented():
    limits = {field.name for field in fields(LIMITS)}
    # Those on the cost of a turn or a save need no process of their own, and are tried beside what they limit.
    tests = [test for module in TRIED_ELSEWHERE for test in vars(importlib.import_module(module)).values()]
    assert {limit for test in [*globals().values(), *tests] for limit in getattr(test, "limits", ())} == limits
    manual = (Path(__file__).parents[3] / "docs/reference/limits.md").read_text()
    assert [limit for limit in limits if f"| `{LIMITS.setting(limit)}` |" not in manual] == []


def refusal(api, agent, status, **message):
    return api.post(f"/agents/{agent}/messages", status, **{"content": "Hello", **message})["error"]


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


@tries("requests_per_second")
def test_requests_per_second(api):
    began, rate = time.monotonic(), LIMITS.requests_per_second
    served = next(count for count in range(5000) if (reply := api.http.get("/agents")).status_code != 200)
    assert rate * BURST_SECONDS <= served <= rate * (BURST_SECONDS + time.monotonic() - began)
    assert (reply.status_code, reply.headers["Retry-After"]) == (429, "1")
    assert named("requests_per_second") in reply.json()["error"]


@tries("token_requests_per_second")
def test_token_requests_per_second(api):
    agent = api.agent("for-tokens")
    first, second = (api.post("/tokens", user="ann", agents=[agent])["token"] for _ in range(2))

    def get(token):
        return api.http.get("/agents", headers={"Authorization": f"Bearer {token}"})

    began, rate = time.monotonic(), LIMITS.token_requests_per_second
    served = next(count for count in range(5000) if (reply := get(first)).status_code != 200)
    assert rate * BURST_SECONDS <= served <= rate * (BURST_SECONDS + time.monotonic() - began)
    assert (reply.status_code, named("token_requests_per_second") in reply.text) == (429, True)
    assert get(second).status_code == get(api.key).status_code == 200


@tries("streams_per_user")
def test_streams_per_user(api):
    agent = api.agent("for-streams", model="never-served")
    tokens = {user: api.post("/tokens", user=user, agents=[agent])["token"] for user in ("ann", "bob")}
    runs = {user: api.send(agent, user=user) for user in tokens}

    def stream(user):
        return api.http.stream("GET", f"/runs/{runs[user]}/stream", headers={"Authorization": f"Bearer {tokens[user]}"})

    def opens(user):
        with stream(user) as reply:
            assert reply.status_code == 200 or named("streams_per_user") in reply.read().decode()
            return reply.status_code == 200

    with ExitStack() as held:
        assert {held.enter_context(stream("ann")).status_code for _ in range(LIMITS.streams_per_user)} == {200}
        assert (opens("ann"), opens("bob")) == (False, True)
    until(lambda: opens("ann"))


@tries("header_bytes")
@pytest.mark.parametrize("lines", [("GET /healthz?{} HTTP/1.0", "Host: a"), ("GET /healthz HTTP/1.0", "Cookie: {}")])
def test_the_url_and_the_headers(server, lines):
    def reply(size):
        head = "\r\n".join(lines).format("x" * (size - len("".join(lines).format(""))))
        with socket.create_connection(("127.0.0.1", server.port), 20) as connection:
            connection.sendall(f"{head}\r\n\r\n".encode())
            return connection.makefile().read()

    assert " 200 " in reply(LIMITS.header_bytes)
    for size, status in ((LIMITS.header_bytes + 1, 431), (2 * LIMITS.header_bytes, 414)):
        assert f" {status} " in (text := reply(size))
        assert named("header_bytes") in text


@tries("body_bytes")
@pytest.mark.parametrize("framed", [bytes, lambda body: iter([body])], ids=["whole", "chunked"])
def test_a_body(api, framed):
    api.request("POST", "/agents", 201, content=framed(b'{"name": "under"}'.ljust(LIMITS.body_bytes)))
    over = framed(b'{"name": "over"}'.ljust(LIMITS.body_bytes + 1))
    assert named("body_bytes") in api.request("POST", "/agents", 413, content=over)["error"]
    assert [agent["name"] for agent in api.get("/agents")] == ["under"]


def closing_words(socket, message):
    with pytest.raises(ConnectionClosed) as closed:  # noqa: PT012
        socket.send(message)
        while True:
            socket.recv(20)
    assert closed.value.rcvd.code == 1009
    return closed.value.rcvd.reason


@tries("body_bytes")
@pytest.mark.parametrize("path", ["/worker/websocket", "/socket/websocket"])
@pytest.mark.parametrize("framed", [str, lambda text: [text[:10], text[10:]]], ids=["whole", "in fragments"])
def test_a_frame(api, path, framed):
    heartbeat = json.dumps([None, "1", "phoenix", "heartbeat", {}])
    with client.connect(f"{api.url.replace('http', 'ws')}{path}?token={api.key}", proxy=None) as socket:
        socket.send(framed(heartbeat.ljust(LIMITS.body_bytes)))
        assert json.loads(socket.recv(20))[4]["status"] == "ok"
        assert named("body_bytes") in closing_words(socket, framed(heartbeat.ljust(LIMITS.body_bytes + 1)))


@tries("page_frame_bytes")
def test_a_frame_from_a_page(server, api):
    link = server.printed(r"Create the first admin: (\S+)")
    api.http.get(link)
    form = {"email": "you@example.com", "password": "a long and unusual password", "slug": "own"}
    api.http.post(link, data={**form, "csrfmiddlewaretoken": api.http.cookies["handrail_csrf"]})
    cookie = {"Cookie": f"handrail_session={api.http.cookies['handrail_session']}"}
    address = f"ws://127.0.0.1:{server.port}/live?page=/t/own/inbox"
    with client.connect(address, origin=server.url, additional_headers=cookie, proxy=None) as socket:
        socket.recv(20)
        socket.send("x" * LIMITS.page_frame_bytes)
        assert socket.ping().wait(20)
        assert named("page_frame_bytes") in closing_words(socket, "x" * (LIMITS.page_frame_bytes + 1))


@tries("message_bytes")
def test_a_message_and_a_models_reply(api, connect):
    model, agent = connect(capabilities=["llm"], max_frame=LIMITS.body_bytes), api.agent()
    longest = "é" * (LIMITS.message_bytes // 2)
    assert named("message_bytes") in refusal(api, agent, 413, content=longest + "x")
    assert api.get("/runs") == []
    run_id = api.send(agent, longest)
    reply = "x" * (LIMITS.message_bytes - size_of(AssistantMessage("x")) + 1)
    model.say(task := model.request(), reply)
    assert (task["messages"][0]["content"] == longest, api.run(run_id)["output"] == reply) == (True, True)

    run_id = api.send(agent)
    model.finishes(reply + "x")
    assert named("message_bytes") in api.reaches(run_id, "failed")["error"]
    assert api.events(run_id, "llm_response") == []


@tries("result_bytes")
def test_a_tools_result_and_a_persons_answer(api, connect):
    worker = connect(capabilities=["llm", "tools"], tools=[tool("read")], max_frame=LIMITS.body_bytes)
    run_id, longest = api.send(api.agent()), "x" * LIMITS.result_bytes
    worker.calls(call("read", page=1), call("read", page=2))
    for task in (worker.tool_task(), worker.tool_task()):
        worker.returns(task, longest + "y" * (task["input"]["page"] - 1))
    whole, cut = results(worker.calls(call("ask_human", question="Well?")))
    assert (whole == longest, cut.startswith(f"{longest}\n[Cut"), named("result_bytes") in cut) == (True, True, True)

    assert named("result_bytes") in api.post(f"/runs/{run_id}/reply", 413, answer=longest + "y")["error"]
    api.post(f"/runs/{run_id}/reply", 202, answer=longest)
    assert worker.finishes() == [longest]


@tries("metadata_bytes")
def test_metadata(api):
    agent, room = api.agent(), LIMITS.metadata_bytes - len('{"a":""}')
    assert named("metadata_bytes") in refusal(api, agent, 413, metadata={"a": "x" * (room + 1)})
    run_id = api.send(agent, metadata={"a": "x" * room})
    assert [run["id"] for run in api.get("/runs")] == [run_id]


@tries("json_depth")
def test_the_depth_of_a_body_and_of_a_calls_arguments(api, connect):
    worker, agent = connect(capabilities=["llm", "tools"], tools=[tool("read")]), api.agent()
    assert named("json_depth") in refusal(api, agent, 400, metadata=nested(LIMITS.json_depth))
    assert "too deeply" in api.request("POST", "/agents", 400, content=b"[" * LIMITS.json_items)["error"]
    assert api.get("/runs") == []
    api.send(agent, metadata=nested(LIMITS.json_depth - 1))
    worker.calls(call("read", **nested(LIMITS.json_depth)), call("read", **nested(LIMITS.json_depth + 1)))
    worker.returns(worker.tool_task(), "Read.")
    under, over = worker.finishes()
    assert (under, named("json_depth") in over) == ("Read.", True)


@tries("json_items")
def test_the_items_of_a_body_and_of_a_clients_frame(api):
    def refused(count, status):
        items = f'{{"name": "", "x": [{"0," * (count - 3)}0]}}'
        return str(api.request("POST", "/agents", status, content=items)["error"])

    assert "name" in refused(LIMITS.json_items, 422)
    assert named("json_items") in refused(LIMITS.json_items + 1, 413)
    api.send(api.agent(), '\\"[,' * (LIMITS.json_items // 2 + 1))  # What a string holds doesn't count.

    larger_than_memory = f"[{'[[{}]],' * (LIMITS.body_bytes // 7 - 1)}0]"
    assert named("json_items") in api.request("POST", "/agents", 413, content=larger_than_memory)["error"]
    with client.connect(f"{api.url.replace('http', 'ws')}/socket/websocket?token={api.key}", proxy=None) as socket:
        socket.send(larger_than_memory)
        assert named("json_items") in socket.recv(20)


@tries("json_items")
def test_the_items_of_a_workers_result_and_of_a_hooks_delivery(api, connect):
    worker, agent = connect(capabilities=["llm", "tools"], tools=[tool("read")]), api.agent()
    many = [[]] * (LIMITS.json_items // 2 + 1)
    hook = api.post("/hooks", agent_id=agent, name="orders", signature_type="none")
    assert named("json_items") in api.post(f"/hooks/{hook['token']}", 413, items=many)["error"]
    api.send(agent)
    worker.calls(call("read"))
    worker.returns(worker.tool_task(), many)
    assert named("json_items") in worker.finishes()[0]


@tries("calls_per_turn")
def test_the_calls_of_a_turn(api, model):
    run_id, most = api.send(api.agent()), LIMITS.calls_per_turn
    model.calls(*[call("list_agents")] * most)
    assert len(results(model.calls(*[call("list_agents")] * (most + 1)))) == most
    assert named("calls_per_turn") in api.reaches(run_id, "failed")["error"]
    assert len(api.events(run_id, "tool_call")) == most


@tries("live_runs_per_tree")
def test_the_live_runs_of_a_tree(api, connect):
    model = connect(capabilities=["llm"], models=["by-hand"])
    api.put("/policy", limits={"max_requests": None})
    api.agent("child", model="absent")
    root, most = api.send(api.agent()), LIMITS.live_runs_per_tree
    for first in range(0, most, LIMITS.calls_per_turn):
        model.calls(*[background(f"Part {n}") for n in range(first, min(first + LIMITS.calls_per_turn, most))])
    *_, under, over = results(model.request())
    assert (type(under), named("live_runs_per_tree") in over) == (dict, True)
    assert len(api.get(f"/runs/{root}/tree")) == most
    api.post(f"/runs/{root}/cancel", force=True)


@tries("runs_per_tree")
def test_all_runs_of_a_tree(api, model):
    root = api.send(api.agent())
    for _ in range(LIMITS.runs_per_tree - 1):
        model.calls(launch(agent_name="helper"))
        model.finishes("Mine is done.")
    assert "Mine is done." in str(results(model.calls(launch(agent_name="helper"))))
    assert named("runs_per_tree") in model.finishes()[0]
    assert len(api.get(f"/runs/{root}/tree")) == LIMITS.runs_per_tree


@tries("queued_runs")
def test_a_conversations_queue(api):
    agent, queued = api.agent(), {"conversation_key": "k", "if_busy": "queue"}
    accepted = {api.send(agent, **queued) for _ in range(1 + LIMITS.queued_runs)}
    assert named("queued_runs") in refusal(api, agent, 409, **queued)
    assert {run["id"] for run in api.get("/runs", limit=1000)} == accepted


@contextmanager
def writes_held_up(server):
    on_postgres = server.env.get("HANDRAIL_DATABASE_URL")
    with server.database() as database:
        database.execute("BEGIN; LOCK runs_run IN EXCLUSIVE MODE" if on_postgres else "BEGIN IMMEDIATE")
        yield


@tries("queued_inputs")
@pytest.mark.database
def test_the_inputs_that_wait_for_the_database(server, api):
    path, most = f"/agents/{api.agent()}/messages", LIMITS.queued_inputs
    with ThreadPoolExecutor(8 * most) as senders:
        with writes_held_up(server):
            sent = [senders.submit(api.http.post, path, json={"content": f"{n}"}) for n in range(8 * most)]
            first = next(as_completed(sent)).result()
        accepted = [str(n) for n, reply in enumerate(sent) if reply.result().status_code == 202]
    assert (first.status_code, first.headers["Retry-After"]) == (503, "1")
    assert named("queued_inputs") in first.json()["error"]
    assert len(accepted) >= most  # Beside those that wait, the writer has some in hand.
    assert sorted(run["input"]["user_message"] for run in api.get("/runs")) == sorted(accepted)


@tries("skill_bytes", "skill_files")
@pytest.mark.parametrize(
    ("limit", "files"),
    [
        ("skill_bytes", lambda size: [("data.bin", bytes(size - len(REFUNDS)))]),
        ("skill_files", lambda count: [(f"{n}.md", "Text") for n in range(count - 1)]),
    ],
)
def test_a_skill(api, limit, files):
    most = getattr(LIMITS, limit)
    api.request("POST", "/skills", 201, content=zipped(MAIN, *files(most)))
    before = api.get("/skills")
    assert named(limit) in api.request("POST", "/skills", 413, content=zipped(MAIN, *files(most + 1)))["error"]
    assert api.get("/skills") == before


@tries("skills_per_tenant")
def test_a_tenants_skills(api):
    def save(number, status):
        return api.post("/skills", status, files={"SKILL.md": REFUNDS.replace("refunds", f"skill-{number}")})

    for number in range(LIMITS.skills_per_tenant):
        save(number, 201)
    assert named("skills_per_tenant") in save("over", 409)["error"]
    save(0, 200)
    assert len(api.get("/skills")) == LIMITS.skills_per_tenant


@tries("groups_per_tenant")
def test_a_tenants_groups(api):
    groups = [api.post("/groups", 201, name=f"team-{number}") for number in range(LIMITS.groups_per_tenant)]
    assert named("groups_per_tenant") in api.post("/groups", 409, name="over")["error"]
    assert api.put(f"/groups/{groups[0]['id']}", name="renamed")["name"] == "renamed"


@tries("file_bytes", "unattached_bytes")
def test_the_size_of_a_file_and_of_all_unattached_ones(api):
    assert named("file_bytes") in upload(api, "a.bin", bytes(LIMITS.file_bytes + 1), 413)["error"]
    upload(api, "a.bin", bytes(LIMITS.file_bytes))
    upload(api, "b.bin", bytes(LIMITS.unattached_bytes - LIMITS.file_bytes))
    assert named("unattached_bytes") in upload(api, "c.txt", b"x", 413)["error"]


@tries("unattached_files", "files_per_message")
def test_the_number_of_unattached_files_and_of_files_in_a_message(api):
    ids = [upload(api, "a.txt", b"text")["id"] for _ in range(LIMITS.unattached_files)]
    assert named("unattached_files") in upload(api, "a.txt", b"text", 413)["error"]
    agent, most = api.agent(), LIMITS.files_per_message
    assert named("files_per_message") in refusal(api, agent, 422, files=ids[: most + 1])["files"][0]
    api.send(agent, files=ids[:most])
