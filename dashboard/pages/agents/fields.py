"""The kinds of control in an agent's form. Each turns a setting into text, and typed text into a setting.

JOINED: Each setting of an agent's definition, with its control, its words and its place in the form.
"""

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
    show: Callable[[Any], str]
    """Never given None, which is shown as nothing."""
    read: Callable[[str, str], Any]
    """Takes the field's name and its text, which is not blank."""
    control: Literal["line", "area", "select", "switch"] = "line"
    mono: bool = False
    options: tuple[tuple[str, str], ...] = ()


def choice(*options: tuple[Any, str]) -> FieldKind:
    """Takes each value with its label."""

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


LINE = FieldKind(str, lambda _, text: text)
PROSE = FieldKind(str, lambda _, text: text, "area")
WHOLE = FieldKind(str, parsing.whole_number)
NUMBER = FieldKind(
    lambda value: f"{Decimal(str(value)).normalize():f}",
    lambda field, text: float(parsing.decimal_number(field, text) or 0),
)
SWITCH = FieldKind(lambda value: "on" if value else "off", lambda _, text: text == "on", "switch")
PATTERNS = FieldKind(", ".join, lambda _, text: _words(text), "area", mono=True)
NAMES = FieldKind("\n".join, _read_lines, "area")
"""One to a line, since a name may hold commas and spaces."""
STATUSES = FieldKind(lambda value: ", ".join(map(str, value)) or "none", _read_statuses)
JSON = FieldKind(_show_json, read_json_field, "area", mono=True)
JSON_LINE = FieldKind(json.dumps, read_json_field, mono=True)


@dataclass(frozen=True)
class Setting:
    key: str
    """Its dotted path in the definition, and the name of its field."""
    label: str
    kind: FieldKind
    hint: str = ""
    placeholder: str = ""
    rows: int = 2


@dataclass(frozen=True)
class Group:
    title: str
    about: str
    settings: tuple[Setting, ...]


_UNSET = "Provider's default"

COMMON = (
    Setting("name", "Name", LINE, placeholder="support"),
    Setting("model", "Model", LINE),
    Setting(
        "description",
        "Description",
        PROSE,
        "Other agents read this when they choose whom to launch.",
        "Answers customers",
        rows=1,
    ),
    Setting(
        "system_prompt",
        "System prompt",
        PROSE,
        placeholder="You answer customers' questions. Ask a person before you promise a refund.",
        rows=6,
    ),
    Setting(
        "tools",
        "Tools",
        PATTERNS,
        "Names or patterns, with commas between: `*`, `crm_*`, `@read_only`, `@side_effect`.",
        "No tools",
        rows=1,
    ),
)

_ABILITIES = (
    Setting("memory", "Memory", SWITCH, "It can save notes, and recall them in later conversations."),
    Setting("web", "Web", SWITCH, "It can fetch pages, and search if the tenant has an endpoint."),
    Setting("skills", "Skills", NAMES, "One to a line, or `*` for all of the tenant's.", "None"),
)

_MODEL = (
    Setting("model_settings.max_tokens", "Longest reply", WHOLE, "In tokens.", "The model's limit"),
    Setting(
        "model_settings.thinking",
        "Thinking",
        choice(
            (None, _UNSET),
            (False, "Off"),
            (True, "On"),
            *((effort, effort.capitalize()) for effort in ("minimal", "low", "medium", "high")),
        ),
        "How hard it reasons before it replies.",
    ),
    Setting("model_settings.temperature", "Temperature", NUMBER, "From 0 to 2.", _UNSET),
    Setting("model_settings.top_p", "Top p", NUMBER, "From 0 to 1.", _UNSET),
    Setting("model_settings.presence_penalty", "Presence penalty", NUMBER, "From -2 to 2.", _UNSET),
    Setting("model_settings.frequency_penalty", "Frequency penalty", NUMBER, "From -2 to 2.", _UNSET),
    Setting("model_settings.seed", "Seed", WHOLE, "Not every provider honours it.", "None"),
    Setting("model_settings.timeout", "Timeout", NUMBER, "Seconds for one whole attempt.", "Default"),
    Setting("model_settings.stop_sequences", "Stop sequences", JSON_LINE, 'A JSON list, such as `["END"]`.', "None"),
    Setting(
        "model_settings.parallel_tool_calls",
        "Several calls in one turn",
        choice((None, _UNSET), (True, "Allowed"), (False, "One at a time")),
    ),
)

