"""Adding, refreshing and changing MCP servers."""

import socket

import pytest

from tests.mcp.conftest import SECRET
from tests.support.worker import HandWorker, tool


def catalogue(api):
    return {entry["name"]: entry for entry in api.get("/tools") if entry["source"] == "mcp"}


def test_every_page_of_tools_enters_the_catalogue_and_only_read_only_ones_are_harmless(api, remote, add):
    remote.offer("calendar.list", readOnlyHint=True)
    remote.offer("book")
    remote.offer("rename", idempotentHint=True)

    server = add()

    facts = {name: (t["side_effect"], t["idempotent"], t["online"]) for name, t in catalogue(api).items()}
    assert facts == {"book": (True, False, True), "calendar_list": (False, False, True), "rename": (True, True, True)}
    assert [entry["mcp_name"] for entry in server["tools"]] == ["book", "calendar.list", "rename"]
    assert api.get("/mcp-servers") == [api.get(f"/mcp-servers/{server['id']}")] == [server]


@pytest.mark.parametrize(("legacy", "cursors"), [(False, {"2": ""}), (True, {None: ""})])
def test_an_empty_cursor_ends_the_list_only_in_the_older_protocols(api, remote, add, legacy, cursors):
    remote.legacy, remote.cursors = legacy, cursors
    for name in "abc":
        remote.offer(name)

    assert (add()["skipped"], list(catalogue(api))) == ([], ["a", "b", "c"])


def test_a_refresh_follows_the_list_and_a_failed_one_changes_nothing(api, remote, add):
    remote.offer("old")
    path = f"/mcp-servers/{add()['id']}"
    del remote.tools["old"]
    remote.offer("new")

    remote.demands = ("authorization", "Bearer other")
    assert "HTTP 401. Check its credential" in api.post(f"{path}/refresh", 422)["error"]["url"][0]
    assert list(catalogue(api)) == ["old"]

    remote.demands = None
    api.post(f"{path}/refresh")
    assert list(catalogue(api)) == ["new"]
    [entry] = api.get("/audit", action="mcp_server.refresh")
    assert entry["details"]["tools"] == {"added": ["new"], "changed": [], "removed": ["old"]}


def test_a_server_that_cannot_be_listed_gives_the_cause_and_stores_nothing(api, remote, add, credential):
    def cause(url):
        return add(422, url=url, credential="token")["error"]["url"][0]

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "can't be reached" in cause(f"http://127.0.0.1:{deaf.getsockname()[1]}/mcp")
    assert "HTTP 404. Check that the URL" in cause(remote.url.replace("/mcp", "/wrong"))
    assert f"redirects to {remote.url}, and redirects are not followed" in cause(remote.url.replace("/mcp", "/moved"))

    assert api.get("/mcp-servers") == []
    assert api.get(f"/credentials/{credential['id']}")["origin"] == ""
    assert len(api.get("/audit", action="mcp_server.list")) == 3


def test_bad_input_is_refused_by_field_before_anything_is_sent(remote, add, credential):
    faults = [
        ("url", {"url": "server.py"}),
        ("url", {"url": remote.url.replace("//", "//user:pw@")}),
        ("prefix", {"prefix": "crm."}),
        ("timeout_seconds", {"timeout_seconds": 0}),
        ("credential", {"credential": SECRET}),
        ("auth_header", {"auth_header": "X-Key"}),
        ("auth_header", {"auth_header": "Host", "credential": "token"}),
        ("command", {"command": "npx"}),
    ]
    for field, body in faults:
        reply = add(422, **body)
        assert list(reply["error"]) == [field]
        assert SECRET not in str(reply)
    assert remote.headers == []


def test_an_unusable_tool_is_reported_and_the_others_are_kept(api, remote, add):
    remote.offer("good")
    remote.offer("no_object", schema={"type": "object", "title": "SPOIL"})
    remote.offer("mistyped", schema={"type": "object", "properties": {"a": {"type": "strnig"}}})
    remote.rewrite = (b'"title":"SPOIL"', b'"type": "array"')

    skipped = {entry["mcp_name"]: entry["reason"] for entry in add()["skipped"]}

    assert list(catalogue(api)) == ["good"]
    assert "must have the type 'object'" in skipped["no_object"]
    assert "no valid JSON Schema" in skipped["mistyped"]


