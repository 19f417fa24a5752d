"""Finds the `model_settings` that a vault model's calls leave out, for the linter and for callers that set them.

pydantic-ai is what leaves them out, but only the hosted worker may import it. So its rules are repeated here, and a
test compares them with the requests that are sent.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from handrail.providers import MODEL_PROVIDERS, clouds, needs_responses_api
from handrail_server.agents.config.model_specs import ModelConfig
from handrail_server.tenants.vault.schema import WrittenModel

_SAMPLING = ("temperature", "top_p")
_PENALTIES = ("presence_penalty", "frequency_penalty")

_CLAUDE_WITHOUT_SAMPLING = re.compile(r"claude-(fable-5|mythos-5|opus-(4-[78]|5)|sonnet-5|haiku-5-5)")
_CLAUDE_WITH_ONE_SAMPLING = re.compile(r"claude-(haiku|sonnet|opus)-4-[56]")
_MIN_TOP_P_WITH_THINKING = 0.95

_GPT_THAT_REASONS = re.compile(r"o[134]|gpt-(5(?!-chat)|6)")
_GPT_THAT_REASONS_IF_ASKED = re.compile(r"gpt-5\.(?!1-codex)[1-4](?!-pro|-chat)")
_GPT_THAT_CAN_STOP_REASONING = re.compile(r"gpt-(5\.[56](?!-pro)|6-sol|6-luna|6\.1-terra)")
_GPT_WITH_TOOLS_ON_RESPONSES = re.compile(r"gpt-(5\.[46]|6[-.])")

_GEMINI_WITHOUT_PENALTIES = re.compile(r"gemini-(3\.5-flash-lite|3\.[6-8]|4|3.*image)")
"""On Vertex AI. The Gemini API takes penalties for no model."""

_NEUTRAL = {"temperature": 1, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0, "parallel_tool_calls": True}

_Model = WrittenModel | ModelConfig
_Rule = tuple[tuple[str, ...], str]
"""Some settings that are left out, and why."""


def lint(settings: Mapping[str, Any], model: WrittenModel) -> Iterator[str]:
    """One warning for each reason why some of the settings don't reach the model."""
    given = {key: value for key, value in settings.items() if value not in (None, [])}
    for keys, reason in _rules(given, model):
        if ignored := [key for key in keys if given.pop(key, None) is not None]:
            yield f"The model '{model.name}' ignores {', '.join(f'`{key}`' for key in ignored)}, because {reason}."


def why_ignored(settings: Mapping[str, Any], key: str, model: ModelConfig) -> str | None:
    """Why the model's calls leave out that one of the settings. None if they don't, or if its value changes nothing."""
    if settings[key] in (None, [], _NEUTRAL.get(key)):
        return None
    return next((reason for keys, reason in _rules(settings, model) if key in keys), None)


def _rules(settings: Mapping[str, Any], model: _Model) -> list[_Rule]:
    is_cloud = bool(MODEL_PROVIDERS[model.provider].cloud_settings)
    if model.provider == "anthropic" or (is_cloud and clouds.is_claude(model.model_id)):
        return list(_claude_rules(settings, model.model_id))
    if MODEL_PROVIDERS[model.provider].has_api_choice:
        return list(_openai_rules(settings, model))
    return list(_gemini_rules(model)) if model.provider in ("google", clouds.VERTEX) else []


def _gemini_rules(model: _Model) -> Iterator[_Rule]:
    yield ("parallel_tool_calls",), "Gemini has no such setting"
    if model.provider == "google" or _GEMINI_WITHOUT_PENALTIES.match(model.model_id):
        yield _PENALTIES, "Google rejects penalties for it"


def _claude_rules(settings: Mapping[str, Any], model_id: str) -> Iterator[_Rule]:
    yield ("seed", *_PENALTIES), "Claude has no such setting"
    if _CLAUDE_WITHOUT_SAMPLING.search(model_id):
        yield _SAMPLING, "this version of Claude takes no sampling settings"
    temperature = settings.get("temperature")
    if settings.get("thinking"):
        if temperature != 1:
            temperature = None
            yield ("temperature",), "Claude takes only the value 1 with `thinking`"
        if settings.get("top_p", 1) < _MIN_TOP_P_WITH_THINKING:
            yield ("top_p",), f"Claude takes only values from {_MIN_TOP_P_WITH_THINKING} with `thinking`"
    if temperature is not None and _CLAUDE_WITH_ONE_SAMPLING.search(model_id):
        yield ("top_p",), "this version of Claude doesn't take it together with `temperature`"


def _openai_rules(settings: Mapping[str, Any], model: _Model) -> Iterator[_Rule]:
    model_id = model.model_id.rpartition("openai.")[2] if model.provider == clouds.BEDROCK else model.model_id
    can_reason = _GPT_THAT_REASONS.match(model_id)
    if _uses_responses_api(model):
        reason = "it is called through the Responses API, which has no such setting"
        # In chat completions, a reasoning model rejects most of these settings, and may reject tools too.
        if not can_reason and not needs_responses_api(model_id):
            reason += ". Set `api: chat` on the model"
            if model.provider in (clouds.AZURE, clouds.BEDROCK):
                reason += ", unless it must read PDFs"
        yield ("seed", "stop_sequences", *_PENALTIES), reason
    if can_reason and _is_reasoning(model_id, settings.get("thinking")):
        yield (*_SAMPLING, *_PENALTIES), "it takes no sampling settings while it reasons"


def _is_reasoning(model_id: str, thinking: str | bool | None) -> bool:
    if _GPT_THAT_REASONS_IF_ASKED.match(model_id):
        return bool(thinking)
    return thinking is not False or not _GPT_THAT_CAN_STOP_REASONING.match(model_id)


def _uses_responses_api(model: _Model) -> bool:
    if model.api:
        return model.api == "responses"
    model_id = model.model_id
    if model.provider == clouds.BEDROCK:
        return clouds.BEDROCK_GPT.search(model_id) is not None
    if model.provider == clouds.AZURE:
        return needs_responses_api(model_id) or clouds.azure_prefers_responses(model_id, model.api_version)
    is_preferred = _GPT_WITH_TOOLS_ON_RESPONSES.match(model_id) is not None
    return model.provider == "openai" and (is_preferred or needs_responses_api(model_id))