_WORK = (
    Setting("max_steps", "Most steps", WHOLE, "Model calls in one run, after which it fails."),
    Setting(
        "side_effects",
        "Side effects",
        choice(("in_order", "One at a time, in order"), ("parallel", "Side by side")),
        "How a turn's calls that change something go out.",
    ),
    Setting("output_schema", "Output schema", JSON, "With a JSON Schema, the result is JSON that fits it.", "None"),
    Setting("tool_descriptions", "Tool descriptions", JSON, 'Your own wording: `{"refund": "Only after asking."}`.'),
)

_DELEGATION = (
    Setting(
        "delegation",
        "Agents of its own making",
        choice(
            ("default", "None"),
            ("persisted", "Lasting ones"),
            ("persisted_and_oneshot", "Lasting and one-task ones"),
            ("oneshot_only", "One-task ones only"),
        ),
        "Its policy says which of yours it may launch.",
    ),
    Setting("dynamic.max_agents", "Most lasting agents", WHOLE, "Empty allows any number.", "Any number"),
    Setting("dynamic.allowed_models", "Models that they may use", NAMES, "One to a line.", "Only this agent's"),
    Setting("dynamic.allowed_tools", "Tools that they may have", PATTERNS, "Never one that this agent lacks.", "None"),
    Setting(
        "children.at_turn_end",
        "Busy children at its turn's end",
        choice(("wait", "Wait for them"), ("cancel", "Cancel them")),
    ),
    Setting("children.max_result_chars", "Longest report", WHOLE, "Characters of a background child's result."),
    Setting("children.cancel_grace_seconds", "Time to stop", NUMBER, "Seconds that a child has after a forced cancel."),
    Setting("children.contain_errors", "Contain errors", SWITCH, "A child's failure is only a tool error."),
)

_AS_CHILD = (
    Setting(
        "as_child.completion",
        "Its result is",
        choice(("text", "Its last text"), ("finish", "What it gives to finish")),
    ),
    Setting(
        "as_child.preferred_mode",
        "Preferred mode",
        choice((None, "None"), ("sync", "Its parent waits"), ("background", "In the background")),
        "For launches in the mode `auto`.",
    ),
    Setting("as_child.can_ask_parent", "May ask its parent", SWITCH, "It waits until the parent or a person answers."),
    Setting("as_child.max_questions", "Most questions", WHOLE, "In one assignment.", "Any number"),
    Setting("as_child.ask_timeout_seconds", "Wait for an answer", NUMBER, "In seconds."),
    Setting("as_child.on_failure", "Advice on failure", PROSE, "Its parent reads this in place of the error.", "None"),
)

_COMPACTION = (
    Setting("compaction", "Compact long conversations", SWITCH, "Old results are stubbed, then old turns summarised."),
    Setting("compaction.start_at", "Start at", NUMBER, "A share of the model's window, from 0.1 to 0.95."),
    Setting("compaction.tail_tokens", "Keep exact", WHOLE, "Tokens of the latest history.", "Scales with the window"),
    Setting("compaction.summary_tokens", "Longest summary", WHOLE, "In tokens.", "Scales with the window"),
)

_RETRIES = (
    Setting("retry.max_retries", "Most retries", WHOLE, "For one model call."),
    Setting("retry.on_status", "HTTP statuses to retry", STATUSES, "Numbers, or `none`.", "408, 429 and 5xx"),
    Setting("retry.initial_delay", "First delay", NUMBER, "In seconds."),
    Setting("retry.max_delay", "Longest delay", NUMBER, "In seconds."),
    Setting("retry.multiplier", "Multiplier", NUMBER, "Each delay is this many times the last."),
    Setting("retry.jitter", "Jitter", SWITCH, "Wait for a random share of the delay."),
)

_DATA = (
    Setting("extra", "Extra", JSON, "A JSON object of your own. Handrail only stores it."),
    Setting("model_config", "Norns configuration", JSON, "The `model_config` that a Norns client sent.", "None"),
)

GROUPS = (
    Group("Skills, memory and the web", "What it can draw on", _ABILITIES),
    Group("Model settings", "Length, thinking and sampling", _MODEL),
    Group("Steps and output", "How a run works and ends", _WORK),
    Group("Delegation", "Its children, and agents that it makes", _DELEGATION),
    Group("As a child", "When another agent launches it", _AS_CHILD),
    Group("Compaction", "Staying inside the model's window", _COMPACTION),
    Group("Retries", "When a model call fails", _RETRIES),
    Group("Your own data", "Kept with each version", _DATA),
)

SETTINGS = {setting.key: setting for setting in (*COMMON, *(each for group in GROUPS for each in group.settings))}
