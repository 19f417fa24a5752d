"""What a caller over HTTP does: start a run with its own tools, take the calls that are allowed, and report results.

The functions that take a `Batch` are for the commands of a protocol's adapter, which first calls `check` on the
request's thread. The adapter also decides whether the run is this caller's.
"""

import re
import secrets
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from pydantic import ValidationError

from handrail.text import deeper_than
from handrail.tracing import TraceParent
from handrail.wire import TOOL_NAME, AssistantMessage, Message, ReportedResult, ToolMessage, UserMessage, to_json
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.definition import ModelSettings
from handrail_server.agents.ignored_settings import why_ignored
from handrail_server.policies.sources import Sources
from handrail_server.runs.actions import base
from handrail_server.runs.engine.core.caller_requests import CallerRequest, CallerStart
from handrail_server.runs.engine.core.events import CallReleased
from handrail_server.runs.engine.core.inputs import ReportResults, StartRun, TakeCalls
from handrail_server.runs.engine.core.state import Call
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.files import storage as file_storage
from handrail_server.runs.tasks.queue import ConversationRef
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command
from handrail_server.runs.writer.writer import commit
from handrail_server.tenants.base.errors import Invalid, NotFound, TooLarge
from handrail_server.tenants.roles import Actor, Permission

_NAME = re.compile(TOOL_NAME)
_AGENTS_OWN_SETTINGS = frozenset({"max_tokens", "cache", "timeout"})
_MIN_MESSAGE_BYTES = 2048
"""A message counts as at least this size, as in a fork."""


def check(request: CallerRequest, history: Sequence[Message] | None = None) -> int:
    """Checks all that doesn't depend on the agent. Returns roughly how many bytes the request will write."""
    _check_tools(request)
    _check_settings(request)
    size = settings.LIMITS.require("message_bytes", "request, without its messages,", to_json(request))
    return size if history is None else size + _check_history(history)


def start(
    batch: Batch,
    actor: Actor,
    agent_id: int,
    caller: CallerStart,
    *,
    trigger: str,
    user: str | None = None,
    conversation: ConversationRef | None = None,
    metadata: dict[str, Any] | None = None,
    sources: Sources | None = None,
    trace: TraceParent | None = None,
) -> tuple[ConversationRef, int]:
    """Starts a run from the caller's history, in a new conversation or in one that has no live run.

    For a message that continues a stored history, use `messages.send_message`.
    """
    assert caller.history
    actor.require(Permission.SEND)
    tenant_id = actor.tenant.id
    if agent_id not in batch.config(tenant_id).agents:
        raise NotFound("This tenant has no agent with that id.")
    require_usable(batch.config(tenant_id), agent_id, caller.request)
    _keep_files(tenant_id, caller.history)
    key = f"c-{secrets.token_hex(8)}"
    if conversation:
        state = batch.state(conversation)
        assert state.run
        if (state.agent_id, state.run.origin.user) != (agent_id, user):
            raise NotFound("The conversation belongs to another agent or another user.")
        key = state.run.origin.conversation_key
    input = StartRun(
        batch.ids.next("run"),
        next(message.content for message in reversed(caller.history) if isinstance(message, UserMessage)),
        key,
        trigger,
        metadata=metadata or {},
        requesters=actor.people,
        trace=trace,
        user=user,
        started_by=actor.name,
        sources=sources,
        caller=caller,
    )
    return base.start_run(batch, actor, agent_id, conversation, input), input.run_id


def take(batch: Batch, conversation: ConversationRef, run_id: int, step: int | None = None) -> tuple[Call, ...]:
    """Returns the calls that this very input has released. Send it only while the caller is listening."""
    before, seen = batch.state(conversation).live_run, len(batch.rows.observed)
    batch.deliver(conversation, TakeCalls(run_id, step))
    recorded = (each.event for each in batch.rows.observed[seen:] if each.run_id == run_id)
    released = {event.tool_call_id for event in recorded if isinstance(event, CallReleased)}
    return tuple(call for call in before.calls if call.id in released) if before else ()


