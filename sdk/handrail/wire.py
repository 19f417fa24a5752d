"""The values that are sent over the worker socket. docs/reference/worker-protocol.md describes the protocol.

A worker sends a `Join`. The server then sends it a `ModelTask` or a `ToolTask` for each call, and the worker answers
each with a `Result`.
"""

from collections.abc import Collection
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from handrail.text import clean_json

LOBBY = "worker:lobby"
"""The topic of the one channel that workers join."""
MESSAGE_CACHE = "message_cache"
"""The feature with which a worker accepts a `MessagesDelta` instead of a full history."""
FILES = "files"
"""The feature with which a worker gives its models the content of each `FileRef` that is `shown`."""
CALLER_TOOLS = "caller_tools"
"""The feature with which a worker's served agents run a tool call only after the server has released it."""
REPLY_CONTROL = "reply_control"
"""The feature with which a worker honours the settings `tool_choice` and `output`."""
FILE_FORMAT = "handrail-file"
"""In a tool's JSON Schema, the `format` of a string that is the id of a file."""
CACHE_MISS = "message_cache_miss"
"""The error with which a worker asks for the full history."""
CACHE_PROMPT_ONLY = "prompt"
"""The value of a model task's `cache` setting that has the tools and the system prompt cached, but no message."""
TOOL_NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,63}"
"""The pattern for a tool name that every provider accepts."""
MIB = 1024 * 1024
DEFAULT_MODEL_TIMEOUT_SECONDS = 600
"""The deadline of a model task whose settings have no `timeout`."""
SERVED_AGENT = "agent:"
"""The prefix of a model name that stands for a whole agent, which a worker runs."""

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Label = Annotated[str, Meta(min_length=1, max_length=200)]


class Value(Struct, frozen=True, omit_defaults=True):
    """The base of all values on the wire. Unknown keys are ignored, so either side can be newer than the other."""


class ToolCall(Value, frozen=True):
    """A call in the history. The `ToolMessage` with its result has the same id."""

    id: str
    name: str
    arguments: dict[str, Any]


class FileRef(Value, frozen=True):
    """A stored file. Its content is fetched over HTTP, and never sent over the socket."""

    id: str
    name: str
    media_type: str
    size: int
    shown: bool = False
    """In a message: whether the model is given the content. Either way, the message's text names the file."""
    unread: str | None = None
    """In a message: why the model could not be given the content. None for a result that no model is meant to read."""
    tokens: int = 0
    """An estimate of how many tokens the content takes in a prompt."""


class UserMessage(Value, frozen=True, tag_field="role", tag="user"):
    content: str
    files: tuple[FileRef, ...] = ()


class AssistantMessage(Value, frozen=True, tag_field="role", tag="assistant"):
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    provider_part: Any = None
    """Opaque data that the provider wants back in later requests, such as thinking signatures."""
    provider_model: str | None = None
    """The model that made `provider_part`. No other model is sent that data."""
    files: tuple[FileRef, ...] = ()
    """The files that a served agent returned. In a task, the next message has them instead."""


class ToolMessage(Value, frozen=True, tag_field="role", tag="tool"):
    tool_call_id: str
    name: str
    content: str
    is_error: bool = False
    files: tuple[FileRef, ...] = ()


Message = UserMessage | AssistantMessage | ToolMessage


class Tool(Value, frozen=True):
    """A tool as its worker declares it."""

    name: str
    description: str = ""
    input_schema: dict[str, Any] = {}
    side_effect: bool = False
    idempotent: bool = False
    requires_approval: bool = False
    describe: str | None = None
    """The sentence that people read about a call. See `handrail.sentences`. No model sees it."""


class OfferedTool(Value, frozen=True):
    """A tool as a model sees it."""

    name: str
    description: str
    parameters: dict[str, Any]
    strict: bool = False
    """Asks the provider to keep the arguments to the schema. The server checks them in any case."""


class OutputFormat(Value, frozen=True):
    """The value of a model task's `output` setting: the reply's text must be JSON."""

    schema: dict[str, Any] | None = None
    """None allows any JSON object."""
    name: str = "output"
    description: str = ""
    strict: bool = False


