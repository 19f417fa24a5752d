"""What a task tells the hosted worker about an MCP server. The secret is unsealed for each task."""

from typing import Any

from handrail.wire import McpEndpoint, ToolTask
from handrail_server.agents.config import McpServerConfig
from handrail_server.runs.tasks.queue import ListingWork
from handrail_server.tenants.sealing import unseal
from handrail_server.workers.roster import Held


def call_target(held: Held) -> dict[str, Any]:
    """The keys that turn a tool task into a call to an MCP server. No other worker's task has any."""
    if not held.link.is_hosted or (tool := held.config.mcp_tools.get(held.task.route.name)) is None:
        return {}
    assert held.mcp_session, "an MCP call is claimed with its session"
    return {
        "tool_name": tool.mcp_name,
        "mcp_server": _endpoint(tool.server),
        "mcp_session": held.mcp_session.name,
        "continues_mcp_session": held.mcp_session.was_used,
    }


def listing(held: Held, work: ListingWork) -> ToolTask:
    return ToolTask(
        task_id=held.task.id,
        tool_name="",
        input={},
        agent_id=0,
        run_id=0,
        idempotency_key=held.task.id,
        tenant=held.config.slug,
        conversation_key="",
        metadata={},
        mcp_server=_endpoint(work.server),
    )


def _endpoint(server: McpServerConfig) -> McpEndpoint:
    secret = unseal(server.sealed_secret) if server.sealed_secret else None
    return McpEndpoint(server.name, server.url, server.timeout_seconds, secret, server.auth_header)
