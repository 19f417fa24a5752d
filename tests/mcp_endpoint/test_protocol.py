"""What `/mcp` answers in each revision of the protocol, and what it refuses."""

import pytest

from tests.mcp_endpoint.client import LEGACY, STATUS, McpClient, error_of
from tests.support.worker import tool


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
def test_an_older_client_begins_with_initialize_and_gets_no_session(new_client, worker, revision):
    client, hello = new_client(revision), {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    assert client.request("initialize", protocolVersion=revision, **hello)["protocolVersion"] == revision
    unknown = client.http.post(client.url, json=client.message("initialize", protocolVersion="2023", **hello)[0])
    assert unknown.json()["result"]["protocolVersion"] == "2025-11-25"
    assert "Mcp-Session-Id" not in unknown.headers
    told = client.http.post(client.url, json={"jsonrpc": "2.0", "method": "notifications/initialized"})
    assert (told.status_code, told.text) == (202, "")
    assert client.request("ping") == {}
    assert "pay" in client.tools()
    assert client.call("drop").status == "denied"
    assert client.http.get(client.url).status_code == client.http.delete(client.url).status_code == 405


def test_the_list_has_the_agents_tools_and_skills_but_nothing_that_needs_a_model(api, new_client, worker, connect):
    connect(tools=[tool("odd", input_schema={"properties": {"any": True}}), tool(STATUS), tool("other")])
    api.post("/skills", files={"SKILL.md": "---\nname: filing\ndescription: How to file.\n---\nBy date."})
    wanted = ["read", "pay", "drop", "odd", STATUS, "skill", "memory_*", "wait", "ask_human", "web_fetch"]
    rules = [{"tool": "drop", "verdict": "deny"}]
    full = api.agent("full", tools=wanted, skills=["filing"], memory=True, web=True, policy={"rules": rules})
    client = new_client(agent=full)

    assert client.request("server/discover")["supportedVersions"] == ["2026-07-28"]
    tools = client.tools()
    assert tools.keys() == {"read", "pay", "odd", "skill", "web_fetch", STATUS}
    assert [tools[name]["annotations"]["readOnlyHint"] for name in ("read", "pay")] == [True, False]
    assert tools["odd"]["inputSchema"] == {"type": "object", "properties": {"any": {}}}
    assert "filing: How to file." in tools["skill"]["description"]
    assert "By date." in client.request("tools/call", name="skill", arguments={"name": "filing"})["content"][0]["text"]
    for name in ("other", "wait", "memory_write"):
        assert error_of(client.post("tools/call", name=name)) == (200, -32602)
    assert len(api.get("/runs")) == 1


def test_only_a_bound_key_gets_in(api, client):
    token = api.post("/tokens", user="ann", agents=["clerk"])["token"]
    for key, status, says in [("", 401, "Send an API"), ("hr_no", 401, "unknown"), (api.key, 403, "bound to an agent")]:
        refusal = client.post("tools/list", {"Authorization": f"Bearer {key}".strip()})
        assert (error_of(refusal), says in refusal.text) == ((status, -32600), True)
    assert client.post("tools/list", {"Authorization": f"Bearer {token}"}).status_code == 401


def test_an_origin_must_be_the_servers_own_or_on_the_tenants_list(api, api_as, outsider, client):
    api.put("/cors", origins=["https://ours.example"])
    api_as(outsider).put("/cors", origins=["https://theirs.example"])

    def status(origin, **headers):
        return client.post("tools/list", {"Origin": origin, **headers}).status_code

    assert status("https://ours.example") == status(api.url) == 200
    assert status("https://theirs.example") == status("null") == status("") == 403
    assert status("http://rebound.example", Host="rebound.example", Authorization="") == 403


def test_bad_input_gets_a_json_rpc_error_and_starts_nothing(api, client, new_client, worker):
    for body, code in {
        b"{": -32700,
        b"\xff": -32700,
        b"[" * 5000: -32700,
        b"": -32600,
        b'[{"jsonrpc": "2.0", "id": 1, "method": "ping"}]': -32600,
        b'{"jsonrpc": "2.0", "id": 1, "result": {}}': -32600,
        b'{"jsonrpc": "2.0", "id": null, "method": "ping"}': -32600,
        b'{"jsonrpc": "2.0", "id": true, "method": "ping"}': -32600,
        b'{"jsonrpc": "2.0", "id": 1, "method": "ping", "params": []}': -32600,
    }.items():
        assert error_of(client.http.post(client.url, content=body)) == (400, code), body
    older = new_client(LEGACY)
    for each in (client, older):
        for params in ({}, {"name": "read", "arguments": []}, {"name": "raed"}):
            assert error_of(each.post("tools/call", **params)) == (200, -32602), params
        for user in ("", " ann", 5, "a\0"):
            assert error_of(each.post("tools/call", name="read", _meta={"handrail/user": user})) == (200, -32602)
        assert error_of(each.post("tools/list", cursor="2")) == (200, -32602)
    assert "Did you mean 'read'?" in client.post("tools/call", name="raed").text
    assert error_of(older.post("resources/list")) == (200, -32601)
    assert error_of(client.post("resources/list")) == error_of(client.post("ping")) == (404, -32601)
    assert error_of(client.post("tools/call", {"Mcp-Name": "read"}, name="pay")) == (400, -32020)
    assert error_of(older.post("tools/list", {"MCP-Protocol-Version": "2026-07-28"})) == (400, -32602)
    future = McpClient(api.url, client.key, "2099-01-01")
    with future.http:
        assert future.post("tools/list").json()["error"]["data"]["supported"] == ["2026-07-28"]
    assert client.call(STATUS).is_error
    assert api.get("/runs") == []