class Join(Value, frozen=True):
    """A worker's first frame, which says what it offers."""

    worker_id: Label
    tools: tuple[Tool, ...] = ()
    capabilities: tuple[str, ...] = ("tools",)
    models: tuple[Label, ...] | None = None
    """The names of the models that the worker serves. See `covers_model`."""
    features: tuple[str, ...] = ()
    instance_id: Label | None = None
    """Identifies the process. A worker that sends one keeps its tasks when it reconnects."""
    tasks: tuple[str, ...] = ()
    """The tasks that this process has received, and whose results have not been acknowledged."""
    concurrency: Annotated[int, Meta(ge=1, le=100_000)] = 64
    max_frame: Annotated[int, Meta(ge=1024)] = MIB
    attempt: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    """Counts this process's joins, so that an old join which a frozen node handles late can't undo a newer one."""


def covers_model(listed: Collection[str] | None, name: str) -> bool:
    """Whether a worker with these `Join.models` serves the model. None means every name except a served agent's."""
    return not name.startswith(SERVED_AGENT) if listed is None else name in listed


class Endpoint(Value, frozen=True):
    """A vault model with its secret. It is sent only to the hosted worker."""

    provider: str
    model_id: str
    base_url: str | None = None
    api_key: str | None = None
    output_tokens: int | None = None
    script: list[dict[str, Any]] | None = None
    api: str | None = None
    """`chat` or `responses`, for a provider that has both APIs. If None, the model's id decides."""
    region: str | None = None
    project: str | None = None
    deployment: str | None = None
    api_version: str | None = None
    is_access_token: bool = False
    """Set by the hosted worker, once it has replaced a service account's key file in `api_key` by a token."""

    def __repr__(self) -> str:
        return f"Endpoint({self.provider}, {self.model_id})"


class McpEndpoint(Value, frozen=True):
    """An MCP server with its secret. It is sent only to the hosted worker."""

    name: str
    url: str
    timeout_seconds: float
    secret: str | None = None
    auth_header: str | None = None
    """The HTTP header whose whole value is the secret. If None, the secret is sent as a bearer token."""

    def __repr__(self) -> str:
        return f"McpEndpoint({self.name})"


class SearchEndpoint(Value, frozen=True):
    """A tenant's web search engine with its secret. It is sent only to the hosted worker."""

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
    """Why MCP forbids using the tool, if it does."""


class MessagesDelta(Value, frozen=True):
    """A history, as changes to the cached one of `base_count` messages: drop the first `drop`, then add `append`."""

    base_count: int
    drop: int
    append: list[Message]


class ReleasedCall(Value, frozen=True):
    """A call that its caller may now execute, with exactly these arguments."""

    id: str
    arguments: dict[str, Any]
    approved: bool = False
    note: str | None = None
    """Says what an approver has changed in the arguments."""


class ReportedResult(Value, frozen=True):
    """What a caller says became of a released call."""

    id: Label
    content: str
    is_error: bool = False
    files: tuple[FileRef, ...] = ()
    needs_approval: bool = False
    """The tool has done nothing yet, and wants a person's approval. `content` is its reason."""


class ModelTask(Value, frozen=True):
    """A request for one model call. It has either `messages` or `messages_delta`."""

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
    """This and `conversation_key` are sent only to a served agent."""
    run_id: int | None = None
    step: int = 1
    tenant: str = ""
    max_tokens: int | None = None
    settings: dict[str, Any] = {}
    endpoint: Endpoint | None = None
    purpose: str = ""
    """Empty for a normal turn.

    `compact` asks for a summary of the history. `limits` makes the hosted worker ask the endpoint for the model's
    limits, without calling the model. `calls` makes a served agent execute `released`, without calling its model.
    """
    traceparent: str = ""
    user: str | None = None
    started_by: str | None = None
    """This and `user` are sent only to a served agent."""
    released: tuple[ReleasedCall, ...] = ()
    checkpoint: str | None = None
    """What the served agent sent along with the results of its latest calls."""
    policed_tools: tuple[str, ...] = ()
    """For a served agent: globs for the names that a policy or a pause could stop."""


class ToolTask(Value, frozen=True):
    """A request for one tool call."""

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
    """Whether a person has approved this call, with these arguments."""
    mcp_server: McpEndpoint | None = None
    """The MCP server that has the tool. If `tool_name` is empty, the result is the server's list of `McpTool`."""
    search: SearchEndpoint | None = None
    traceparent: str = ""
    mcp_session: str = ""
    """Identifies the session with `mcp_server` that this conversation's calls share."""
    continues_mcp_session: bool = False
    """True if the conversation has called that server before. The model must then be told if the session is new."""
    follows_redirects: bool = True
    """For `web_fetch`. If false, the model is told where a URL redirects to, so that policy checks the next URL too."""
    files: tuple[FileRef, ...] = ()
    """The files whose ids are in `input`. The task may read only these."""
    user: str | None = None
    """The end user for whom the run works."""
    started_by: str | None = None
    approved_by: tuple[str, ...] = ()


