"""A call through `/mcp`: its way through policy, its result, and the calls that equal it."""

import base64
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import urlsplit

import pytest

from handrail_server.runs.actions import direct_calls, pauses
from handrail_server.runs.models import DirectCall, Run
from handrail_server.runs.queries import agent_stats
from handrail_server.runs.verify import verify_conversation
from tests.dashboard.pages.people import Person
from tests.mcp.conftest import SECRET
from tests.mcp_endpoint.client import error_of
from tests.mcp_endpoint.conftest import RULES
from tests.retention.text_search import tables_with
from tests.support.concurrently import together
from tests.support.files import pdf, picture, upload
from tests.support.waiting import until
from tests.support.worker import tool


def test_an_allowed_call_returns_its_result_from_a_run_with_no_model(api, client, worker, waits):
    waits(30)
    with ThreadPoolExecutor(1) as pool:
        calling = pool.submit(client.call, "pay", user="ann", amount=5)
        task = worker.tool_task()
        worker.returns(task, "Paid.")
    result = calling.result()

    assert (result.status, result.is_error, result.text) == ("succeeded", False, "Paid.")
    run = api.run(result.run_id)
    assert (run["state"], run["output"], run["trigger_type"], run["user"]) == ("completed", "Paid.", "mcp", "ann")
    assert api.events(run["id"]) == ["run_started", "call_requested", "tool_call", "tool_result", "run_completed"]
    assert api.events(run["id"], "tool_call")[0]["arguments"] == {"amount": 5}
    assert verify_conversation(Run.objects.get(id=run["id"]).conversation_id) == []


def test_an_upstream_servers_secret_stays_in_the_vault(client, remote, add, credential, waits):
    remote.demands = ("authorization", f"Bearer {SECRET}")
    remote.offer("whoami", lambda _: f"You are {SECRET}", readOnlyHint=True)
    add(credential="token")
    waits(30)
    assert client.call("whoami").text == "You are [redacted]"


def test_an_upstream_session_ends_with_its_call(client, remote, add, waits):
    remote.legacy = True
    remote.offer("find", readOnlyHint=True)
    add()
    waits(30)
    assert client.call("find").status == "succeeded"
    until(lambda: remote.call_sessions[0] in remote.ended_sessions)


def test_denials_bad_arguments_and_failures_are_tool_errors(api, client, worker):
    denied, invalid = client.call("drop"), client.call("pay", sum=5)
    assert (denied.status, denied.is_error, "denied by policy" in denied.text) == ("denied", True, True)
    assert api.get("/audit", action="tool.call_denied")
    assert (invalid.status, invalid.is_error, "amount" in invalid.text) == ("failed", True, True)
    assert worker.unread() == []
    pending = client.call("read")
    worker.fail(worker.tool_task(), "No such row")
    assert (client.fetch(pending).is_error, client.fetch(pending).text) == (True, "Error: No such row")


def test_a_call_that_needs_approval_is_pending_at_once_and_comes_back_edited(api, client, worker, waits):
    waits(300)
    pending = client.call("pay", amount=500)
    (ask,) = api.open_asks()
    assert (pending.status, pending.is_error, pending.waiting_for) == ("pending", False, "approval")
    assert pending.url.endswith(f"/inbox/{ask['id']}")
    assert pending.url in pending.text
    assert pending.call_id in pending.raw["structuredContent"]["message"]

    api.post(f"/asks/{ask['id']}/approve", 422, arguments={"amount": []})
    api.post(f"/asks/{ask['id']}/approve", arguments={"amount": 200})
    with ThreadPoolExecutor(1) as pool:
        fetching = pool.submit(client.fetch, pending)
        worker.returns(task := worker.tool_task(), "Paid.")
    result = fetching.result()
    assert task["input"] == result.edited_arguments == {"amount": 200}
    assert result.text == "Paid.\n\n[A person changed the arguments before this call ran: amount is now 200.]"


