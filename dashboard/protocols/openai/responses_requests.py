"""Reads the body of `POST /responses`."""

from typing import Annotated, Any, Literal

from pydantic import Field

from handrail.wire import AssistantMessage, ToolCall, ToolMessage
from handrail_server.dashboard.protocols.openai import parsing
from handrail_server.dashboard.protocols.openai.parsing import Lenient, validated
from handrail_server.runs.completions.errors import CompletionError, unsupported
from handrail_server.runs.completions.request import (
    CompletionRequest,
    EarlierReply,
    FunctionTool,
    HistoryItem,
    InlineFile,
    NamedTool,
    OutputFormat,
    ToolChoice,
    UserTurn,
)
from handrail_server.tenants.base.errors import Invalid

_NO_TRIMMING = "Handrail doesn't shorten a caller's history. Trim it before you send it."
_UNSUPPORTED = {
    "background": "Wait for the reply, or start a run by REST.",
    "background_options": "Wait for the reply, or start a run by REST.",
    "context_management": _NO_TRIMMING,
    "conversation": "Send the history in `input`, or use `previous_response_id`.",
    "max_tool_calls": "Set `limits.max_tool_calls` in the agent's policy.",
    "moderation": parsing.NO_MODERATION,
    "prompt": "Put the prompt in `instructions`, or in the agent's `system_prompt`.",
    "top_logprobs": parsing.NO_PROBABILITIES,
}
_HINTS = (*parsing.HINTS, "access_programs", "image", "storage_routing", "stream_options")

_RESULT_FILES = "These are the files that the tools returned."

_CallId = Annotated[str, Field(min_length=1)]


class _Format(parsing.JsonSchema):
    type: Literal["text", "json_object", "json_schema"] = "text"


class _TextOptions(Lenient):
    format: _Format | None = None


class _Reasoning(Lenient):
    effort: parsing.ReasoningEffort | None = None


class ResponsesBody(parsing.Body):
    input: list[dict[str, Any]] = []
    instructions: str | None = None
    previous_response_id: str | None = None
    text: _TextOptions = _TextOptions()
    store: bool = True
    """Changes nothing: every run is recorded."""
    max_output_tokens: parsing.MaxTokens | None = None
    reasoning: _Reasoning = _Reasoning()
    include: list[str] = []
    truncation: Literal["auto", "disabled"] = "disabled"


class _Message(Lenient):
    role: Literal["system", "developer", "user", "assistant"]
    content: Any


class _FunctionCall(Lenient):
    call_id: _CallId
    name: str
    arguments: str = ""


class _FunctionCallOutput(Lenient):
    call_id: _CallId
    output: Any


class _Reference(Lenient):
    id: str


class _Part(Lenient):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    file_data: str | None = None
    filename: str | None = None
    file_id: str | None = None
    file_url: str | None = None


def read_body(data: dict[str, Any]) -> ResponsesBody:
    """A key whose value is null counts as left out."""
    given = parsing.usable_keys(data, _UNSUPPORTED, _HINTS)
    if isinstance(given.get("input"), str):
        given["input"] = [{"role": "user", "content": given["input"]}]
    body = validated(ResponsesBody, given)
    if not body.input and not body.previous_response_id:
        raise Invalid.field("input", "is required")
    if body.truncation == "auto":
        raise unsupported("truncation", _NO_TRIMMING)
    if "message.output_text.logprobs" in body.include:
        raise unsupported(f"include.{body.include.index('message.output_text.logprobs')}", parsing.NO_PROBABILITIES)
    return body


def to_completion(body: ResponsesBody) -> CompletionRequest:
    history = _History()
    for index, item in enumerate(body.input):
        history.read(item, f"input.{index}")
    tools, tool_choice = _read_tools(body)
    return CompletionRequest(
        model=body.model,
        history=history.finished(),
        instructions="\n\n".join(filter(None, [body.instructions, *history.instructions])),
        tools=tools,
        tool_choice=tool_choice,
        output=_read_output(body.text.format),
        max_tokens=body.max_output_tokens,
        settings=parsing.model_settings(body, body.reasoning.effort),
        user=body.user,
        metadata=body.metadata,
        previous_reply_id=body.previous_response_id.removeprefix("resp_") if body.previous_response_id else None,
    )


