"""The fields of the agent form. Each setting of a definition has a label, a hint and a kind of control here."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from handrail_server.dashboard.pages.base.forms import parsing
from handrail_server.dashboard.pages.base.forms.parsing import read_json_field


@dataclass(frozen=True)
class FieldKind:
    """A kind of control, and how it converts between a setting's value and text."""

    show: Callable[[Any], str]
    """Turns a value into text. Only a switch is ever given None."""
    read: Callable[[str, str], Any]
    """Takes the field's name and its text, which is not blank, and returns the value."""
    control: Literal["line", "area", "select", "switch"] = "line"
    mono: bool = False
    options: tuple[tuple[str, str], ...] = ()


def _choice(*options: tuple[Any, str]) -> FieldKind:
    """A select. Each option is a value and its label."""

    def show(value: Any) -> str:
        return "" if value is None else str(value).lower()

    values = {show(value): value for value, _ in options}
    labels = tuple((show(value), label) for value, label in options)
    return FieldKind(show, lambda _, text: values.get(text, text), "select", options=labels)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,]+", text)


def _read_lines(field: str, text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def _read_statuses(field: str, text: str) -> list[int | None]:
    return [] if text.strip().lower() == "none" else [parsing.whole_number(field, word) for word in _words(text)]


def _show_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


_LINE = FieldKind(str, lambda _, text: text)
_TEXT = FieldKind(str, lambda _, text: text, "area")
_INTEGER = FieldKind(str, parsing.whole_number)
_NUMBER = FieldKind(
    lambda value: f"{Decimal(str(value)).normalize():f}",
    lambda field, text: float(parsing.decimal_number(field, text) or 0),
)
_SWITCH = FieldKind(lambda value: "on" if value else "off", lambda _, text: text == "on", "switch")
_PATTERNS = FieldKind(", ".join, lambda _, text: _words(text), "area", mono=True)
_NAMES = FieldKind("\n".join, _read_lines, "area")
"""One name per line, because a name may contain commas and spaces."""
_STATUSES = FieldKind(lambda value: ", ".join(map(str, value)) or "none", _read_statuses)
_JSON = FieldKind(_show_json, read_json_field, "area", mono=True)
_JSON_LINE = FieldKind(json.dumps, read_json_field, mono=True)


@dataclass(frozen=True)
class Setting:
    key: str
    """The setting's dotted path in the definition. It is also the name of the field."""
    label: str
    kind: FieldKind
    hint: str = ""
    placeholder: str = ""
    rows: int = 2


@dataclass(frozen=True)
class Group:
    """Settings that are collapsed together under one heading."""

    title: str
    about: str
    settings: tuple[Setting, ...]


_UNSET = "Provider's default"

COMMON = (
    Setting("name", "Name", _LINE, placeholder="support"),
    Setting("model", "Model", _LINE),
    Setting(
        "description",
        "Description",
        _TEXT,
        "Other agents read this when they choose which agent to launch.",
        "Answers customers",
        rows=1,
    ),
    Setting(
        "system_prompt",
        "System prompt",
        _TEXT,
        placeholder="You answer customers' questions. Ask a person before you promise a refund.",
        rows=6,
    ),
    Setting(
        "tools",
        "Tools",
        _PATTERNS,
        "Names or patterns, separated by commas: `*`, `crm_*`, `@read_only`, `@side_effect`.",
        "No tools",
        rows=1,
    ),
)
"""The settings that are always visible, above the groups."""

_ABILITIES = (
    Setting("memory", "Memory", _SWITCH, "The agent can save notes, and recall them in later conversations."),
    Setting("web", "Web", _SWITCH, "The agent can fetch web pages. It can also search, if web search is set up."),
    Setting("skills", "Skills", _NAMES, "One name per line, or `*` for all skills.", "None"),
)

_MODEL = (
    Setting("model_settings.max_tokens", "Maximum reply length", _INTEGER, "In tokens.", "The model's limit"),
    Setting(
        "model_settings.thinking",
        "Thinking",
        _choice(
            (None, _UNSET),
            (False, "Off"),
            (True, "On"),
            *((effort, effort.capitalize()) for effort in ("minimal", "low", "medium", "high")),
        ),
        "How much the model reasons before it replies.",
    ),
    Setting("model_settings.temperature", "Temperature", _NUMBER, "From 0 to 2.", _UNSET),
    Setting("model_settings.top_p", "Top p", _NUMBER, "From 0 to 1.", _UNSET),
    Setting("model_settings.presence_penalty", "Presence penalty", _NUMBER, "From -2 to 2.", _UNSET),
    Setting("model_settings.frequency_penalty", "Frequency penalty", _NUMBER, "From -2 to 2.", _UNSET),
    Setting("model_settings.seed", "Seed", _INTEGER, "Some providers ignore it.", "None"),
    Setting("model_settings.timeout", "Timeout", _NUMBER, "In seconds, for each attempt.", "Default"),
    Setting("model_settings.stop_sequences", "Stop sequences", _JSON_LINE, 'A JSON list, such as `["END"]`.', "None"),
    Setting(
        "model_settings.parallel_tool_calls",
        "Parallel tool calls",
        _choice((None, _UNSET), (True, "Allowed"), (False, "One at a time")),
    ),
)

_WORK = (
    Setting("max_steps", "Maximum steps", _INTEGER, "A run fails if it needs more model calls than this."),
    Setting(
        "side_effects",
        "Side effects",
        _choice(("in_order", "One at a time, in order"), ("parallel", "In parallel")),
        "How to run several calls that change something, when the model asks for them at once.",
    ),
    Setting("output_schema", "Output schema", _JSON, "A JSON Schema that the run's result must match.", "None"),
    Setting("tool_descriptions", "Tool descriptions", _JSON, 'Overrides, such as `{"refund": "Only after asking."}`.'),
)

_DELEGATION = (
    Setting(
        "delegation",
        "Agents that it may create",
        _choice(
            ("default", "None"),
            ("persisted", "Reusable ones"),
            ("persisted_and_oneshot", "Reusable and single-task ones"),
            ("oneshot_only", "Single-task ones only"),
        ),
        "Its policy decides which of your existing agents it may launch.",
    ),
    Setting("dynamic.max_agents", "Maximum reusable agents", _INTEGER, "Leave it empty for no limit.", "Any number"),
    Setting(
        "dynamic.allowed_models", "Models for created agents", _NAMES, "One name per line.", "Only this agent's model"
    ),
    Setting(
        "dynamic.allowed_tools", "Tools for created agents", _PATTERNS, "Only tools that this agent has itself.", "None"
    ),
    Setting(
        "children.at_turn_end",
        "Busy children when it finishes",
        _choice(("wait", "Wait for them"), ("cancel", "Cancel them")),
    ),
    Setting(
        "children.max_result_chars",
        "Maximum report length",
        _INTEGER,
        "In characters, for the result of a background child.",
    ),
    Setting(
        "children.cancel_grace_seconds",
        "Time to stop",
        _NUMBER,
        "Seconds that a child's calls get to stop after a forced cancel.",
    ),
    Setting(
        "children.contain_errors",
        "Contain errors",
        _SWITCH,
        "If a child fails, this agent gets a tool error and goes on.",
    ),
)

_AS_CHILD = (
    Setting(
        "as_child.completion",
        "Result",
        _choice(("text", "Its last message"), ("finish", "What it passes to the finish tool")),
    ),
    Setting(
        "as_child.preferred_mode",
        "Preferred mode",
        _choice((None, "None"), ("sync", "Its parent waits"), ("background", "In the background")),
        "Used when its parent launches it with the mode `auto`.",
    ),
    Setting(
        "as_child.can_ask_parent",
        "May ask its parent",
        _SWITCH,
        "The agent waits until its parent or a person answers.",
    ),
    Setting("as_child.max_questions", "Maximum questions", _INTEGER, "For each task from its parent.", "Any number"),
    Setting("as_child.ask_timeout_seconds", "Time to wait for an answer", _NUMBER, "In seconds."),
    Setting(
        "as_child.on_failure",
        "Advice on failure",
        _TEXT,
        "If the agent fails, its parent reads this instead of the error.",
        "None",
    ),
)

_COMPACTION = (
    Setting(
        "compaction",
        "Compact long conversations",
        _SWITCH,
        "Old tool results are removed first, and then old turns are summarised.",
    ),
    Setting("compaction.start_at", "Start at", _NUMBER, "How full the context window is, from 0.1 to 0.95."),
    Setting(
        "compaction.tail_tokens",
        "History to keep unchanged",
        _INTEGER,
        "In tokens, counted from the end.",
        "Scales with the window",
    ),
    Setting("compaction.summary_tokens", "Maximum summary length", _INTEGER, "In tokens.", "Scales with the window"),
)

_RETRIES = (
    Setting("retry.max_retries", "Maximum retries", _INTEGER, "For one model call."),
    Setting("retry.on_status", "HTTP statuses to retry", _STATUSES, "Numbers, or `none`.", "408, 429 and 5xx"),
    Setting("retry.initial_delay", "First delay", _NUMBER, "In seconds."),
    Setting("retry.max_delay", "Maximum delay", _NUMBER, "In seconds."),
    Setting("retry.multiplier", "Multiplier", _NUMBER, "Each delay is the previous one times this."),
    Setting("retry.jitter", "Jitter", _SWITCH, "Wait for a random part of each delay."),
)

_DATA = (
    Setting("extra", "Extra", _JSON, "A JSON object of your own. Handrail only stores it."),
    Setting("model_config", "Norns configuration", _JSON, "The `model_config` that a Norns client sent.", "None"),
)

GROUPS = (
    Group("Skills, memory and the web", "What else the agent can use", _ABILITIES),
    Group("Model settings", "Length, thinking and sampling", _MODEL),
    Group("Steps and output", "How a run works and ends", _WORK),
    Group("Delegation", "Its children, and agents that it creates", _DELEGATION),
    Group("As a child", "When another agent launches it", _AS_CHILD),
    Group("Compaction", "Keeping history within the context window", _COMPACTION),
    Group("Retries", "When a model call fails", _RETRIES),
    Group("Your own data", "Kept with each version", _DATA),
)

SETTINGS = {setting.key: setting for setting in (*COMMON, *(each for group in GROUPS for each in group.settings))}