def test_a_refusal_a_cancel_and_a_lost_call_reach_the_client(api, client, worker):
    refused = client.call("pay", amount=500)
    api.post(f"/asks/{api.open_asks()[0]['id']}/deny", reason="Too much")
    assert (client.fetch(refused).status, "Too much" in client.fetch(refused).text) == ("denied", True)

    cancelled = client.call("pay", amount=500)
    api.post(f"/runs/{cancelled.run_id}/cancel")
    assert client.fetch(cancelled).text == "Error: cancelled before it ran\n[Staff cancelled the call.]"

    lost = client.call("pay", amount=5)
    worker.fail(worker.tool_task(), "Timed out", may_have_run=True)
    again = client.call("pay", amount=5)
    assert (again.call_id, again.waiting_for, worker.unread()) == (lost.call_id, "lost_call", [])


def test_a_pause_holds_a_call(api, agent, client, worker, monkeypatch):
    monkeypatch.setattr(pauses, "_has_other_nodes", lambda: False)
    api.post(f"/agents/{agent}/pause", reason="Staff's own note")
    pending = client.call("read")
    assert (pending.waiting_for, "own note" in json.dumps(pending.raw), worker.unread()) == ("pause", False, [])
    api.post(f"/agents/{agent}/resume", reason="Fixed")
    worker.tool_task()
    assert client.fetch(pending).waiting_for == "tool"


def test_equal_calls_join_until_the_result_is_fetched(api, client, new_client, worker):
    first, *others = together(*[partial(client.call, "pay", amount=5, to="x")] * 4)
    others.append(client.call("pay", to="x", amount=5.0))
    assert {each.call_id for each in others} == {first.call_id}
    worker.returns(worker.tool_task(), "Paid.")
    assert worker.unread() == []

    unequal = [client.call("pay", "ann", amount=5, to="x"), new_client().call("pay", amount=5, to="x")]
    assert [each.status for each in unequal] == ["pending", "pending"]
    late = client.call("pay", amount=5, to="x")
    assert (late.call_id, late.status, "Nothing ran again" in late.text) == (first.call_id, "succeeded", True)
    assert client.call("pay", amount=5, to="x").call_id != first.call_id
    assert client.fetch(first).text == "Paid."
    assert len(api.get("/runs")) == 4


def test_only_the_same_key_and_user_fetch_a_call(client, new_client, worker):
    pending = client.call("read", user="ann")
    worker.returns(worker.tool_task(), "Private")
    for refusal in (new_client().fetch(pending, "ann"), client.fetch(pending), client.fetch(pending, "bob")):
        assert (refusal.is_error, "There is no call" in refusal.text) == (True, True)
    status = {"name": "handrail_call_status", "arguments": {"call_id": pending.call_id}}
    assert client.request("tools/call", {"Handrail-User": "ann"}, **status)["content"][0]["text"] == "Private"
    both = client.post("tools/call", {"Handrail-User": "bob"}, **status, _meta={"handrail/user": "ann"})
    assert error_of(both) == (200, -32602)


def send_and_hold(client, name, **arguments):
    """Sends a call, and returns its open connection."""
    body, headers = client.message("tools/call", name=name, arguments=arguments)
    content, address = json.dumps(body), urlsplit(client.url)
    headers |= {"Host": address.netloc, "Authorization": f"Bearer {client.key}", "Content-Length": len(content)}
    connection = socket.create_connection((address.hostname, address.port))
    head = "".join(f"{header}: {value}\r\n" for header, value in headers.items())
    connection.sendall(f"POST /mcp HTTP/1.1\r\n{head}\r\n{content}".encode())
    return connection


@pytest.fixture
def request_ended(monkeypatch):
    """Set once a request has stopped waiting for its call, however that came about."""
    from handrail_server.dashboard.protocols.mcp import calls

    ended, deliver = threading.Event(), calls.deliver

    async def watched(*arguments):
        try:
            return await deliver(*arguments)
        finally:
            ended.set()

    monkeypatch.setattr(calls, "deliver", watched)
    return ended


