"""Converts an entry of a subagents-pydantic-ai file into a Handrail agent."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from handrail_server.agents.definition import ModelSettings
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import parse, suggest


class Subagent(BaseModel):
    """An entry of a subagents-pydantic-ai file. As in that library, unknown keys pass and null means the default."""

    model_config = ConfigDict(extra="allow", protected_namespaces=())

    name: str
    description: str | None = None
    instructions: str | None = None
    model: str | None = None
    can_ask_questions: bool | None = None
    max_questions: int | None = None
    preferred_mode: Literal["sync", "async", "auto"] | None = None
    on_failure: str | None = None
    max_retries: int | None = None
    retry_initial_delay: float | None = None
    retry_max_delay: float | None = None
    retry_backoff_multiplier: float | None = None
    retry_jitter: bool | None = None
    extra: dict[str, Any] | None = None
    agent_kwargs: dict[str, Any] | None = None


_MODEL_SETTINGS = "agent_kwargs.model_settings"
_DEFINITION_KEYS = {
    "name": "name",
    "description": "description",
    "instructions": "system_prompt",
    "model": "model",
    "can_ask_questions": "as_child.can_ask_parent",
    "max_questions": "as_child.max_questions",
    "preferred_mode": "as_child.preferred_mode",
    "on_failure": "as_child.on_failure",
    "max_retries": "retry.max_retries",
    "retry_initial_delay": "retry.initial_delay",
    "retry_max_delay": "retry.max_delay",
    "retry_backoff_multiplier": "retry.multiplier",
    "retry_jitter": "retry.jitter",
    "extra": "extra",
    _MODEL_SETTINGS: "model_settings",
}
"""The key in a Handrail definition for each key of an entry."""

_PYTHON_OBJECT_ADVICE = "It holds a Python object. Serve the agent, or its tools, from a worker."
_UNSUPPORTED = {
    "typical_complexity": "The parent gives `complexity` with each launch. Set preferred_mode to choose for it.",
    "typically_needs_context": "A child can ask its parent in either mode.",
    "context_files": "The server reads no files. Put their text in the instructions, or in a skill.",
    "contain_errors": "It is the parent's setting here, `children.contain_errors`, and is on by default.",
    **dict.fromkeys(("agent", "agent_factory", "toolsets"), _PYTHON_OBJECT_ADVICE),
    "retry_on": "Use `retry.on_status`.",
}
"""The keys that have no counterpart in Handrail, each with the advice for its warning."""
_MODES = {"sync": "sync", "async": "background", "auto": None}


def as_agent(data: Any, models: Mapping[str, str]) -> tuple[dict[str, Any], list[str]]:
    """Returns the agent's definition, and a warning for each key that was dropped.

    `models` maps pydantic-ai's names, of the form `provider:id`, to the names of vault models.
    """
    given = {key: value for key, value in parse(Subagent, data).model_dump().items() if value is not None}
    given |= {f"agent_kwargs.{key}": value for key, value in given.pop("agent_kwargs", {}).items()}
    if isinstance(settings := given.get(_MODEL_SETTINGS), dict):
        known = ModelSettings.model_fields
        # An unknown setting becomes a key of its own, and so is dropped with a warning below.
        given |= {f"{_MODEL_SETTINGS}.{key}": value for key, value in settings.items() if key not in known}
        given[_MODEL_SETTINGS] = {key: value for key, value in settings.items() if key in known}
    dropped = {key: _UNSUPPORTED.get(key) or _advice(key) for key in given if key not in _DEFINITION_KEYS}
    if given.get("can_ask_questions") is False and given.pop("max_questions", None) is not None:
        dropped["max_questions"] = "can_ask_questions is false."
    if "preferred_mode" in given:
        given["preferred_mode"] = _MODES[given["preferred_mode"]]
    if given.get("model") in models:
        given["model"] = models[given["model"]]
    agent: dict[str, Any] = {}
    for key in (key for key in _DEFINITION_KEYS if key in given):
        group, _, inner = _DEFINITION_KEYS[key].rpartition(".")
        (agent.setdefault(group, {}) if group else agent)[inner] = given[key]
    return agent, [f"'{given['name']}': {key[:100]} has no meaning here. {why}" for key, why in dropped.items()]


def with_subagent_keys(invalid: Invalid) -> Invalid:
    """The same errors, but under the keys that the user's file has instead of the definition's."""
    keys = {definition_key: key for key, definition_key in _DEFINITION_KEYS.items()}
    keys |= {f"model_settings.{key}": f"{_MODEL_SETTINGS}.{key}" for key in ModelSettings.model_fields}
    return Invalid({keys.get(field, field): texts for field, texts in invalid.fields.items()})


def _advice(key: str) -> str:
    if key.startswith(f"{_MODEL_SETTINGS}."):
        return f"The settings are {', '.join(ModelSettings.model_fields)}."
    if key.startswith("agent_kwargs."):
        return "Of agent_kwargs, only model_settings is read."
    return suggest(key, [*Subagent.model_fields, *_UNSUPPORTED])