def report(
    batch: Batch,
    actor: Actor,
    conversation: ConversationRef,
    run_id: int,
    step: int,
    results: Sequence[ReportedResult],
    *,
    messages: Sequence[UserMessage] = (),
    request: CallerRequest | None = None,
    history: Sequence[Message] | None = None,
) -> None:
    """See `ReportResults`. Raises Conflict unless the run waits for the caller in that step."""
    actor.require(Permission.SEND)
    run = batch.state(conversation).live_run
    if request:
        require_usable(batch.config(conversation.tenant_id), batch.state(conversation).agent_id, request)
    _keep_files(conversation.tenant_id, [*messages, *(history or ())])
    given = None if history is None else tuple(history)
    batch.deliver(
        conversation, ReportResults(run_id, step, tuple(results), actor.name, tuple(messages), request, given)
    )
    if run and actor.name != run.origin.started_by:  # Whoever writes what the model reads is steering the run.
        batch.rows.add_requesters(run_id, actor.people)


def take_calls(actor: Actor, conversation: ConversationRef, run_id: int, step: int | None = None) -> tuple[Call, ...]:
    """`take`, in a transaction of its own."""
    actor.require(Permission.SEND)
    commit(command := _Take(conversation, run_id, step))
    return command.released


def report_results(
    actor: Actor,
    conversation: ConversationRef,
    run_id: int,
    step: int,
    results: Sequence[ReportedResult],
    request: CallerRequest | None = None,
) -> None:
    """`report` without messages, in a transaction of its own."""
    size = sum(len(result.content) for result in results) + (check(request) if request else 0)
    commit(_Report(actor, conversation, run_id, step, results, request, size))


def require_usable(config: Config, agent_id: int, request: CallerRequest) -> None:
    """Refuses a tool whose name is taken, and a setting that the agent's model would never be sent."""
    require_free_names(config, request)
    agent = config.agents[agent_id]
    if request.settings and (model := config.models.get(config.model_for(agent) or "")):
        merged = agent.definition.model_settings.model_dump(exclude_none=True) | request.settings
        for key in request.settings:
            if reason := why_ignored(merged, key, model):
                raise Invalid.field(key, f"can't be honoured by the agent's model, because {reason}")


def require_free_names(config: Config, request: CallerRequest) -> None:
    """Rules, pauses and totals know a tool only by its name, so a caller's tool must not share one."""
    for tool in request.tools:
        if tool.name in BUILTINS or config.tool(tool.name):
            owner = "a built-in tool" if tool.name in BUILTINS else "a tool in the tenant's catalogue"
            raise Invalid.field("tools", f"has '{tool.name}', which is the name of {owner}. Rename it.")


@dataclass
class _Take(Command):
    conversation: ConversationRef = field()
    run_id: int
    step: int | None
    released: tuple[Call, ...] = ()

    def __post_init__(self) -> None:
        self.tenant_id = self.conversation.tenant_id

    def run(self, batch: Batch) -> int:
        self.released = take(batch, self.conversation, self.run_id, self.step)
        return self.run_id


@dataclass
class _Report(Command):
    actor: Actor
    conversation: ConversationRef = field()
    run_id: int
    step: int
    results: Sequence[ReportedResult]
    request: CallerRequest | None
    size: int = field()

    def __post_init__(self) -> None:
        self.tenant_id = self.conversation.tenant_id

    def run(self, batch: Batch) -> int:
        report(batch, self.actor, self.conversation, self.run_id, self.step, self.results, request=self.request)
        return self.run_id


def _keep_files(tenant_id: int, messages: Iterable[Message]) -> None:
    """Keeps the messages' files from expiring before the commit."""
    ids = {file.id for message in messages for file in message.files}
    if ids and len(file_storage.lock(tenant_id, ids)) < len(ids):
        raise Invalid.field("files", "has a file that has expired or was deleted")


