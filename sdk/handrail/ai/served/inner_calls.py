"""Stops a served agent before its tool calls, and lets it execute those that the server has released.

Each task is a new run of the pydantic-ai agent, so any worker can take it. A step runs until the model calls a tool. A
task with released calls runs from there until the agent is about to call its model again.
"""

import dataclasses
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from pydantic_ai import CallToolsNode, DeferredToolRequests, DeferredToolResults, ModelRequestNode, RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelRequest, ModelResponse, ToolCallPart, ToolReturnPart
from pydantic_ai.models import ModelRequestContext, ModelRequestParameters
from pydantic_ai.output import OutputContext
from pydantic_ai.tools import ToolDenied

from handrail.ai.served.output_functions import names_by_tool, policy_name, refuse_if_policed
from handrail.text import clean_text
from handrail.wire import FileRef, ProposedCall, ReleasedCall, ReportedResult, Tool, ToolMessage

_NOT_RELEASED = "The call was not released, so it did not run."


class CallsProposed(Exception):
    """Stops the agent's run, because its model has called tools."""

    def __init__(
        self,
        response: ModelResponse,
        calls: list[ToolCallPart],
        offered: ModelRequestParameters,
        output_functions: dict[str, str],
    ) -> None:
        self.response, self.ids = response, [call.tool_call_id for call in calls]
        names = {call.tool_name: policy_name(output_functions.get(call.tool_name, call.tool_name)) for call in calls}
        self.calls = tuple(ProposedCall(names[call.tool_name], call.args) for call in calls)
        known = {tool.name: tool for tool in (*offered.function_tools, *offered.output_tools)}
        self.tools = tuple(
            Tool(name, "", tool.parameters_json_schema, requires_approval=tool.kind == "unapproved")
            if (tool := known.get(own_name))
            else Tool(name)
            for own_name, name in names.items()
        )


class CallsExecuted(Exception):
    """Stops the agent's run, because it is about to give the results to its model."""

    def __init__(self, request: ModelRequest) -> None:
        self.request = request


class StopBeforeCalls(AbstractCapability[Any]):
    """Lets no tool call run. A call that only carries the agent's typed output is not stopped."""

    def __init__(self, policed_tools: Sequence[str]) -> None:
        self._offered, self._policed_tools = ModelRequestParameters(), policed_tools

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._offered = request_context.model_request_parameters
        return request_context

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, CallToolsNode):
            response, functions = _with_unique_ids(node.model_response), names_by_tool(ctx)
            only_data = {tool.name for tool in self._offered.output_tools} - functions.keys()
            if calls := [call for call in response.tool_calls if call.tool_name not in only_data]:
                raise CallsProposed(response, calls, self._offered, functions)
        return node

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Any
    ) -> Any:
        if output_context.has_function:
            refuse_if_policed(output_context.function_name, self._policed_tools)
        return await handler(output)


class ExecuteReleased(AbstractCapability[Any]):
    """Runs the released calls of one reply, and no other. Both dicts are by the model's own id for the call."""

    def __init__(
        self,
        released: dict[str, ReleasedCall],
        closed: dict[str, ToolMessage],
        policed_tools: Sequence[str],
        as_result: Callable[[Any], Awaitable[tuple[str, tuple[FileRef, ...]]]],
    ) -> None:
        """`as_result` gives the text and the files of an output."""
        self.released, self._closed = released, closed
        self._policed_tools, self._as_result = policed_tools, as_result
        self._results: dict[str, ReportedResult] = {}
        self.output_function_calls: set[str] = set()
        """The calls whose output function has returned, in this task or an earlier one."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    @property
    def needs_approval(self) -> bool:
        return any(result.needs_approval for result in self._results.values())

    def with_released_arguments(self, response: ModelResponse) -> ModelResponse:
        """Also leaves out the calls that have failed, since pydantic-ai would count a denied output as a retry."""
        failed = {id for id, result in self._closed.items() if result.is_error}
        parts: list[Any] = [p for p in response.parts if not (isinstance(p, ToolCallPart) and p.tool_call_id in failed)]
        for at, part in enumerate(parts):
            if isinstance(part, ToolCallPart) and (call := self.released.get(part.tool_call_id)):
                parts[at] = dataclasses.replace(parts[at], args=call.arguments)
        return dataclasses.replace(response, parts=parts)

    def note_result(self, part: object, files: dict[str, tuple[FileRef, ...]], *, is_output: bool) -> None:
        if isinstance(part, ToolReturnPart) and (call := self.released.get(part.tool_call_id)):
            # An output function that has returned has its result already. Any other was skipped, or has failed.
            is_error = is_output or part.outcome != "success"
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

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Any
    ) -> Any:
        if not output_context.has_function:
            return await handler(output)
        part = output_context.tool_call
        if part is None or part.tool_name not in names_by_tool(ctx) or not self._was_judged(part.tool_call_id):
            refuse_if_policed(output_context.function_name, self._policed_tools)
            return await handler(output)
        if call := self.released.get(part.tool_call_id):
            output = await handler(output)
            text, files = await self._as_result(output)
            self._results[call.id] = ReportedResult(call.id, clean_text(text), False, files)
        else:
            output = self._closed[part.tool_call_id].content
        self.output_function_calls.add(part.tool_call_id)
        return output

    def _was_judged(self, id: str) -> bool:
        return id in self.released or id in self._closed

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


def _with_unique_ids(response: ModelResponse) -> ModelResponse:
    """If two calls shared an id, releasing one would release the other."""
    if len({call.tool_call_id for call in response.tool_calls}) == len(response.tool_calls):
        return response
    parts = [
        dataclasses.replace(part, tool_call_id=f"call{at:05}") if isinstance(part, ToolCallPart) else part
        for at, part in enumerate(response.parts)
    ]
    return dataclasses.replace(response, parts=parts)
