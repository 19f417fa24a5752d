"""An MCP server that an SDK worker serves as a pydantic-ai toolset."""

import asyncio

import pytest

from handrail import Worker
from tests.support.sdk import working
from tests.support.worker import call


@pytest.fixture
def serve(api, remote):
    from pydantic_ai.mcp import MCPToolset  # Slow to import.

    def serve(**options):
        worker = Worker(api.url, api.key)
        worker.toolset(MCPToolset(remote.url, init_timeout=60, **options).prefixed("crm"))
        return working(worker)

    return serve


def test_a_call_that_gets_no_answer_goes_to_a_person(api, model, remote, serve):
    remote.offer("charge", lambda _: asyncio.Event().wait())
    with serve(read_timeout=1.5):
        api.send(api.agent())
        model.calls(call("crm_charge"))
        [ask] = api.open_asks()
    assert (ask["kind"], len(remote.calls)) == ("lost_call", 1)


def test_a_result_is_kept_whatever_its_schema_and_a_refusal_is_a_tool_error(api, model, remote, serve):
    from mcp import MCPError

    def refuse(_arguments):
        raise MCPError(-32602, "Name an order")

    schema = {"type": "object", "properties": {"receipt": {"type": "integer"}}}
    remote.offer("charge", {"structuredContent": {"receipt": "R-77"}}, fields={"outputSchema": schema})
    remote.offer("refuse", refuse)
    remote.offer("fail", {"content": [{"type": "text", "text": "No funds"}], "isError": True})
    with serve():
        api.send(api.agent(side_effects="parallel"))
        model.calls(call("crm_charge"), call("crm_refuse"), call("crm_fail"))
        assert model.finishes() == ['{"receipt":"R-77"}', "Error: Name an order", "Error: No funds"]


def test_a_tool_that_runs_only_as_a_task_is_not_offered(api, remote, serve):
    remote.legacy = True
    remote.offer("plain")
    remote.offer("as_task", fields={"execution": {"taskSupport": "required"}})
    with serve():
        assert [tool["name"] for tool in api.get("/tools") if tool["source"] == "worker"] == ["crm_plain"]
