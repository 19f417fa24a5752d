"""Converts a `ModelTask` into pydantic-ai's messages, request parameters and settings."""

import dataclasses
from collections.abc import Iterable
from itertools import groupby
from typing import Literal, cast

import msgspec
from msgspec.structs import replace
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.profiles.anthropic import ANTHROPIC_THINKING_BUDGET_MAP, anthropic_model_profile
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from handrail.ai import provider_part
from handrail.ai.file_contents import Content, Contents
from handrail.ai.prompt_caching import underlying_models
from handrail.alternation import with_alternating_roles
from handrail.tool_schemas import schema_for_provider
from handrail.wire import (
    AssistantMessage,
    Endpoint,
    FileRef,
    Message,
    ModelTask,
    OfferedTool,
    OutputFormat,
    ToolMessage,
    UserMessage,
)

_ALLOWED_SETTINGS = frozenset(
    {"temperature", "top_p", "seed", "stop_sequences", "presence_penalty", "frequency_penalty"}
    | {"parallel_tool_calls", "thinking", "tool_choice"}
)
"""pydantic-ai has other settings, such as headers, that a task must not be able to set."""

_MIN_THINKING_TOKENS = 1024
_PICTURES_NOTE = "[These pictures are from the results of the tool calls above, and not from the user: {ids}]"


def may_use_chat_template(provider_name: str) -> bool:
    """Whether the API may front an open model, whose server renders the request with a chat template."""
    return not provider_name.startswith(("anthropic", "google"))


def takes_pictures_in_results(model: Model) -> bool:
    """Whether the model's API has a place for pictures in a tool's result. Chat Completions has none."""
    while isinstance(model, WrapperModel):
        model = model.wrapped
    # The class is found by its name, because its provider's library may not be installed.
    return all(kind.__name__ != "OpenAIChatModel" for kind in type(model).__mro__)


def messages(
    task: ModelTask, endpoint: Endpoint, provider_name: str, contents: Contents, *, pictures_in_results: bool = True
) -> list[ModelMessage]:
    """`contents` has the content of each file that is shown."""
    turns = [message for message in task.messages if not _is_blank_turn(message)]
    if contents and not pictures_in_results:
        turns = _with_pictures_after_results(turns)
    if may_use_chat_template(provider_name):
        turns = with_alternating_roles(turns)
    history: list[ModelMessage] = []
    # All messages between two of the model's turns form one request, because some providers require alternation.
    for _, group in groupby(turns, lambda message: isinstance(message, AssistantMessage)):
        parts: list[UserPromptPart | ToolReturnPart] = []
        for message in group:
            if isinstance(message, AssistantMessage):
                history.append(provider_part.unpack(message, endpoint, provider_name))
            else:
                parts.append(_request_part(message, contents))
        if parts:
            history.append(ModelRequest(parts))
    return history


def parameters(task: ModelTask, tools: list[ToolDefinition], model: Model) -> ModelRequestParameters:
    prompt = [InstructionPart(content=task.system_prompt)] if task.system_prompt.strip() else []
    plain = ModelRequestParameters(function_tools=tools, instruction_parts=prompt)
    if (output := task.settings.get("output")) is None:
        return plain
    return _with_output(plain, msgspec.convert(output, OutputFormat), model)


def _with_output(plain: ModelRequestParameters, output: OutputFormat, model: Model) -> ModelRequestParameters:
    """Raises UserError where pydantic-ai would leave the format out without a word."""
    models = list(underlying_models(model))
    if output.schema is None:
        for each in models:
            is_gemini_with_tools = plain.function_tools and each.system.startswith("google")
            if is_gemini_with_tools or not each.profile.get("supports_json_object_output"):
                mode = "no JSON mode beside tools" if is_gemini_with_tools else "no JSON mode"
                raise UserError(f"`output` asks for any JSON object, and {each.model_name} has {mode}. Give a schema.")
        return dataclasses.replace(plain, output_mode="prompted", prompted_output_template=False)
    strict = output.strict or any(each.system == "anthropic" for each in models)  # Claude has only a strict mode.
    definition = OutputObjectDefinition(output.schema, output.name, output.description or None, strict)
    return dataclasses.replace(plain, output_mode="native", output_object=definition)


