"""The values that cross the worker socket. docs/reference/worker-protocol.md describes the protocol."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from handrail.text import clean_json

LOBBY = "worker:lobby"
MESSAGE_CACHE = "message_cache"
CACHE_MISS = "message_cache_miss"
TOOL_NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,63}"
MIB = 1024 * 1024
SERVED_AGENT = "agent:"
"""Begins the name of a model that stands for a whole agent, which a worker runs."""

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Label = Annotated[str, Meta(min_length=1, max_length=200)]


class Value(Struct, frozen=True, omit_defaults=True):
    """Unknown keys are ignored, so that either side can be newer than the other."""


class ToolCall(Value, frozen=True):
    id: str
    name: str
    arguments: dict[str, Any]


class UserMessage(Value, frozen=True, tag_field="role", tag="user"):
    content: str


class AssistantMessage(Value, frozen=True, tag_field="role", tag="assistant"):
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    provider_part: Any = None
    """What the provider wants back unread, such as thinking signatures."""
    provider_model: str | None = None
    """The model that made `provider_part`. No other is shown it."""


class ToolMessage(Value, frozen=True, tag_field="role", tag="tool"):
    tool_call_id: str
    name: str
    content: str
    is_error: bool = False


Message = UserMessage | AssistantMessage | ToolMessage


class Tool(Value, frozen=True):
    """A tool as its worker declares it."""

    name: str
    description: str = ""
    input_schema: dict[str, Any] = {}
    side_effect: bool = False
    idempotent: bool = False
    requires_approval: bool = False


class OfferedTool(Value, frozen=True):
    """A tool as a model sees it."""

    name: str
    description: str
    parameters: dict[str, Any]


class Join(Value, frozen=True):
    worker_id: Label
    tools: tuple[Tool, ...] = ()
    capabilities: tuple[str, ...] = ("tools",)
    models: tuple[Label, ...] | None = None
    """The names that it serves. See `covers_model`."""
    features: tuple[str, ...] = ()
    instance_id: Label | None = None
    """Names the process. A worker that gives one keeps its tasks through a dropped socket."""
    tasks: tuple[str, ...] = ()
    """The tasks that this process has received and whose results were not yet acknowledged."""
    concurrency: Annotated[int, Meta(ge=1, le=100_000)] = 64
    max_frame: Annotated[int, Meta(ge=1024)] = MIB
    attempt: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    """Counts the process's joins, so that one which lay in a frozen node can't undo a later one."""


def covers_model(listed: Collection[str] | None, name: str) -> bool:
    """A model worker that lists nothing takes any name but a served agent's, whose code it can't have."""
    return not name.startswith(SERVED_AGENT) if listed is None else name in listed


class Endpoint(Value, frozen=True):
    """A vault model with its secret. Only the hosted worker is sent one."""

    provider: str
    model_id: str
    base_url: str | None = None
    api_key: str | None = None
    output_tokens: int | None = None
    script: list[dict[str, Any]] | None = None
    api: str | None = None
    """`chat` or `responses`, for a provider that has both. None chooses by the model."""

    def __repr__(self) -> str:
        return f"Endpoint({self.provider}, {self.model_id})"


class McpEndpoint(Value, frozen=True):
    """An MCP server with its secret. Only the hosted worker is sent one."""

    name: str
    url: str
    timeout_seconds: float
    secret: str | None = None
    auth_header: str | None = None
    """Carries the secret as it is. With none, the secret is a bearer token."""

    def __repr__(self) -> str:
        return f"McpEndpoint({self.name})"


class SearchEndpoint(Value, frozen=True):
    """A tenant's web search with its secret. Only the hosted worker is sent one."""

    provider: str
    url: str
    secret: str | None = None

    def __repr__(self) -> str:
        return f"SearchEndpoint({self.provider})"


class McpTool(Value, frozen=True):
    """A tool as its MCP server lists it. The node decides whether its name and schema are usable."""

    name: str
    description: str = ""
    input_schema: Any = None
    read_only: bool = False
    idempotent: bool = False
    fault: str | None = None
    """Why the protocol forbids using it."""


class MessagesDelta(Value, frozen=True):
    base_count: int
    drop: int
    append: list[Message]


