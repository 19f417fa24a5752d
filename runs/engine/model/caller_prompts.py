"""Puts what a caller over HTTP has brought into the model's requests: its declarations, and its own history."""

from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from handrail.wire import AssistantMessage, Message, Tool, ToolMessage, UserMessage
from handrail_server.policies.sources import Source, merge
from handrail_server.runs.engine.core import events
from handrail_server.runs.engine.core.caller_requests import CallerRequest, declared_tool, is_output_tool
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import StorePrompt
from handrail_server.runs.engine.model.files import for_message
from handrail_server.runs.engine.model.prompt import FROM_CALLER, Prompt, private_to
from handrail_server.runs.engine.model.transcript import FIRST_USER_SLOT, Place, file_tokens
from handrail_server.tenants.base.errors import Invalid


def store(ctx: DecisionContext, request: CallerRequest, user: str | None) -> str:
    """Returns the digest under which the request is stored."""
    stored = private_to(user, request.to_prompt(), ctx.state.id if request.instructions else None)
    ctx.effects.append(StorePrompt(stored))
    return stored.digest


def declare(ctx: DecisionContext, request: CallerRequest) -> None:
    """Makes this the request that the run's model calls follow from now on."""
    if error := _conflict_with_agent(ctx, request):
        raise error
    digest, run = store(ctx, request, ctx.run.origin.user), ctx.run
    if run.caller is None or run.caller.request != digest:
        ctx.record(events.CallerDeclared(digest, tuple(tool.name for tool in request.tools)))


def request_of(ctx: DecisionContext) -> CallerRequest:
    assert ctx.run.caller
    digest = ctx.run.caller.request
    unstored = (effect.prompt for effect in ctx.effects if isinstance(effect, StorePrompt))
    found = next((prompt for prompt in unstored if prompt.digest == digest), None)
    return CallerRequest.from_prompt(found or ctx.world.prompt(digest))


def with_request(ctx: DecisionContext, own: Prompt) -> Prompt:
    """The agent's own prompt, with what the caller adds.

    A tool that policy always denies is offered too. The model then learns why it can't do what the caller's
    instructions expect of it, and people see the attempt.
    """
    caller, request = ctx.run.caller, request_of(ctx)
    assert caller
    declared = [tool for tool in request.tools if tool.name in request.allowed_tools or not request.allowed_tools]
    names = [tool.name for tool in declared]
    hidden = {*request.without, *(tool.name for tool in request.tools)}
    tools = (*(tool for tool in own.tools if tool.name not in hidden), *declared)
    settings = {key: value for key, value in (request.settings or {}).items() if value is not None}
    if tools and (choice := _tool_choice(request, names, after_denial=caller.denied_steps > 0)):
        settings["tool_choice"] = choice
    if request.output:
        settings["output"] = msgspec.to_builtins(request.output)
    max_tokens, given = own.max_tokens, list(settings)
    spec = ctx.world.config.model_spec(ctx.run.origin.model)
    if request.max_tokens and request.max_tokens <= (max_tokens or spec.max_tokens_within(spec.context.tokens)):
        max_tokens, given = request.max_tokens, [*given, "max_tokens"]
    prompt = Prompt(
        "\n\n".join(filter(None, (own.system_prompt, request.instructions))),
        tools,
        max_tokens,
        own.settings | settings | {FROM_CALLER: {"tools": names, "settings": given}},
        None if caller.owns_history else own.window,
    )
    return private_to(ctx.run.origin.user, prompt, ctx.state.id if request.instructions else None)


def called_tools(prompt: Prompt, message: AssistantMessage) -> tuple[Tool, ...]:
    """The caller's tools that the reply calls."""
    names = dict.fromkeys(call.name for call in message.tool_calls if call.name in prompt.from_caller("tools"))
    return tuple(declared_tool(name, prompt.tools_by_name[name].parameters) for name in names)


def _tool_choice(request: CallerRequest, names: list[str], *, after_denial: bool) -> str | list[str] | None:
    """After a denial the model must be free to give up: with typed output if there is a tool for it, or with text."""
    if request.tool_choice != "required":
        return "none" if request.tool_choice == "none" else None
    if after_denial and not (len(names) > 1 and any(map(is_output_tool, names))):
        return None
    return names if request.allowed_tools else "required"


