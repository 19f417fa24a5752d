"""Stops a served agent before its tool calls, and lets it execute those that the server has released.

Each task is a new run of the pydantic-ai agent, so any worker can take it. A step runs until the model calls a tool. A
task with released calls runs from there until the agent is about to call its model again.
"""

import dataclasses
from typing import Any

from pydantic_ai import CallToolsNode, DeferredToolRequests, DeferredToolResults, ModelRequestNode, RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelRequest, ModelResponse, ToolCallPart, ToolReturnPart
from pydantic_ai.models import ModelRequestContext, ModelRequestParameters
from pydantic_ai.tools import ToolDenied

from handrail.text import clean_text
from handrail.tool_schemas import sanitize_tool_name
from handrail.wire import FileRef, ProposedCall, ReleasedCall, ReportedResult, Tool, ToolMessage

_NOT_RELEASED = "The call was not released, so it did not run."


class CallsProposed(Exception):
    """Stops the agent's run, because its model has called tools."""

    def __init__(self, response: ModelResponse, calls: list[ToolCallPart], offered: ModelRequestParameters) -> None:
        self.response, self.ids = response, [call.tool_call_id for call in calls]
        self.calls = tuple(ProposedCall(_policy_name(call.tool_name), call.args) for call in calls)
        known = {tool.name: tool for tool in offered.function_tools}
        self.tools = tuple(
            Tool(_policy_name(name), "", tool.parameters_json_schema, requires_approval=tool.kind == "unapproved")
            if (tool := known.get(name))
            else Tool(_policy_name(name))
            for name in dict.fromkeys(call.tool_name for call in calls)
        )


class CallsExecuted(Exception):
    """Stops the agent's run, because it is about to give the results to its model."""

    def __init__(self, request: ModelRequest) -> None:
        self.request = request


class StopBeforeCalls(AbstractCapability[Any]):
    """Lets no tool call run. A call that only carries the agent's typed output is not stopped."""

    def __init__(self) -> None:
        self._offered = ModelRequestParameters()

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._offered = request_context.model_request_parameters
        return request_context

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, CallToolsNode):
            response, outputs = _with_unique_ids(node.model_response), {t.name for t in self._offered.output_tools}
            if calls := [call for call in response.tool_calls if call.tool_name not in outputs]:
                raise CallsProposed(response, calls, self._offered)
        return node


class ExecuteReleased(AbstractCapability[Any]):
    """Runs the released calls of one reply, and no other. Both dicts are by the model's own id for the call."""

    def __init__(self, released: dict[str, ReleasedCall], closed: dict[str, ToolMessage]) -> None:
        self.released, self._closed = released, closed
        self._results: dict[str, ReportedResult] = {}

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    @property
    def needs_approval(self) -> bool:
        return any(result.needs_approval for result in self._results.values())

    def with_released_arguments(self, response: ModelResponse) -> ModelResponse:
        parts: list[Any] = list(response.parts)
        for at, part in enumerate(response.parts):
            if isinstance(part, ToolCallPart) and (call := self.released.get(part.tool_call_id)):
                parts[at] = dataclasses.replace(parts[at], args=call.arguments)
        return dataclasses.replace(response, parts=parts)

    def note_result(self, part: object, files: dict[str, tuple[FileRef, ...]]) -> None:
        if isinstance(part, ToolReturnPart) and (call := self.released.get(part.tool_call_id)):
            is_error = part.outcome != "success"
            text = part.content if isinstance(part.content, str) else part.model_response_str()
            result = ReportedResult(call.id, clean_text(text), is_error, files.get(part.tool_call_id, ()))
            self._results.setdefault(call.id, result)

    def results(self) -> tuple[ReportedResult, ...]:
        return tuple(self._results.values())

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, ModelRequestNode):
            raise CallsExecuted(node.request)
        return node

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, handler: Any, **_: Any
    ) -> Any:
        if call.tool_call_id in self.released:
            return await handler(args)
        closed = self._closed.get(call.tool_call_id)
        if closed is None or closed.is_error:
            raise ToolFailed(closed.content if closed else _NOT_RELEASED)
        return closed.content

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults:
        """A tool that wants approval runs only if a person has given it. Being allowed by policy is not enough."""
        decided = DeferredToolResults()
        for id in (part.tool_call_id for part in requests.approvals):
            call = self.released.get(id)
            if call is None or call.approved:
                decided.approvals[id] = True  # `wrap_tool_execute` still stops a call that was not released.
            else:
                reason = clean_text(str(requests.metadata.get(id, {}).get("reason", "")))
                self._results[call.id] = ReportedResult(call.id, reason, needs_approval=True)
                decided.approvals[id] = ToolDenied(_NOT_RELEASED)
        for id in (part.tool_call_id for part in requests.calls):
            if closed := self._closed.get(id):
                decided.calls[id] = ToolFailed(closed.content)
        return decided


def _policy_name(name: str) -> str:
    """`orders.find` is `orders_find` in policies, as it is for a served toolset."""
    return sanitize_tool_name(name)[:64]


def _with_unique_ids(response: ModelResponse) -> ModelResponse:
    """If two calls shared an id, releasing one would release the other."""
    if len({call.tool_call_id for call in response.tool_calls}) == len(response.tool_calls):
        return response
    parts = [
        dataclasses.replace(part, tool_call_id=f"call{at:05}") if isinstance(part, ToolCallPart) else part
        for at, part in enumerate(response.parts)
    ]
    return dataclasses.replace(response, parts=parts)
