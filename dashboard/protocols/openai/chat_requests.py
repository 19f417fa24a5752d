"""Reads the body of `POST /chat/completions`."""

from typing import Annotated, Any, Literal

from pydantic import Field

from handrail.wire import AssistantMessage, ToolCall, ToolMessage
from handrail_server.dashboard.protocols.openai import parsing
from handrail_server.dashboard.protocols.openai.parsing import Lenient, validated
from handrail_server.runs.completions.errors import unsupported
from handrail_server.runs.completions.request import (
    CompletionRequest,
    FunctionTool,
    HistoryItem,
    InlineFile,
    NamedTool,
    OutputFormat,
    ToolChoice,
    UserTurn,
)
from handrail_server.tenants.base.errors import Invalid

_ONLY_TEXT = "A reply has only text and tool calls."
_UNSUPPORTED = {
    "audio": _ONLY_TEXT,
    "functions": "Use `tools`.",
    "function_call": "Use `tool_choice`.",
    "logit_bias": "The ids of tokens differ between an agent's model and its fallbacks.",
    "logprobs": parsing.NO_PROBABILITIES,
    "top_logprobs": parsing.NO_PROBABILITIES,
    "moderation": parsing.NO_MODERATION,
    "web_search_options": "The provider would run the search, outside policy. Give the agent the tool `web_search`.",
}
_HINTS = (*parsing.HINTS, "prediction", "store", "verbosity")

_Penalty = Annotated[float, Field(ge=-2, le=2)]


class _StreamOptions(Lenient):
    include_usage: bool | None = None


class _ResponseFormat(Lenient):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: parsing.JsonSchema | None = None


class ChatBody(parsing.Body):
    messages: Annotated[list[dict[str, Any]], Field(min_length=1)]
    response_format: _ResponseFormat | None = None
    stream_options: _StreamOptions = _StreamOptions()
    max_tokens: parsing.MaxTokens | None = None
    max_completion_tokens: parsing.MaxTokens | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    stop: list[str] = []
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    reasoning_effort: parsing.ReasoningEffort | None = None
    n: int = 1
    modalities: list[str] = []


class _FunctionCall(parsing.Named):
    arguments: str = ""


class _Call(Lenient):
    id: Annotated[str, Field(min_length=1)]
    function: _FunctionCall


class _Message(Lenient):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Any = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None


class _Image(Lenient):
    url: str


class _File(Lenient):
    file_data: str | None = None
    filename: str | None = None


class _Part(Lenient):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: _Image | None = None
    file: _File | None = None


def read_body(data: dict[str, Any]) -> ChatBody:
    """A key whose value is null counts as left out."""
    given = parsing.usable_keys(data, _UNSUPPORTED, _HINTS)
    if isinstance(given.get("stop"), str):
        given["stop"] = [given["stop"]]
    body = validated(ChatBody, given)
    if body.n != 1:
        raise unsupported("n", "A request has one reply, so `n` must be 1.")
    if set(body.modalities) - {"text"}:
        raise unsupported("modalities", _ONLY_TEXT)
    return body


def to_completion(body: ChatBody) -> CompletionRequest:
    instructions, history = _read_messages(body.messages)
    tools, tool_choice = _read_tools(body)
    settings = parsing.model_settings(
        body,
        body.reasoning_effort,
        seed=body.seed,
        stop_sequences=body.stop or None,
        presence_penalty=body.presence_penalty,
        frequency_penalty=body.frequency_penalty,
    )
    return CompletionRequest(
        model=body.model,
        history=history,
        instructions=instructions,
        tools=tools,
        tool_choice=tool_choice,
        output=_read_output(body.response_format),
        max_tokens=body.max_completion_tokens or body.max_tokens,
        settings=settings,
        user=body.user,
        metadata=body.metadata,
    )


def _read_messages(messages: list[dict[str, Any]]) -> tuple[str, tuple[HistoryItem, ...]]:
    instructions: list[str] = []
    history: list[HistoryItem] = []
    for index, data in enumerate(messages):
        param = f"messages.{index}"
        if data.get("function_call") or data.get("role") == "function":
            raise unsupported(f"{param}.function_call", "Use `tool_calls` and the role `tool`.")
        message = validated(_Message, data, param)
        text, files = _read_content(message, f"{param}.content")
        if message.role == "user":
            history.append(UserTurn(text, files))
        elif message.role == "assistant":
            calls = tuple(
                ToolCall(call.id, call.function.name, parsing.json_arguments(call.function.arguments))
                for call in message.tool_calls or ()
            )
            history.append(AssistantMessage(text or message.refusal or "", calls))
        elif message.role == "tool":
            if not message.tool_call_id:
                raise Invalid.field(f"{param}.tool_call_id", "is required")
            history.append(ToolMessage(message.tool_call_id, "", text))
        else:
            instructions.append(text)
    return "\n\n".join(filter(None, instructions)), tuple(history)


def _read_content(message: _Message, param: str) -> tuple[str, tuple[InlineFile, ...]]:
    if isinstance(message.content, str) or (message.content is None and message.role != "user"):
        return message.content or "", ()
    if not isinstance(message.content, list):
        raise Invalid.field(param, "must be text, or a list of parts")
    texts, files = [], []
    for index, data in enumerate(message.content):
        part = validated(_Part, data, at := f"{param}.{index}")
        if part.type not in ("text", "refusal", "image_url", "file"):
            raise unsupported(at, f"A part has the type text, image_url or file, and not {part.type[:50]!r}.")
        if (value := getattr(part, part.type)) is None:
            raise Invalid.field(f"{at}.{part.type}", "is required")
        if isinstance(value, str):
            texts.append(value)
        elif message.role != "user":
            raise unsupported(at, "Only a user's message can have a picture or a file.")
        elif isinstance(value, _Image):
            files.append(parsing.picture(value.url, f"{at}.image_url.url"))
        elif value.file_data:
            files.append(parsing.document(value.file_data, f"{at}.file.file_data", value.filename))
        else:
            raise unsupported(f"{at}.file.file_id", "Send the file's content, as `file_data`.")
    return "\n\n".join(texts), tuple(files)


def _read_tools(body: ChatBody) -> tuple[tuple[FunctionTool, ...], ToolChoice]:
    tools = tuple(_read_tool(tool, f"tools.{index}") for index, tool in enumerate(body.tools))
    match body.tool_choice:
        case "auto" | "none" | "required":
            return tools, body.tool_choice
        case {"type": "function", "function": function}:
            return tools, NamedTool(validated(parsing.Named, function, "tool_choice.function").name)
        case {"type": "allowed_tools", "allowed_tools": choice}:
            allowed = validated(parsing.AllowedTools, choice, param := "tool_choice.allowed_tools")
            names = {_read_tool(tool, f"{param}.tools.{index}").name for index, tool in enumerate(allowed.tools)}
            return tuple(tool for tool in tools if tool.name in names), allowed.mode
    raise Invalid.field("tool_choice", "must be auto, none or required, or name a function")


def _read_tool(tool: dict[str, Any], param: str) -> FunctionTool:
    parsing.require_function(tool, param)
    return parsing.function_tool(tool.get("function"), f"{param}.function")


def _read_output(given: _ResponseFormat | None) -> OutputFormat | None:
    if given is None or given.type == "text":
        return None
    if given.type == "json_object":
        return OutputFormat()
    if given.json_schema is None:
        raise Invalid.field("response_format.json_schema", "is required")
    return given.json_schema.to_output()
