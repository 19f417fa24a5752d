"""A model task in pydantic-ai's terms."""

from itertools import groupby
from typing import cast

from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.profiles.anthropic import ANTHROPIC_THINKING_BUDGET_MAP, anthropic_model_profile
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from handrail.ai import provider_part
from handrail.alternation import with_alternating_roles
from handrail.tool_schemas import schema_for_provider
from handrail.wire import AssistantMessage, Endpoint, Message, ModelTask, ToolMessage, UserMessage

_PASSED_ON = frozenset(
    {"temperature", "top_p", "seed", "stop_sequences", "presence_penalty", "frequency_penalty"}
    | {"parallel_tool_calls", "thinking"}
)
"""pydantic-ai has other settings, such as headers, that a task must not be able to reach."""

_MIN_THINKING_TOKENS = 1024


def may_use_chat_template(provider_name: str) -> bool:
    """Behind any API but these two there may be an open model, whose server turns the request into one text."""
    return not provider_name.startswith(("anthropic", "google"))


def messages(task: ModelTask, endpoint: Endpoint, provider_name: str) -> list[ModelMessage]:
    said = [message for message in task.messages if not _is_blank_turn(message)]
    if may_use_chat_template(provider_name):
        said = with_alternating_roles(said)
    history: list[ModelMessage] = []
    # Everything between two of the model's turns is one request, as providers that insist on alternation need.
    for _, group in groupby(said, lambda message: isinstance(message, AssistantMessage)):
        heard: list[UserPromptPart | ToolReturnPart] = []
        for message in group:
            if isinstance(message, AssistantMessage):
                history.append(provider_part.unpack(message, endpoint, provider_name))
            else:
                heard.append(_request_part(message))
        if heard:
            history.append(ModelRequest(heard))
    return history


def parameters(task: ModelTask) -> ModelRequestParameters:
    # Unless strict is False, pydantic-ai rewrites any schema that it can to fit OpenAI's strict mode.
    tools = [
        ToolDefinition(
            name=tool.name,
            description=tool.description,
            parameters_json_schema=schema_for_provider(tool.parameters),
            strict=False,
        )
        for tool in task.tools
    ]
    prompt = [InstructionPart(content=task.system_prompt)] if task.system_prompt.strip() else []
    return ModelRequestParameters(function_tools=tools, instruction_parts=prompt)


def settings(task: ModelTask) -> ModelSettings:
    chosen = {key: value for key, value in task.settings.items() if key in _PASSED_ON and value not in (None, [])}
    # For some models pydantic-ai would put a paragraph of its own ahead of the agent's prompt.
    return cast(ModelSettings, {**chosen, "max_tokens": task.max_tokens, "framing_announcement": "never"})


def with_fitted_thinking(model_id: str, given: ModelSettings) -> ModelSettings:
    """Anthropic's older models think on a budget. It must be below max_tokens, and the answer needs room too."""
    level, max_tokens = given.get("thinking"), given.get("max_tokens")
    is_adaptive = (anthropic_model_profile(model_id) or {}).get("anthropic_supports_adaptive_thinking")
    if not level or not max_tokens or is_adaptive or ANTHROPIC_THINKING_BUDGET_MAP[level] <= max_tokens * 3 // 4:
        return given
    if max_tokens <= _MIN_THINKING_TOKENS:  # No budget is small enough.
        return given | {"thinking": False}
    thinking = {"type": "enabled", "budget_tokens": max(max_tokens // 2, _MIN_THINKING_TOKENS)}
    return cast(ModelSettings, {**given, "anthropic_thinking": thinking})


def _is_blank_turn(message: Message) -> bool:
    return isinstance(message, AssistantMessage) and not message.content.strip() and not message.tool_calls


def _request_part(message: UserMessage | ToolMessage) -> UserPromptPart | ToolReturnPart:
    text = message.content if message.content.strip() else "(empty)"  # Blank text is refused.
    if isinstance(message, UserMessage):
        return UserPromptPart(text)
    return ToolReturnPart(message.name, text, message.tool_call_id, outcome="failed" if message.is_error else "success")
