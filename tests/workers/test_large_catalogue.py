"""Tenants with thousands of tools."""

from dataclasses import replace

from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from handrail.wire import MIB, Tool
from handrail_server.agents.models import CatalogueTool
from handrail_server.agents.tools.catalogue import register_tools
from handrail_server.tenants.models import AuditEntry
from tests.mcp.conftest import add, remote, running  # noqa: F401
from tests.runs.family import offered, results
from tests.serving.limits.capped import tries
from tests.support.schemas import NESTED
from tests.support.worker import call, tool

NAMES = [f"update_record_{n}" for n in range(2000)]


def test_a_worker_joins_with_2000_tools_and_runs_use_them(admin, api, connect):
    worker = connect(capabilities=["llm", "tools"], tools=[tool(name) for name in NAMES], max_frame=16 * MIB)
    api.send(api.agent())

    assert offered(worker.calls(call(NAMES[-1]))) >= set(NAMES)
    worker.returns(worker.tool_task(), "Updated.")
    assert worker.finishes() == ["Updated."]
    assert AuditEntry.objects.filter(tenant=admin.tenant, action="tool.declare").count() == len(NAMES)


def test_tools_are_stored_in_bulk_and_a_changed_one_keeps_its_row(admin):
    with transaction.atomic():
        register_tools(admin, [Tool(NAMES[0], "Before")])
    before = CatalogueTool.objects.get(tenant=admin.tenant)

    with transaction.atomic(), CaptureQueriesContext(connection) as queries:
        register_tools(admin, [Tool(name, "After") for name in NAMES])

    after = CatalogueTool.objects.get(tenant=admin.tenant, name=NAMES[0])
    assert len(queries) < 100
    assert (after.id, after.inserted_at, after.description) == (before.id, before.inserted_at, "After")


def test_a_turn_makes_only_so_many_agents_from_a_large_catalogue(api, connect, settings):
    model = connect(capabilities=["llm", "tools"], tools=[tool(name) for name in NAMES], max_frame=16 * MIB)
    api.send(api.agent(delegation="oneshot_only", dynamic={"allowed_tools": ["*"]}), "Lead")

    task = {"name": "part", "message": "Part", "mode": "background"}
    model.calls(*(call("delegate", instructions=f"Part {n}.", **task) for n in range(256)))

    requests = model.requests(9)
    assert offered(requests["Part"]) >= set(NAMES)
    refused = [settings.LIMITS.describe("lookups_per_turn") in each for each in results(requests["Lead"])]
    assert refused == [False] * 8 + [True] * 248


@tries("wildcards_per_agent")
def test_an_agent_may_list_thousands_of_names_but_only_so_many_wildcards(api, settings):
    wildcards = [f"{name}_*" for name in NAMES[: settings.LIMITS.wildcards_per_agent]]
    api.agent(tools=NAMES + wildcards)

    refusal = api.post("/agents", 422, name="more", tools=[*wildcards, "a?"])
    assert settings.LIMITS.describe("wildcards_per_agent") in str(refusal["error"]["tools"])


@tries("tool_bytes_per_tenant")
def test_the_size_of_a_catalogue_counts_all_of_its_workers(connect, settings):
    each = 100 + len('{"type":"object"}')
    settings.LIMITS = replace(settings.LIMITS, tool_bytes_per_tenant=2 * each)
    connect(tools=[tool("a", description="x" * 100)])

    over = {"worker_id": "w", "tools": [tool("b", description="x" * 101)]}
    assert settings.LIMITS.describe("tool_bytes_per_tenant") in str(connect(joins=False).send("phx_join", over))
    connect(tools=[tool("b", description="x" * 100)])


@tries("tools_per_tenant")
def test_a_catalogue_that_is_over_a_limit_keeps_its_workers_and_takes_no_more(connect, settings, remote, add):  # noqa: F811
    connect(tools=[tool("a"), tool("b")])
    connect(tools=[tool("c")])
    settings.LIMITS = replace(settings.LIMITS, tools_per_tenant=2)

    connect(tools=[tool("a", side_effect=True), tool("b")])

    assert "TOOLS_PER_TENANT=2" in str(connect(joins=False).send("phx_join", {"worker_id": "w", "tools": [tool("d")]}))
    remote.offer("d")
    assert "TOOLS_PER_TENANT=2" in add(409)["error"]


def test_an_mcp_tool_whose_schema_takes_too_long_is_skipped(api, remote, add):  # noqa: F811
    remote.offer("nested", schema={"type": "object", **NESTED})
    remote.offer("plain")

    [skipped] = add()["skipped"]

    assert (skipped["mcp_name"], "HANDRAIL_MAX_SCHEMA_CHECK_MS" in skipped["reason"]) == ("nested", True)
    assert "plain" in [each["name"] for each in api.get("/tools")]