class _History:
    """Collects input items into turns. This API has an item for each call, where a turn holds all the model said."""

    def __init__(self) -> None:
        self.instructions: list[str] = []
        self._turns: list[HistoryItem] = []
        self._result_files: list[InlineFile] = []

    def read(self, item: dict[str, Any], param: str) -> None:
        match item.get("type") or ("item_reference" if item.keys() - {"type"} == {"id"} else "message"):
            case "message":
                self._read_message(validated(_Message, item, param), f"{param}.content")
            case "function_call":
                call = validated(_FunctionCall, item, param)
                self._add_from_model("", (ToolCall(call.call_id, call.name, parsing.json_arguments(call.arguments)),))
            case "function_call_output":
                result = validated(_FunctionCallOutput, item, param)
                text, files = _read_content(result.output, f"{param}.output")
                self._turns.append(ToolMessage(result.call_id, "", text))
                self._result_files += files
            case "item_reference":
                self._read_reference(validated(_Reference, item, param).id, f"{param}.id")
            case "reasoning":
                pass  # Handrail sends none. It is from a model that the caller used before, and only that can read it.
            case kind:
                raise unsupported(
                    f"{param}.type",
                    "An item is a message, function_call, function_call_output, item_reference or reasoning, "
                    f"and not {str(kind)[:50]!r}.",
                )

    def finished(self) -> tuple[HistoryItem, ...]:
        self._end_results()
        return tuple(self._turns)

    def _read_message(self, message: _Message, param: str) -> None:
        text, files = _read_content(message.content, param)
        if message.role == "user":
            self._end_results()
            self._turns.append(UserTurn(text, files))
        elif files:
            raise unsupported(files[0].param, "Only a user's message or a tool's output can have a picture or a file.")
        elif message.role == "assistant":
            self._add_from_model(text, ())
        else:
            self.instructions.append(text)

    def _add_from_model(self, text: str, calls: tuple[ToolCall, ...]) -> None:
        self._end_results()
        if self._turns and isinstance(last := self._turns[-1], AssistantMessage):
            self._turns[-1] = AssistantMessage("\n\n".join(filter(None, [last.content, text])), last.tool_calls + calls)
        else:
            self._turns.append(AssistantMessage(text, calls))

    def _read_reference(self, item_id: str, param: str) -> None:
        """The ids are those that `responses.py` gives to a reply's items."""
        match item_id.split("_"):
            case ["msg", reply_id]:
                reference = EarlierReply(reply_id, "text")
            case ["fc", reply_id, _]:
                reference = EarlierReply(reply_id, "calls")
            case ["rs", _]:
                return
            case _:
                message = f"No reply of Handrail had the item {item_id[:80]!r}. Send the item itself."
                raise CompletionError("previous_response_not_found", message, param=param)
        self._end_results()
        if self._turns and isinstance(last := self._turns[-1], EarlierReply) and last.reply_id == reply_id:
            self._turns[-1] = last if last == reference else EarlierReply(reply_id, "all")
        else:
            self._turns.append(reference)

    def _end_results(self) -> None:
        """Files follow the last result of their turn as a user's message, where every provider accepts them."""
        if self._result_files:
            self._turns.append(UserTurn(_RESULT_FILES, tuple(self._result_files)))
            self._result_files = []


def _read_content(content: Any, param: str) -> tuple[str, tuple[InlineFile, ...]]:
    if isinstance(content, str):
        return content, ()
    if not isinstance(content, list):
        raise Invalid.field(param, "must be text, or a list of parts")
    parts = [_read_part(data, f"{param}.{index}") for index, data in enumerate(content)]
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    return text, tuple(part for part in parts if isinstance(part, InlineFile))


_CONTENT_KEYS = {
    "input_text": "text",
    "output_text": "text",
    "refusal": "refusal",
    "input_image": "image_url",
    "input_file": "file_data",
}
"""For each type of part, the key that holds its content."""


def _read_part(data: Any, param: str) -> str | InlineFile:
    part = validated(_Part, data, param)
    if (key := _CONTENT_KEYS.get(part.type)) is None:
        raise unsupported(f"{param}.type", f"A part is one of {', '.join(_CONTENT_KEYS)}, and not {part.type[:50]!r}.")
    value: str | None = getattr(part, key)
    if value is None:
        if part.file_id or part.file_url:
            elsewhere = "file_id" if part.file_id else "file_url"
            raise unsupported(f"{param}.{elsewhere}", f"Send the content in `{key}`, as a `data:` URL in base64.")
        raise Invalid.field(f"{param}.{key}", "is required")
    if key in ("text", "refusal"):
        return value
    if key == "image_url":
        return parsing.picture(value, f"{param}.{key}")
    return parsing.document(value, f"{param}.{key}", part.filename)


def _read_tools(body: ResponsesBody) -> tuple[tuple[FunctionTool, ...], ToolChoice]:
    tools = tuple(_read_tool(tool, f"tools.{index}") for index, tool in enumerate(body.tools))
    match body.tool_choice:
        case "auto" | "none" | "required":
            return tools, body.tool_choice
        case {"type": "function"}:
            return tools, NamedTool(validated(parsing.Named, body.tool_choice, "tool_choice").name)
        case {"type": "allowed_tools"}:
            allowed = validated(parsing.AllowedTools, body.tool_choice, "tool_choice")
            names = {_read_tool(tool, f"tool_choice.tools.{index}").name for index, tool in enumerate(allowed.tools)}
            return tuple(tool for tool in tools if tool.name in names), allowed.mode
        case {"type": str(kind)}:
            raise unsupported("tool_choice.type", f"Only a function can be chosen, and not {kind[:50]!r}.")
    raise Invalid.field("tool_choice", "must be auto, none or required, or name a function")


def _read_tool(tool: dict[str, Any], param: str) -> FunctionTool:
    parsing.require_function(tool, param)
    return parsing.function_tool(tool, param)


def _read_output(given: _Format | None) -> OutputFormat | None:
    if given is None or given.type == "text":
        return None
    if given.type == "json_object":
        return OutputFormat()
    if given.json_schema is None:
        raise Invalid.field("text.format.schema", "is required")
    return given.to_output()
