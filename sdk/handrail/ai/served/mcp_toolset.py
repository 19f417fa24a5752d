"""Adapts the MCP servers inside a served pydantic-ai toolset. This is imported only if the program uses MCP."""

from typing import Any

from fastmcp.exceptions import ToolError as ServerToolError
from mcp import MCPError
from pydantic_ai import RunContext, exceptions
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from handrail.mcp_errors import is_refusal
from handrail.worker.context import OutcomeUnknown


def with_mcp_servers_wrapped(toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
    leaves: list[AbstractToolset[Any]] = []
    toolset.apply(leaves.append)
    if not any(isinstance(leaf, MCPToolset) for leaf in leaves):
        return toolset
    return toolset.visit_and_replace(lambda leaf: _ServedMcpToolset(leaf) if isinstance(leaf, MCPToolset) else leaf)


class _ServedMcpToolset(WrapperToolset[Any]):
    """Raises OutcomeUnknown if the server may have run the tool. pydantic-ai would just let the model try again."""

    wrapped: MCPToolset[Any]

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        """Leaves out tools that run only as MCP tasks, which the library can't start in a session."""
        tools = await super().get_tools(ctx)
        listed = await self.wrapped.list_tools()
        task_only = {tool.name for tool in listed if tool.execution and tool.execution.task_support == "required"}
        return {name: tool for name, tool in tools.items() if name not in task_only}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if self.wrapped.client.is_connected():
            # The library discards a result that fails the tool's output schema. FastMCP has no option to keep it.
            self.wrapped.client.session.validate_tool_result = _accept_result  # type: ignore[method-assign]
        try:
            return await super().call_tool(name, tool_args, ctx, tool)
        except Exception as error:
            if _outcome_is_known(error):
                raise
            raise OutcomeUnknown(f"The MCP server gave no result. The call may have run. {error}") from error


async def _accept_result(name: str, result: object) -> None:
    pass


def _outcome_is_known(error: BaseException) -> bool:
    if isinstance(error, exceptions.ModelRetry | exceptions.ToolFailed):
        return error.__cause__ is None or _outcome_is_known(error.__cause__)
    if isinstance(error, BaseExceptionGroup):
        return all(map(_outcome_is_known, error.exceptions))
    if isinstance(error, MCPError):
        return is_refusal(error.code, error.message)
    return isinstance(error, ServerToolError | exceptions.ApprovalRequired | exceptions.CallDeferred)