class Usage(Value, frozen=True):
    """What one model call used."""

    input_tokens: Count = 0
    """All input tokens, including the cached ones."""
    output_tokens: Count = 0
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0
    cost_usd: Annotated[float, Meta(ge=0, le=1_000_000)] | None = None
    """What the provider bills for the call, if it reports that."""
    by_model: "tuple[ModelUsage, ...]" = ()
    """For a served agent: the share of each request that it made, so that each is priced by its own model."""


class ModelUsage(Value, frozen=True):
    """What one request of a served agent used, and which model answered it."""

    provider: Label
    model_id: Label
    usage: Usage
    base_url: Label | None = None


class ProposedCall(Value, frozen=True):
    """A tool call as the model wrote it. If its arguments are not a JSON object, the model gets an error."""

    name: str
    arguments: Any = None
    fault: str | None = None
    """Why the call must not run, if so. The model reads this."""


class ModelLimits(Value, frozen=True):
    """The token limits that an endpoint reports for its model."""

    context_tokens: Count | None = None
    output_tokens: Count | None = None


class ModelReply(Value, frozen=True):
    """The result of a successful model call."""

    content: str | None = None
    tool_calls: tuple[ProposedCall, ...] | None = None
    finish_reason: str | None = None
    usage: Usage | None = None
    response_id: str | None = None
    provider_part: Any = None
    limits: ModelLimits | None = None
    """The answer to a task whose purpose is `limits`."""
    closes_thinking: bool = False
    """True if the streamed text had `</think>` with no opening tag. `content` is then only the text after it."""
    files: tuple[FileRef, ...] = ()
    """The files that a served agent has made."""
    caller_tools: tuple[Tool, ...] = ()
    """Those tools in `tool_calls` that the served agent executes itself, once their calls are released."""
    all_calls_shown: bool = False
    """True if the served agent has called no tool for this reply, and neither has its model's provider."""
    results: tuple[ReportedResult, ...] = ()
    """The answer to a task whose purpose is `calls`."""
    checkpoint: str | None = None
    """Opaque data that comes with `results`. The served agent gets it back in its next step."""


class ToolReply(Value, frozen=True):
    """The result of a successful tool call."""

    result: Any = None
    files: tuple[FileRef, ...] = ()


class ApprovalRequired(Value, frozen=True):
    """The tool has done nothing yet, and needs a person's approval. If they give it, the call is sent again."""

    reason: str = ""


class Deferred(Value, frozen=True):
    """The result will be delivered later over REST, under the call's idempotency key."""


ErrorType = Literal["transport", "timeout", "http", "empty", "quota", "overflow", "refused"]


class Failure(Value, frozen=True):
    """The result of a failed model call or tool call."""

    error: str
    error_type: ErrorType | None = None
    """For model calls. `empty` means a 200 with no usable reply. `refused` means that a retry can't succeed."""
    http_status: int | None = None
    retry_after: Annotated[float, Meta(ge=0)] | None = None
    usage: Usage | None = None
    """What the failed attempt used, if that is known. All zeros mean that it cost nothing."""
    began: bool = False
    """True if the provider had begun its reply. If `usage` is missing, the server then charges an estimate."""
    context_tokens: Count | None = None
    """For an overflow, the size of the context window, if the provider named it."""
    may_have_run: bool = False
    """For tool calls. True if the tool started, and nobody knows whether it took effect."""
    file_unavailable: bool = False
    """For model calls. True if the worker could not fetch a file, which is no fault of the model."""
    results: tuple[ReportedResult, ...] = ()
    """For a task whose purpose is `calls`: the results of those calls that had ended before the failure."""


def unsent_failure(reason: str) -> Failure:
    """The failure of a model call that can't succeed, and that was stopped before it could cost anything."""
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
"""The `status` in the frame for each type of result."""

_encode = msgspec.json.Encoder().encode


def to_json(value: Any) -> str:
    """Encodes compact JSON. Lone surrogates, which UTF-8 can't encode, are replaced."""
    try:
        return _encode(value).decode()
    except UnicodeEncodeError:
        return _encode(clean_json(msgspec.to_builtins(value))).decode()


def frame(event: str, payload: Any, *, ref: Any = None, join_ref: Any = None, topic: str = LOBBY) -> str:
    """Encodes a frame in the format of Phoenix Channels, which the worker socket uses."""
    return to_json((join_ref, ref, topic, event, payload))