def _check_tools(request: CallerRequest) -> None:
    limits, names = settings.LIMITS, Counter(tool.name for tool in request.tools)
    if len(request.tools) > limits.tools_per_tenant:
        raise TooLarge(f"The request has {len(request.tools)} tools, and {limits.describe('tools_per_tenant')}.")
    for tool in request.tools:
        if not _NAME.fullmatch(tool.name):
            advice = "A name has up to 64 letters, digits, _ and -, and begins with a letter or _"
            raise Invalid.field("tools", f"has the name {tool.name[:100]!r}. {advice}")
        if names[tool.name] > 1:
            raise Invalid.field("tools", f"has '{tool.name}' more than once")
        if deeper_than(tool.parameters, limits.json_depth):
            raise Invalid.field("tools", f"has '{tool.name}', with too deep a schema: {limits.describe('json_depth')}")
    if unknown := [name for name in request.allowed_tools if name not in names]:
        raise Invalid.field("tool_choice", f"names {unknown[0][:100]!r}, which is not among the request's tools")
    if request.tool_choice == "required" and not request.tools:
        raise Invalid.field("tool_choice", "requires a call, and the request has no tools")


def _check_settings(request: CallerRequest) -> None:
    given, limits = request.settings or {}, settings.LIMITS
    if refused := sorted(given.keys() & _AGENTS_OWN_SETTINGS):
        raise Invalid.field(refused[0], "can only be set on the agent")
    try:
        ModelSettings.model_validate(given | {"max_tokens": request.max_tokens})
    except ValidationError as error:
        fault = error.errors()[0]
        raise Invalid.field(str(fault["loc"][0]), fault["msg"]) from None
    if request.output and deeper_than(request.output.schema, limits.json_depth):
        raise Invalid.field("output", f"has a schema that is too deep: {limits.describe('json_depth')}")


def _check_history(history: Sequence[Message]) -> int:
    """Providers accept a call only if its result follows it directly."""
    limits, size = settings.LIMITS, 0
    if not any(isinstance(message, UserMessage) for message in history):
        raise Invalid.field("messages", "must have a message from the user")
    if isinstance(history[-1], AssistantMessage) and not history[-1].tool_calls:
        raise Invalid.field("messages", "must end with a user's message or a tool's result, not with the assistant's")
    open_ids: list[str] = []
    for message in history:
        size += max(limits.require("message_bytes", "message", to_json(message)), _MIN_MESSAGE_BYTES)
        if len(message.files) > limits.files_per_message:
            raise Invalid.field("files", f"has {len(message.files)} files, and {limits.describe('files_per_message')}")
        if isinstance(message, ToolMessage):
            if (id := message.tool_call_id) not in open_ids:
                raise Invalid.field("messages", f"has a result for {id[:100]!r}, which follows no call with that id")
            open_ids.remove(id)
        elif open_ids:
            break
        elif isinstance(message, AssistantMessage):
            open_ids = _checked_call_ids(message)
    if open_ids:
        raise Invalid.field("messages", f"has the call {open_ids[0][:100]!r}, which no result follows")
    if size > limits.fork_bytes:
        raise TooLarge(f"The history counts as {size} bytes, and {limits.describe('fork_bytes')}.")
    return size


def _checked_call_ids(message: AssistantMessage) -> list[str]:
    limits, ids = settings.LIMITS, [call.id for call in message.tool_calls]
    if len(ids) > limits.calls_per_turn:
        raise TooLarge(f"A message has {len(ids)} tool calls, and {limits.describe('calls_per_turn')}.")
    if len(set(ids)) < len(ids):
        raise Invalid.field("messages", "has a message in which two calls have the same id")
    for call in message.tool_calls:
        if not _NAME.fullmatch(call.name):
            raise Invalid.field("messages", f"has a call of {call.name[:100]!r}, which can't be a tool's name")
        if deeper_than(call.arguments, limits.json_depth):
            raise Invalid.field("messages", f"has a call whose arguments are too deep: {limits.describe('json_depth')}")
    return ids
