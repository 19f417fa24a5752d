"""What `/tools` and `/workers` show, and forgetting a tool."""

from django.db import transaction

from handrail.wire import Join, Tool
from handrail_server.runs.tasks import leases
from tests.support.waiting import until
from tests.support.worker import call, tool


def tools(api):
    return {entry["name"]: entry for entry in api.get("/tools")}


def test_tools_show_their_source_and_whether_their_worker_is_there(api, connect):
    worker = connect(worker_id="shop", tools=[tool("refund", side_effect=True)])

    reply, listed = api.http.get("/tools").json(), tools(api)

    assert (listed["wait"]["source"], listed["wait"]["online"]) == ("builtin", True)
    assert [listed["refund"][key] for key in ("source", "side_effect", "online")] == ["worker", True, True]
    shop = {"worker_id": "shop", "capabilities": ["tools"], "tool_count": 1, "tools": ["refund"]}
    assert reply["meta"] == {"workers_connected": 1, "llm_available": False, "workers": [shop]}
    assert api.get("/workers") == [shop]
    worker.close()
    until(lambda: not tools(api)["refund"]["online"])
    assert api.get("/workers") == []


def test_a_vault_model_makes_a_model_available(api):
    api.post("/models", name="rehearsal", provider="scripted")
    assert api.http.get("/tools").json()["meta"] == {"workers_connected": 0, "llm_available": True, "workers": []}


def test_a_worker_on_another_node_is_shown_to_its_own_tenant_alone(api, admin, api_as, outsider):
    with transaction.atomic():
        leases.join(admin.tenant.id, Join("far", (Tool("refund"),), capabilities=("llm", "tools")), "another-node")

    assert [worker["capabilities"] for worker in api.get("/workers")] == [["llm", "tools"]]
    theirs = api_as(outsider).http.get("/tools").json()
    assert theirs["meta"] == {"workers_connected": 0, "llm_available": False, "workers": []}


def test_forgetting_a_tool_ends_the_calls_that_wait_for_it(api, model, connect):
    connect(tools=[tool("refund")]).close()
    until(lambda: not tools(api)["refund"]["online"])
    run_id = api.send(api.agent())
    model.calls(call("refund"))
    api.reaches(run_id, "blocked")

    api.delete("/tools/refund")

    request = model.request()
    assert "refund was removed from the catalogue" in request["messages"][-1]["content"]
    assert "refund" not in [offered["name"] for offered in request["tools"]]
    assert api.get("/audit", action="tool.forget")[0]["target"] == "tool:refund"


def test_only_an_offline_workers_tool_can_be_forgotten(api, connect, remote, add, api_as, outsider):
    connect(worker_id="shop", tools=[tool("refund")])
    remote.offer("search")
    add()

    assert api.delete("/tools/refund", 409)["workers"] == ["shop"]
    assert "MCP server 'crm'" in api.delete("/tools/search", 409)["error"]
    assert "built in" in api.delete("/tools/wait", 409)["error"]
    assert api_as(outsider).delete("/tools/refund", 404) == api.delete("/tools/no%00such", 404)
