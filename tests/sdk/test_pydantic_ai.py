"""Serving pydantic-ai toolsets and models from a worker."""

import asyncio
import os
import sys

import pytest
from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry, RunContext, ToolDefinition, ToolReturn
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.toolsets import CombinedToolset, ExternalToolset, FunctionToolset

from handrail import Client, Refused, TextDelta
from tests.support.provider import Call, HttpError, MockProvider, Reply
from tests.support.sdk import working
from tests.support.waiting import until
from tests.support.worker import call

MCP_SERVER = """
import os
from mcp.server import MCPServer

server = MCPServer("local")

@server.tool(name="process.id", annotations={"readOnlyHint": True})
def process_id() -> int:
    return os.getpid()

@server.tool()
def erase() -> str:
    raise ValueError

server.run()
"""


def side_effects(node, tenant):
    (link,) = (link for link in node.node.dispatcher.registry.workers() if link.pool == tenant.id and link.join.tools)
    return {tool.name: tool.side_effect for tool in link.join.tools}


def test_a_toolset_gets_each_calls_deps_and_keeps_its_filters_and_retries(api, admin, node, model, worker):
    toolset = FunctionToolset()

    @toolset.tool(name="orders.find")
    def find(ctx: RunContext[str], number: int):
        if number > 9:
            raise ModelRetry("Order numbers have one digit.")
        return ToolReturn(f"{ctx.deps}'s order {number}", metadata="private")

    @toolset.tool_plain
    def purge():
        return "Purged"

    worker.toolset(
        toolset.filtered(lambda ctx, tool: tool.name != "purge" or ctx.deps == "root"),
        deps=lambda context: context.metadata["user"],
        listing_deps="root",
        side_effect={"orders.find": False},
    )
    with working(worker):
        assert side_effects(node, admin.tenant) == {"orders_find": False, "purge": True}
        api.send(api.agent(), metadata={"user": "ann"})
        model.calls(call("orders_find", number=7), call("orders_find", number=70), call("purge"))
        found, retried, withheld = model.finishes()
    assert (found, retried) == ("ann's order 7", "Error: Order numbers have one digit.")
    assert "not available" in withheld


def test_a_toolsets_approvals_reach_the_inbox_and_its_deferred_calls_are_delivered(api, model, worker):
    toolset, keys = FunctionToolset(), []

    @toolset.tool(requires_approval=True)
    def close(ctx: RunContext[str]):
        return f"Closed at {ctx.deps}"

    @toolset.tool
    async def wire(ctx: RunContext[str]):
        if not ctx.tool_call_approved:
            raise ApprovalRequired({"reason": "It goes abroad."})
        keys.append(ctx.tool_call_id)
        raise CallDeferred

    both = CombinedToolset([toolset, ExternalToolset([ToolDefinition(name="sign")])])
    worker.toolset(both, deps="the bank", on_external=lambda context, *_: keys.append(context.idempotency_key))
    with working(worker), Client(api.url, api.key) as client:
        api.send(api.agent(side_effects="parallel"))
        model.calls(call("close"), call("wire"), call("sign"))
        asks = {ask["tool"]: ask for ask in api.open_asks(2)}
        assert "It goes abroad." in asks["wire"]["reason"]
        for ask in asks.values():
            client.approve(ask["id"])
        until(lambda: len(keys) == 2)
        for key in keys:
            client.deliver(key, "Later")
        assert model.finishes() == ["Closed at the bank", "Later", "Later"]


@pytest.mark.parametrize(
    ("options", "cause"), [({}, "on_external"), ({"idempotent": {"sing": True}}, "no tool 'sing'. It has sign")]
)
def test_a_toolset_that_cant_be_served_as_asked_is_refused(worker, options, cause):
    worker.toolset(ExternalToolset([ToolDefinition(name="sign")]), **options)
    with pytest.raises(Refused, match=cause):
        asyncio.run(worker.serve())


def test_names_that_providers_refuse_are_sanitized_and_stay_distinct(api, model, worker):
    names, toolset = ["a_b", "a.b", "2fa", "x" * 70], FunctionToolset()
    for name in names:
        toolset.add_function(lambda name=name: name, name=name)
    worker.toolset(toolset)
    with working(worker):
        api.send(api.agent(tools=["@side_effect"]))
        task = model.request()
        model.say(task, "", *(call(tool["name"]) for tool in task["tools"]))
        assert sorted(model.finishes()) == sorted(names)
    assert {"a_b", "_2fa"} < {tool["name"] for tool in task["tools"]}


def test_a_stdio_mcp_server_is_one_process_for_as_long_as_the_worker_serves(api, admin, node, model, worker):
    from fastmcp.client.transports import StdioTransport  # Slow to import, and only this test needs it.
    from pydantic_ai.mcp import MCPToolset

    worker.toolset(MCPToolset(StdioTransport(sys.executable, ["-c", MCP_SERVER], keep_alive=False), init_timeout=60))
    with working(worker):
        assert side_effects(node, admin.tenant) == {"process_id": False, "erase": True}
        api.send(api.agent())
        model.calls(call("process_id"), call("process_id"), call("erase"))
        first, second, failed = model.finishes()
    assert (first, failed.startswith("Error: ")) == (second, True)
    with pytest.raises(ProcessLookupError):
        os.kill(int(first), 0)


def test_a_workers_own_model_streams_calls_tools_and_fails_in_kinds_that_decide_the_retry(api, worker):
    answers = [
        HttpError(429, "Slow down"),
        Reply(calls=[Call("list_agents")]),
        "Hello there",
        HttpError(401, "Bad key own-key"),
    ]
    with MockProvider(lambda request: answers.pop(0)) as mock, Client(api.url, api.key) as client:
        provider = OpenAIProvider(base_url=mock.url, api_key="own-key")
        provider.client.max_retries = 0
        worker.model("local", OpenAIChatModel("llama", provider=provider))
        agent = api.agent(model="local", retry={"initial_delay": 0.01}, model_settings={"temperature": 0.5})
        with working(worker):
            run_id = client.send(agent, "Hello")
            said = "".join(item.text for item in client.stream(run_id) if isinstance(item, TextDelta))
            refused = client.wait(client.send(agent, "Again"))
            unknown = api.reaches(client.send(api.agent("other", model="lokal"), "Hello"), "blocked")

    assert (said, ["Slow down" in retry["error"] for retry in api.events(run_id, "retry")]) == ("Hello there", [True])
    assert {(request.key, request.body["temperature"]) for request in mock.requests} == {("own-key", 0.5)}
    assert (refused.error, mock.faults) == ("The provider answered 401: Bad key [redacted]", [])
    assert "serve only local" in unknown["blocked_on"]
