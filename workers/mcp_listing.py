"""Saving an MCP server: a hosted worker lists its tools, outside any transaction, and then both are stored."""

from collections.abc import Callable

from handrail.wire import McpTool
from handrail_server.agents.mcp_servers import Draft, save_server
from handrail_server.agents.models import McpServer
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.tasks.probes import list_mcp_tools
from handrail_server.tenants import receipts
from handrail_server.tenants.roles import Actor


def list_and_save(actor: Actor, draft: Draft) -> McpServer:
    return save_server(actor, draft, list_mcp_tools(actor, draft), reserved=BUILTINS)


def list_and_save_once(
    actor: Actor, make_draft: Callable[[], Draft], ticket: receipts.Ticket, reply: Callable[[McpServer], str]
) -> str:
    """A repeat gets the first reply. It drafts and lists nothing, since the first has taken the server's name."""

    def listing() -> tuple[Draft, list[McpTool]]:
        draft = make_draft()
        return draft, list_mcp_tools(actor, draft)

    return receipts.once_after(
        actor, ticket, listing, lambda found: reply(save_server(actor, *found, reserved=BUILTINS))
    )