def test_a_client_that_leaves_while_the_tool_works_gets_the_result_when_it_returns(
    client, worker, waits, request_ended
):
    waits(300)
    with send_and_hold(client, "pay", amount=5):
        task = worker.tool_task()
    assert request_ended.wait(30)
    worker.returns(task, "Paid.")
    assert (client.call("pay", amount=5).status, worker.unread()) == ("succeeded", [])


def test_a_client_that_leaves_at_the_last_moment_has_fetched_nothing(client, worker, waits, request_ended, monkeypatch):
    waits(300)
    marked, mark = [], direct_calls.mark_fetched

    def mark_as_the_client_leaves(id):
        was_first = mark(id)
        connection.close()
        request_ended.wait(30)
        marked.append(id)
        return was_first

    monkeypatch.setattr(direct_calls, "mark_fetched", mark_as_the_client_leaves)
    connection = send_and_hold(client, "pay", amount=5)
    worker.returns(worker.tool_task(), "Paid.")
    until(lambda: DirectCall.objects.filter(id__in=marked, is_fetched=False).exists())


def test_a_result_that_is_too_late_for_an_impatient_client_is_kept(client, worker, monkeypatch):
    monkeypatch.setattr("handrail_server.dashboard.protocols.mcp.calls.LATE_SECONDS", 0)
    first, second = client.call("drop"), client.call("drop")
    assert (first.status, second.call_id, client.fetch(first).status) == ("pending", first.call_id, "denied")


@pytest.mark.parametrize(
    ("rules", "status"),
    [
        ([{"tool": "read", "verdict": "deny", "after": ["web_fetch"]}], "denied"),
        ([{"tool": "read", "verdict": "deny", "after_calls": 50}], "denied"),
        ([{"tool": "read", "verdict": "allow", "after_calls": 1}], "denied"),
        ([{"tool": "read", "verdict": "allow"}], "pending"),
    ],
)
def test_an_unknown_history_counts_against_the_call(api, agent, client, worker, rules, status):
    policy = {"rules": rules, "otherwise": "allow" if rules[0]["verdict"] == "deny" else "deny"}
    client.call("read", page=1)
    what_if = api.post("/policy/what-if", agent=agent, policy=policy)
    assert (what_if["replayed"], what_if["changed"]) == (1, status == "denied")
    api.put(f"/agents/{agent}", policy=policy)
    assert client.call("read").status == status


def test_a_total_spans_calls(api, agent, client, worker):
    total = {"tool": "pay", "verdict": "deny", "total": {"of": "amount", "within": 3600, "over": 100}}
    api.put(f"/agents/{agent}", policy={"rules": [*RULES, total]})
    assert [client.call("pay", amount=amount).status for amount in (60, 60, 50, 40)] == [
        "pending",
        "pending",
        "denied",
        "pending",
    ]


def test_a_number_keeps_its_digits(client, worker):
    body, headers = client.message("tools/call", name="pay", arguments={"amount": "N"})
    client.http.post(client.url, content=json.dumps(body).replace('"N"', "1.000000000000000000001"), headers=headers)
    assert worker.tool_task()["input"] == {"amount": "1.000000000000000000001"}