@pytest.mark.parametrize("legacy", [False, True])
def test_a_tool_that_asks_for_an_impossible_header_is_skipped_where_the_protocol_has_them(api, remote, add, legacy):
    remote.legacy = legacy
    for name, header in {"good": "Region", "bad": "No\r\nName"}.items():
        remote.offer(name, schema={"type": "object", "properties": {"a": {"type": "string", "x-mcp-header": header}}})

    skipped = add()["skipped"]

    assert list(catalogue(api)) == (["bad", "good"] if legacy else ["good"])
    assert ["x-mcp-header" in entry["reason"] for entry in skipped] == ([] if legacy else [True])


def test_taken_names_are_refused_with_their_owners_until_there_is_a_prefix(api, remote, add, connect):
    remote.offer("search")
    add()
    connect(tools=[tool("refund")])
    remote.offer("refund")
    remote.offer("wait")

    [refusal] = add(422, name="wiki")["error"]["prefix"]

    assert "'refund' belongs to a worker's tool" in refusal
    assert "'search' belongs to the MCP server 'crm'" in refusal
    assert "'wait' belongs to a built-in tool" in refusal
    add(name="wiki", prefix="wiki_")
    assert list(catalogue(api)) == ["search", "wiki_refund", "wiki_search", "wiki_wait"]


def test_a_newly_listed_tool_takes_no_name_from_another_tool(api, remote, add):
    remote.offer("calendar.list")
    server = add()
    for name in ("calendar_list", "wait", "x" * 100):
        remote.offer(name)

    refreshed = api.post(f"/mcp-servers/{server['id']}/refresh")

    names = {entry["mcp_name"]: entry["name"] for entry in refreshed["tools"]}
    assert names["calendar.list"] == "calendar_list"
    assert names["calendar_list"].startswith("calendar_list_")
    assert len(names["x" * 100]) == 64
    assert refreshed["skipped"] == [{"mcp_name": "wait", "reason": "The name 'wait' belongs to a built-in tool."}]


def test_a_worker_cannot_take_an_mcp_tools_name(api, remote, add):
    remote.offer("search")
    add()
    with HandWorker(api.url, api.key, joins=False) as worker:
        reply = worker.send("phx_join", {"worker_id": "w", "tools": [tool("mine"), tool("search")]})
    assert "'search' belongs to the MCP server 'crm'" in reply["response"]["reason"]
    assert "mine" not in [entry["name"] for entry in api.get("/tools")]


@pytest.mark.parametrize(
    ("header", "demands"), [(None, ("authorization", f"Bearer {SECRET}")), ("X-Key", ("x-key", SECRET))]
)
def test_the_credential_goes_as_a_bearer_token_or_in_the_named_header(remote, add, credential, header, demands):
    remote.demands = demands
    assert SECRET not in str(add(credential="token", auth_header=header))


def test_the_credential_stays_with_its_origin_and_cannot_be_deleted_while_in_use(api, remote, add, credential):
    path, stored = f"/mcp-servers/{add(credential='token')['id']}", f"/credentials/{credential['id']}"
    elsewhere = remote.url.replace("127.0.0.1", "localhost")
    remote.headers.clear()

    assert "enter it again first" in api.put(path, 422, url=elsewhere)["error"]["credential"][0]
    assert "for crm" in add(422, name="other", url=elsewhere, credential="token")["error"]["credential"][0]
    model = {"name": "m", "provider": "openai-compatible", "model_id": "m", "base_url": elsewhere}
    assert "for crm" in api.post("/models", 422, credential="token", **model)["error"]["credential"][0]
    assert remote.headers == []
    assert api.delete(stored, 409)["mcp_servers"] == ["crm"]

    api.put(stored, secret=SECRET)
    api.put(path, url=elsewhere)
    assert api.get(stored)["origin"] == f"http://localhost:{remote.port}"
    api.delete(path)
    api.delete(stored)


def test_a_repeated_request_adds_the_server_once(remote, add):
    first = add(headers={"Idempotency-Key": "k"})
    remote.headers.clear()
    assert add(headers={"Idempotency-Key": "k"}) == first
    assert remote.headers == []
    assert "already called 'crm'" in add(422)["error"]["name"][0]