def _conflict_with_agent(ctx: DecisionContext, request: CallerRequest) -> Invalid | None:
    if ctx.run.is_served:
        given = {"tools": request.tools, "tool_choice": request.tool_choice != "auto", "output": request.output}
        if field := next(filter(given.get, given), None):
            return Invalid.field(field, f"can't be given: '{ctx.agent.name}' is a served agent, which has its own")
    if ctx.definition.output_schema is not None:
        cause = f"the agent '{ctx.agent.name}' has an `output_schema` of its own"
        if request.output:
            return Invalid.field("output", f"can't be given: {cause}")
        if name := next((tool.name for tool in request.tools if is_output_tool(tool.name)), None):
            return Invalid.field("tools", f"can't have '{name}', which carries typed output: {cause}")
    return None


# The caller's own history


def place_history(ctx: DecisionContext, history: Sequence[Message], model: str) -> list[events.MessageCopied]:
    """Places the messages after all earlier turns, and gives their calls ids that every provider accepts.

    `actions.callers` has checked that each call is followed by its result.
    """
    turn, number = ctx.state.turn + (ctx.state.run is not None), ctx.state.call_count
    calls: dict[str, tuple[int, str, str]] = {}
    placed = []
    for at, message in enumerate(_with_shown_files(ctx, history, model)):
        if isinstance(message, AssistantMessage):
            own = [replace(call, id=f"c{number + n:08}") for n, call in enumerate(message.tool_calls, 1)]
            calls = {given.id: (n + 1, own[n].id, given.name) for n, given in enumerate(message.tool_calls)}
            turn, number = turn + 1, number + len(own)
            placed.append(events.MessageCopied(AssistantMessage(message.content, tuple(own)), Place(turn, 0)))
        elif isinstance(message, ToolMessage):
            slot, id, name = calls[message.tool_call_id]
            placed.append(events.MessageCopied(replace(message, tool_call_id=id, name=name), Place(turn, slot)))
        else:
            slot = FIRST_USER_SLOT + ctx.state.message_count + at
            placed.append(events.MessageCopied(message, Place(turn, slot)))
    return placed


def record_history(
    ctx: DecisionContext,
    placed: Sequence[events.MessageCopied],
    *,
    input: events.MessageCopied | None = None,
    calls_made: dict[str, int] | None = None,
) -> None:
    """From now on the model reads only these messages. `input` is the one that `RunStarted` has recorded already."""
    messages = [copy.message for copy in placed]
    calls = sum(len(message.tool_calls) for message in messages if isinstance(message, AssistantMessage))
    first = placed[0].place
    counts = dict(Counter(calls_made) | Counter(ctx.state.calls_made)) if calls_made else None
    ctx.record(events.HistoryGiven(first.turn, placed[-1].place.turn, calls, input is not None, counts))
    for copy in placed:
        if copy is not input:
            ctx.record(replace(copy, is_new=True))
    results = {each.name: Source(ctx.run.id, "side_effect") for each in messages if isinstance(each, ToolMessage)}
    unknown = {name: source for name, source in results.items() if name not in ctx.state.sources}
    ids = [file.id for message in messages for file in message.files]
    ctx.add_sources(merge(unknown, ctx.world.file_sources(ids)) if ids else unknown)


def _with_shown_files(ctx: DecisionContext, history: Sequence[Message], model: str) -> list[Message]:
    """The caller can't see a note that the model was not given a file, so such a file is refused."""
    spec, tokens, marked = ctx.world.config.model_spec(model), 0, list(history)
    for at, message in enumerate(history):
        if message.files:
            plain = [replace(file, shown=False, unread=None) for file in message.files]
            files = for_message(spec, plain, staying_tokens=tokens, are_results=not isinstance(message, UserMessage))
            if unread := next((file for file in files if file.unread), None):
                raise Invalid.field("files", f"has '{unread.name}', which the model can't be given: {unread.unread}")
            marked[at] = replace(message, files=files)
            tokens += file_tokens(marked[at])
    return marked
