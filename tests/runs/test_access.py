"""Every route about runs, tried by every kind of caller."""

import pytest
from django.utils.timezone import now

from agents.models import McpServer
from runs.models import Event
from tests.support.worker import call

OPERATORS = {"admin", "operator"}
SENDERS = OPERATORS | {"client"}
READERS = SENDERS | {"viewer"}

ROUTES = [
    ("POST", "/agents/{id}/messages", {"content": "Hi"}, SENDERS),
    ("GET", "/agents/{id}/messages", None, READERS),
    ("GET", "/agents/{id}/status", None, READERS),
    ("GET", "/agents/{id}/runs", None, READERS),
    ("GET", "/agents/{id}/conversations", None, READERS),
    ("GET", "/agents/{id}/conversations/{key}", None, READERS),
    ("DELETE", "/agents/{id}/conversations/{key}", None, OPERATORS),
    ("GET", "/runs", None, READERS),
    ("GET", "/runs/{id}", None, READERS),
    ("GET", "/runs/{id}/tree", None, READERS),
    ("GET", "/runs/{id}/events", None, READERS),
    ("GET", "/runs/{id}/stream", None, READERS),
    ("POST", "/runs/{id}/reply", {"answer": "Yes"}, SENDERS),
    ("POST", "/runs/{id}/steer", {"message": "Hurry"}, OPERATORS),
    ("POST", "/runs/{id}/cancel", {}, OPERATORS),
    ("GET", "/asks", None, READERS),
    ("GET", "/asks/{id}", None, READERS),
    ("POST", "/asks/{id}/answer", {"answer": "Yes"}, SENDERS),
    ("POST", "/asks/{id}/approve", {}, OPERATORS),
    ("POST", "/asks/{id}/deny", {}, OPERATORS),
    ("POST", "/calls/{key}/result", {"result": 1}, OPERATORS | {"worker"}),
    ("GET", "/policy", None, READERS),
    ("PUT", "/policy", {"otherwise": "allow"}, {"admin"}),
    ("POST", "/policy/explain", {"agent": "helper", "tool": "wait"}, READERS),
    ("POST", "/models/{id}/test", {}, {"admin"}),
    ("GET", "/tools", None, READERS),
    ("DELETE", "/tools/{name}", None, {"admin"}),
    ("GET", "/workers", None, READERS),
    ("GET", "/mcp-servers", None, {"admin"}),
    ("POST", "/mcp-servers", {}, {"admin"}),
    ("GET", "/mcp-servers/{id}", None, {"admin"}),
    ("PUT", "/mcp-servers/{id}", {"url": ""}, {"admin"}),
    ("DELETE", "/mcp-servers/{id}", None, {"admin"}),
    ("POST", "/mcp-servers/{id}/refresh", {}, {"admin"}),  # By then it is deleted, so nothing is dialled.
]


@pytest.fixture
def ids(api, admin, model):
    """A run that waits on a question, by the first part of each route."""
    agent = api.agent()
    run_id = api.send(agent, conversation_key="k")
    model.calls(call("ask_human", question="Well?"))
    scripted = api.post("/models", name="rehearsal", provider="scripted")["id"]
    mcp = McpServer.objects.create(tenant=admin.tenant, name="crm", url=api.url, timeout_seconds=1, listed_at=now())
    ask_id = api.open_asks()[0]["id"]
    return {"agents": agent, "runs": run_id, "asks": ask_id, "models": scripted, "mcp-servers": mcp.id}


def attempt(client, method, path, body, id):
    params = {"conversation_key": "k"} if (method, path) == ("GET", "/agents/{id}/messages") else None
    with client.http.stream(method, path.format(id=id, key="k", name="wait"), json=body, params=params) as response:
        if not response.headers["Content-Type"].startswith("text/event-stream"):
            response.read()
        return response


def test_only_the_allowed_roles_get_through(api_as, admin, ids):
    clients = {role: api_as(admin, role) for role in ("worker", "viewer", "client", "operator", "admin")}
    for method, path, body, allowed in ROUTES:
        for role, client in clients.items():
            status = attempt(client, method, path, body, ids.get(path.split("/")[1])).status_code
            past_the_door = (404,) if path.startswith("/calls") else (200, 202, 409)
            past_the_door += (404, 422) if path.startswith("/mcp-servers") and method in ("POST", "PUT") else ()
            assert status in (past_the_door if role in allowed else (403,)), (method, path, role)


def test_foreign_missing_and_impossible_ids_look_the_same(api, api_as, outsider, ids):
    stranger, events = api_as(outsider), Event.objects.filter(run_id=ids["runs"]).count()
    for method, path, body, _ in ROUTES:
        if "{id}" in path:
            tried = (ids[path.split("/")[1]], 0, 2**62, 10**30)
            replies = [attempt(stranger, method, path, body, id) for id in tried]
            assert {(reply.status_code, reply.text) for reply in replies} == {(404, replies[0].text)}, (method, path)
    assert stranger.get("/runs") == stranger.get("/asks") == stranger.get("/runs", agent_id=ids["agents"]) == []
    assert Event.objects.filter(run_id=ids["runs"]).count() == events


def test_tenants_with_the_same_names_share_nothing(api, model, api_as, outsider, connect):
    stranger = api_as(outsider)
    their_model = connect(stranger.key, capabilities=["llm"])
    api.agent("only-ours")
    api.send(api.agent(), "Ours", conversation_key="k")
    stranger.send(stranger.agent(), "Theirs", conversation_key="k")
    ours, theirs = model.request(), their_model.request()
    assert [message["content"] for message in ours["messages"] + theirs["messages"]] == ["Ours", "Theirs"]
    assert "only-ours" not in str(theirs)
    forged = their_model.send("tool_result", {"task_id": ours["task_id"], "status": "ok", "content": "Forged"})
    assert forged["response"]["reason"] == f"There is no task {ours['task_id']}."
    assert api.run(ours["run_id"])["state"] == "running"


def test_runs_are_filtered_and_paged_newest_first(api, model):
    agent = api.agent()
    done = api.send(agent, "Find 100% of the Needles")
    model.finishes()
    live = [api.send(agent) for _ in range(3)]
    for found in ({"status": "completed"}, {"q": "needle"}, {"q": "%"}):
        assert [run["id"] for run in api.get("/runs", **found)] == [done]
    first = api.http.get("/runs", params={"status": "running", "limit": 2}).json()
    rest = api.get("/runs", status="running", cursor=first["meta"]["next_cursor"])
    assert [run["id"] for run in first["data"] + rest] == live[::-1]
    assert "Did you mean 'waiting'" in api.get("/runs", 422, state="wating")["error"]["state"][0]