def test_files_come_in_the_result_and_only_their_owner_passes_them_on(api, client, new_client, connect, monkeypatch):
    schema = {"type": "object", "properties": {"file": {"type": "string", "format": "handrail-file"}}}
    worker = connect(tools=[tool("make"), tool("mail", input_schema=schema)])
    monkeypatch.setattr("handrail_server.dashboard.protocols.mcp.presenters.INLINE_BYTES", 20_000)
    pending, task = client.call("make"), worker.tool_task()
    made = {"a.png": picture(), "b.csv": b"x,y\n", "c.pdf": pdf(), "d.txt": b"long " * 5000}
    files = [upload(api, name, data, path=f"/tasks/{task['task_id']}/files") for name, data in made.items()]
    worker.result(task, status="ok", result="Made.", files=files)

    result = client.fetch(pending)
    image, table, document = (block for block in result.raw["content"] if block["type"] != "text")
    assert (image["mimeType"], base64.b64decode(image["data"])) == ("image/png", made["a.png"])
    assert table["resource"]["text"] == "x,y\n"
    assert base64.b64decode(document["resource"]["blob"]) == made["c.pdf"]
    assert "d.txt, text/plain, 25000 bytes. It is too large" in result.text

    id = files[3]["id"]
    for refusal in (new_client().call("mail", file=id), client.call("mail", user="ann", file=id)):
        assert "no file with the id" in refusal.text
    sent = client.call("mail", file=id)
    assert [file["id"] for file in worker.tool_task()["files"]] == [id]
    assert verify_conversation(Run.objects.get(id=sent.run_id).conversation_id) == []


def test_staff_find_and_read_the_call_but_cannot_continue_it(api, admin, agent, client, worker):
    person, pending = Person(admin, "admin"), client.call("pay", amount=500, to="zanzibar")
    run_id, (ask,) = pending.run_id, api.open_asks()
    assert "An MCP client wants to call pay" in person.reads(f"runs/{run_id}")
    assert "Only that client can make the call again" in person.reads(f"runs/{run_id}/fork")
    assert "zanzibar" in person.reads(urlsplit(pending.url).path)
    api.post(f"/runs/{run_id}/steer", 409, message="Stop")
    api.post(f"/asks/{ask['id']}/approve")
    worker.returns(worker.tool_task(), "Receipt 77")

    run = Run.objects.get(id=run_id)
    for path in (f"runs/{run_id}", f"conversations/{run.conversation_id}"):
        page = person.reads(path)
        assert ("Receipt 77" in page, "Fork" in page, "What the model saw" in page) == (True, False, False)
    for tab in ("timeline", "events", "summary", "files"):
        person.sees(f"runs/{run_id}?tab={tab}")
    assert agent_stats.of_agents(admin, [agent])[agent].finished == 0
    assert "MCP call" in person.reads("runs")
    summary = api.get(f"/runs/{run_id}/summary")
    assert summary["headline"] == "Completed, with a tool call from an MCP client."
    assert "zanzibar" in summary["timeline"][0]["call"]
    (found,) = until(lambda: api.get("/calls", q="zanzibar", outcome="succeeded"))
    assert (found["tool"], found["verdict"]) == ("pay", "ask")
    assert "MCP client" in api.post(f"/runs/{run_id}/fork", 409, step=0)["error"]
    assert "MCP client" in api.post(f"/runs/{run_id}/retry", 409)["error"]
    api.post(f"/agents/{agent}/messages", 409, content="Hi", conversation_key=run.conversation.key)


def test_only_the_calls_own_end_user_confirms_it(api, agent, client, worker):
    api.put(f"/agents/{agent}", policy={"rules": [{"tool": "pay", "verdict": "ask", "approvers": ["user"]}]})
    pending = client.call("pay", user="ann", amount=5)
    for user, status in (("bob", 404), ("ann", None)):
        token = api.post("/tokens", user=user, agents=["clerk"])["token"]
        api.post(f"/asks/{pending.ask_id}/approve", status, {"Authorization": f"Bearer {token}"})
    assert worker.tool_task()["input"] == {"amount": 5}


def test_a_token_sees_no_call_and_an_erasure_leaves_nothing(api, client, worker):
    pending = client.call("pay", user="ann-mcp", amount=500, to="quetzaltenango")
    token = api.post("/tokens", user="ann-mcp", agents=["clerk"])["token"]
    api.request("GET", f"/runs/{pending.run_id}", 404, headers={"Authorization": f"Bearer {token}"})

    api.delete("/end-users/ann-mcp?force=true")
    assert not tables_with("quetzaltenango")
    assert not tables_with(pending.call_id)
    assert client.fetch(pending, "ann-mcp").is_error