class ModelTask(Value, frozen=True):
    task_id: str
    model: str
    system_prompt: str
    tools: tuple[OfferedTool, ...]
    messages: list[Message] = []
    messages_delta: MessagesDelta | None = None
    agent_id: int | None = None
    agent: str = ""
    conversation_key: str = ""
    metadata: dict[str, Any] = {}
    """With the key, only for a served agent."""
    run_id: int | None = None
    step: int = 1
    tenant: str = ""
    max_tokens: int | None = None
    settings: dict[str, Any] = {}
    endpoint: Endpoint | None = None
    purpose: str = ""
    """`compact` for a summary of the history. `limits` has the hosted worker ask the endpoint, and call no model."""
    traceparent: str = ""


class ToolTask(Value, frozen=True):
    task_id: str
    tool_name: str
    input: dict[str, Any]
    agent_id: int
    run_id: int
    idempotency_key: str
    tenant: str
    conversation_key: str
    metadata: dict[str, Any]
    approved: bool = False
    """A person has approved this call, with these arguments."""
    mcp_server: McpEndpoint | None = None
    """Where the hosted worker finds the tool. With an empty `tool_name`, the result is its list of `McpTool`."""
    search: SearchEndpoint | None = None
    traceparent: str = ""
    mcp_session: str = ""
    """Names the session with `mcp_server` that the calls of this conversation share."""
    continues_mcp_session: bool = False
    """The conversation has called that server before, so the model must be told if the session is a new one."""
    follows_redirects: bool = True
    """For `web_fetch`. If false, the model is told where a URL redirects, so that policy sees the next URL too."""


class Usage(Value, frozen=True):
    input_tokens: Count = 0
    """Includes the cached ones."""
    output_tokens: Count = 0
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0
    cost_usd: Annotated[float, Meta(ge=0, le=1_000_000)] | None = None
    """What the provider bills for the call, if it says so."""


class ProposedCall(Value, frozen=True):
    """A call as the model wrote it. Text that isn't a JSON object goes back to the model as an error."""

    name: str
    arguments: Any = None
    fault: str | None = None
    """Why the call must not run. The model is told."""


class ModelLimits(Value, frozen=True):
    """What an endpoint says about its model."""

    context_tokens: Count | None = None
    output_tokens: Count | None = None


class ModelReply(Value, frozen=True):
    content: str | None = None
    tool_calls: tuple[ProposedCall, ...] | None = None
    finish_reason: str | None = None
    usage: Usage | None = None
    response_id: str | None = None
    provider_part: Any = None
    limits: ModelLimits | None = None
    """The answer to a task whose purpose is `limits`."""
    closes_thinking: bool = False
    """The text ended thinking that it had not opened, and `content` is only what followed."""


class ToolReply(Value, frozen=True):
    result: Any = None


class ApprovalRequired(Value, frozen=True):
    """The tool has done nothing, and wants a person's approval. The call then comes again, as `approved`."""

    reason: str = ""


class Deferred(Value, frozen=True):
    """The result will come later, by REST, under the call's idempotency key."""


ErrorType = Literal["transport", "timeout", "http", "empty", "quota", "overflow", "refused"]


class Failure(Value, frozen=True):
    error: str
    error_type: ErrorType | None = None
    """For model calls. `empty` is a 200 with no usable reply, and `refused` a call that can never work as it is."""
    http_status: int | None = None
    retry_after: Annotated[float, Meta(ge=0)] | None = None
    usage: Usage | None = None
    """What the failed attempt used, if that is known. All zero says that the provider never got it."""
    began: bool = False
    """The provider had begun its reply, so without `usage` an estimate is due."""
    context_tokens: Count | None = None
    """With an overflow, the window that was exceeded, if that is known."""
    may_have_run: bool = False
    """For tool calls: the tool began, and nobody knows whether it took effect."""


def unsent_failure(reason: str) -> Failure:
    """A model call that can't work as it is, and that was stopped before it could cost anything."""
    return Failure(reason, "refused", usage=Usage())


ToolOutcome = ToolReply | ApprovalRequired | Deferred | Failure
Result = ModelReply | ToolOutcome

STATUS_OF: dict[type[Result], str] = {
    ModelReply: "ok",
    ToolReply: "ok",
    Failure: "error",
    ApprovalRequired: "approval_required",
    Deferred: "deferred",
}

_encode = msgspec.json.Encoder().encode


def to_json(value: Any) -> str:
    try:
        return _encode(value).decode()
    except UnicodeEncodeError:
        return _encode(clean_json(msgspec.to_builtins(value))).decode()


def frame(event: str, payload: Any, *, ref: Any = None, join_ref: Any = None, topic: str = LOBBY) -> str:
    return to_json((join_ref, ref, topic, event, payload))