def tool_definitions(tools: Iterable[OfferedTool]) -> list[ToolDefinition]:
    # Unless strict is False, pydantic-ai rewrites any schema that it can to fit OpenAI's strict mode.
    return [
        ToolDefinition(
            name=tool.name,
            description=tool.description,
            parameters_json_schema=schema_for_provider(tool.parameters),
            strict=tool.strict,
        )
        for tool in tools
    ]


def settings(task: ModelTask) -> ModelSettings:
    chosen = {
        key: value for key, value in task.settings.items() if key in _ALLOWED_SETTINGS and value not in (None, [])
    }
    # For some models pydantic-ai would put a paragraph of its own ahead of the agent's prompt.
    return cast(ModelSettings, {**chosen, "max_tokens": task.max_tokens, "framing_announcement": "never"})


def with_fitted_thinking(model_id: str, given: ModelSettings) -> ModelSettings:
    """Fits the thinking budget of Anthropic's older models into `max_tokens`, with room left for the answer."""
    level, max_tokens = given.get("thinking"), given.get("max_tokens")
    is_adaptive = (anthropic_model_profile(model_id) or {}).get("anthropic_supports_adaptive_thinking")
    if not level or not max_tokens or is_adaptive or ANTHROPIC_THINKING_BUDGET_MAP[level] <= max_tokens * 3 // 4:
        return given
    if max_tokens <= _MIN_THINKING_TOKENS:  # No budget is small enough.
        return given | {"thinking": False}
    # `max_tokens` can shrink at every step, and another budget would empty the prompt cache. So it is a power of two.
    budget = 1 << (max_tokens * 3 // 4).bit_length() - 1
    thinking = {"type": "enabled", "budget_tokens": max(budget, _MIN_THINKING_TOKENS)}
    return cast(ModelSettings, {**given, "anthropic_thinking": thinking})


def has_api_version_header(client: object) -> bool:
    """True for Anthropic's clients, except those that put a cloud's own version in the body, as on Vertex AI."""
    return "anthropic-version" in getattr(client, "default_headers", ())


def with_sampling_api_version(given: ModelSettings, own_headers: dict[str, str] | None = None) -> ModelSettings:
    """Asks for the last version of Anthropic's API that has `temperature` and `top_p`, if either is set.

    The next version, which is the library's default, otherwise only rejects content that Handrail never sends.
    """
    if "temperature" not in given and "top_p" not in given:
        return given
    return given | {"extra_headers": {"anthropic-version": "2023-06-01", **(own_headers or {})}}


def _is_blank_turn(message: Message) -> bool:
    return isinstance(message, AssistantMessage) and not message.content.strip() and not message.tool_calls


def _with_pictures_after_results(turns: list[Message]) -> list[Message]:
    """Moves the pictures in each turn's tool results to a user message after the last of those results.

    pydantic-ai would do this too, but only after the roles have been made to alternate.
    """
    moved: list[Message] = []
    for _, group in groupby(turns, lambda message: isinstance(message, ToolMessage)):
        pictures: list[FileRef] = []
        for message in group:
            if isinstance(message, ToolMessage) and message.files:
                pictures += (ref for ref in message.files if ref.shown)
                moved.append(replace(message, files=()))
            else:
                moved.append(message)
        if pictures:
            moved.append(UserMessage(_PICTURES_NOTE.format(ids=", ".join(ref.id for ref in pictures)), tuple(pictures)))
    return moved


def _request_part(message: UserMessage | ToolMessage, contents: Contents) -> UserPromptPart | ToolReturnPart:
    text = message.content if message.content.strip() else "(empty)"  # Providers reject blank text.
    content = _with_files(text, message.files, contents) if message.files else text
    if isinstance(message, UserMessage):
        return UserPromptPart(content)
    outcome: Literal["failed", "success"] = "failed" if message.is_error else "success"
    return ToolReturnPart(message.name, content, message.tool_call_id, outcome=outcome)


def _with_files(text: str, files: tuple[FileRef, ...], contents: Contents) -> str | list[Content]:
    """Text files are joined to the message's text, because a server for text alone may reject a list of parts."""
    shown = [contents[ref.id] for ref in files if ref.shown]
    text = "\n\n".join([text, *(content for content in shown if isinstance(content, str))])
    binary = [content for content in shown if not isinstance(content, str)]
    return [text, *binary] if binary else text
