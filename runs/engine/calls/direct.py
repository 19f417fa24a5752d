"""Direct calls: a program calls one of an agent's tools itself, as an MCP client does.

A direct call is a run with one tool call and no model call, in a conversation of its own. Between its start and its
end it is an ordinary call, which `calls.dispatch` checks, judges and sends.

The program's own model may have read anything, and made any number of calls. So the conversation starts with text of
unknown origin, and `dispatch` tells policy that its earlier calls are unknown.
"""

from msgspec.structs import replace

from handrail.wire import AssistantMessage, OfferedTool, ToolCall, UserMessage
from handrail_server.policies.sources import unknown
from handrail_server.runs.engine.calls import dispatch
from handrail_server.runs.engine.calls.exact_numbers import fit_to_schema
from handrail_server.runs.engine.core import run_end
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import StorePrompt
from handrail_server.runs.engine.core.events import CallRequested, RunStarted, ToolResult
from handrail_server.runs.engine.core.inputs import StartRun
from handrail_server.runs.engine.core.state import Origin
from handrail_server.runs.engine.limits import usage_limits
from handrail_server.runs.engine.limits.amounts import Amount
from handrail_server.runs.engine.model import prompt_builder
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.engine.model.transcript import Place
from handrail_server.runs.engine.tools import skills
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.tenants.base.errors import Conflict

TAKES_NO_MESSAGE = "This is a tool call from an MCP client. It has no model, and so takes no message."
_CALL_ID = "c00000001"


def callable_tools(ctx: DecisionContext, *, with_denied: bool = False) -> list[OfferedTool]:
    """The agent's tools that can be called directly. The only built-in one among them is `skill`."""
    tools = prompt_builder.offered_tools(ctx, with_denied=with_denied)
    return [
        replace(tool, description=f"{tool.description}\n\n{skills.index_for(ctx)}") if tool.name in BUILTINS else tool
        for tool in tools
        if tool.name not in BUILTINS or tool.name == skills.SKILL.name
    ]


def start(ctx: DecisionContext, input: StartRun) -> None:
    """Starts the run and its call. Raises Conflict if a message would share a conversation with a direct call."""
    if input.direct_call is None or ctx.state.run:
        raise Conflict(TAKES_NO_MESSAGE)
    if ctx.agent.removed:
        raise Conflict(f"The agent '{ctx.agent.name}' was removed, and takes no new work.")
    origin = Origin(
        run_id=input.run_id,
        agent_version=ctx.agent.version,
        name=ctx.agent.name,
        model="",
        conversation_key=input.conversation_key,
        secret=ctx.world.new_secret(),
        root_id=ctx.state.id,
        trace_id=input.trace.trace_id if input.trace else ctx.world.new_secret(),
        parent_span=input.trace.span_id if input.trace else "",
        user=input.user,
        started_by=input.started_by,
        is_direct=True,
    )
    message = UserMessage(input.text, tuple(replace(file, tokens=0) for file in input.files))
    ctx.record(RunStarted(origin, message, ctx.state.place_for_input(), unknown(input.run_id)))
    # A tool that policy always denies is included, so that an attempt to call it is recorded as a denial.
    key = ("direct", ctx.state.agent_id, origin.agent_version)
    prompt = ctx.world.cached_prompt(key, lambda: Prompt("", tuple(callable_tools(ctx, with_denied=True))))
    tool = prompt.tools_by_name.get(name := input.direct_call.name)
    call = ToolCall(_CALL_ID, name, fit_to_schema(input.direct_call.arguments, tool.parameters if tool else {}))
    ctx.effects.append(StorePrompt(prompt))
    ctx.record(CallRequested(AssistantMessage("", (call,)), Place(ctx.state.turn + 1, 0), prompt.digest))
    if usage_limits.enforce(ctx, Amount(max_tool_calls=1)):
        dispatch.start_calls(ctx, prompt, {})


def complete(ctx: DecisionContext) -> None:
    """Ends the run with the result that this decision has recorded. As in any run, a tool's error is no failure."""
    run_end.complete(ctx, next(event.message.content for _, event in ctx.events if isinstance(event, ToolResult)))
