"""The fields of the agent form, by the dotted path of their setting in the definition."""

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from handrail_server.dashboard.pages.base.forms import merging, parsing
from handrail_server.dashboard.pages.base.forms.fields import (
    ChoiceField,
    Field,
    MultiPickerField,
    NumberField,
    PickerField,
    SwitchField,
    Text,
    WholeNumberField,
)


class _FloatField(NumberField):
    def parse(self, text: str) -> float | None:
        return None if (number := super().parse(text)) is None else float(number)

    def to_text(self, value: Any) -> str:
        return "" if value is None else f"{Decimal(str(value)).normalize():f}"


class _ValueChoiceField(ChoiceField):
    """A select whose values may be None and booleans as well as text."""

    def __init__(self, label: str, *choices: tuple[Any, str], hint: str = "") -> None:
        values = {self.to_text(value): value for value, _ in choices}
        shown = [(self.to_text(value), label) for value, label in choices]
        super().__init__(label, shown, lambda text: values.get(text, text), hint=hint)

    def to_text(self, value: Any) -> str:
        return "" if value is None else str(value).lower()


class _ToolsField(MultiPickerField):
    def split(self, text: str) -> list[str]:
        """A tool's name has no spaces, so they separate names too."""
        return list(dict.fromkeys(text.replace(",", " ").split()))


class _StatusesField(MultiPickerField):
    """Empty stands for the default statuses, and `none` for an empty list."""

    def parse(self, text: str) -> Any:
        words = dict.fromkeys(text.lower().replace(",", " ").split())
        return [parsing.whole_number("", word) for word in words if word != "none"] if words else None

    def to_text(self, value: Any) -> str:
        return "none" if value == [] else super().to_text(value)

    def merge(self, base: str, mine: str, theirs: str) -> tuple[Text, bool]:
        """Neither the defaults nor `none` can be combined with another person's picks."""
        return (
            Field.merge(self, base, mine, theirs)
            if {mine, theirs} & {"", "none"}
            else super().merge(base, mine, theirs)
        )


class _JsonField(Field):
    """A JSON object. Two people's edits are merged key by key."""

    def __init__(self, label: str, **options: Any) -> None:
        super().__init__(label, rows=2, mono=True, **options)

    def parse(self, text: str) -> Any:
        return parsing.read_json_field("", text) if text.strip() else None

    def to_text(self, value: Any) -> str:
        return "" if value is None else json.dumps(value, indent=2, ensure_ascii=False)

    def merge(self, base: str, mine: str, theirs: str) -> tuple[Text, bool]:
        if base in (mine, theirs):
            return super().merge(base, mine, theirs)
        merged, clashes = merging.merge(*map(self.parse, (base, mine, theirs)))
        return self.to_text(merged), bool(clashes)


@dataclass(frozen=True)
class Group:
    """Settings that are collapsed together under one heading."""

    title: str
    about: str
    fields: dict[str, Field]


_UNSET = "Provider's default"
_STATUSES = (
    ("408", "Request timeout"),
    ("409", "Conflict"),
    ("429", "Too many requests"),
    ("500", "Internal server error"),
    ("502", "Bad gateway"),
    ("503", "Service unavailable"),
    ("504", "Gateway timeout"),
    ("529", "Overloaded"),
    ("none", "Retry no status"),
)

COMMON: dict[str, Field] = {
    "name": Field("Name", placeholder="support", required=True),
    "model": PickerField("Model"),
    "description": Field(
        "Description",
        hint="Other agents read this when they choose which agent to launch.",
        placeholder="Answers customers",
        rows=1,
    ),
    "system_prompt": Field(
        "System prompt",
        placeholder="You answer customers' questions. Ask a person before you promise a refund.",
        rows=6,
    ),
    "tools": _ToolsField(
        "Tools", hint="Pick tools, or type a pattern such as `crm_*`. A lone `*` is every tool.", placeholder="No tools"
    ),
}
"""The settings that are always visible, above the groups."""

_ABILITIES: dict[str, Field] = {
    "memory": SwitchField("Memory", hint="The agent can save notes, and recall them in later conversations."),
    "web": SwitchField("Web", hint="The agent can fetch web pages. It can also search, if web search is set up."),
    "skills": MultiPickerField("Skills", placeholder="None"),
}

_MODEL: dict[str, Field] = {
    "model_settings.max_tokens": WholeNumberField(
        "Maximum reply length", hint="In tokens.", placeholder="The model's limit"
    ),
    "model_settings.thinking": _ValueChoiceField(
        "Thinking",
        (None, _UNSET),
        (False, "Off"),
        (True, "On"),
        *((effort, effort.capitalize()) for effort in ("minimal", "low", "medium", "high")),
        hint="How much the model reasons before it replies.",
    ),
    "model_settings.temperature": _FloatField("Temperature", hint="From 0 to 2.", placeholder=_UNSET),
    "model_settings.top_p": _FloatField("Top p", hint="From 0 to 1.", placeholder=_UNSET),
    "model_settings.presence_penalty": _FloatField("Presence penalty", hint="From -2 to 2.", placeholder=_UNSET),
    "model_settings.frequency_penalty": _FloatField("Frequency penalty", hint="From -2 to 2.", placeholder=_UNSET),
    "model_settings.seed": WholeNumberField("Seed", hint="Some providers ignore it.", placeholder="None"),
    "model_settings.timeout": _FloatField("Timeout", hint="In seconds, for each attempt.", placeholder="Default"),
    "model_settings.stop_sequences": MultiPickerField(
        "Stop sequences", hint='Put one in quotes if it has a comma or a line break: `"\\n\\n"`.', placeholder="None"
    ),
    "model_settings.parallel_tool_calls": _ValueChoiceField(
        "Parallel tool calls", (None, _UNSET), (True, "Allowed"), (False, "One at a time")
    ),
    "model_settings.cache": _ValueChoiceField(
        "Prompt caching",
        (None, "Default (on)"),
        (True, "On"),
        (False, "Off"),
        hint="Makes repeated input cheaper. Turn it off if no call follows another within minutes.",
    ),
}

_WORK: dict[str, Field] = {
    "max_steps": WholeNumberField("Maximum steps", hint="A run fails if it needs more model calls than this."),
    "side_effects": _ValueChoiceField(
        "Side effects",
        ("in_order", "One at a time, in order"),
        ("parallel", "In parallel"),
        hint="How to run several calls that change something, when the model asks for them at once.",
    ),
    "questions_for": _ValueChoiceField(
        "Its questions are for",
        (None, "Whoever the model says"),
        ("user", "The user"),
        ("staff", "Staff"),
        hint="Only an operator or an admin can answer a question for staff, and Staff also applies to sub-agents. "
        "In a run without a user, the model doesn't say, and anyone may answer.",
    ),
    "output_schema": _JsonField(
        "Output schema", hint="A JSON Schema that the run's result must match.", placeholder="None"
    ),
    "tool_descriptions": _JsonField("Tool descriptions", hint='Overrides, such as `{"refund": "Only after asking."}`.'),
    "frontend_tools": _JsonField(
        "Front-end tools",
        hint='Empty takes the tools that an AG-UI page brings. `{"cart": {"description": "…"}}` allows only that one.',
    ),
}

_DELEGATION: dict[str, Field] = {
    "delegation": _ValueChoiceField(
        "Agents that it may create",
        ("default", "None"),
        ("persisted", "Reusable ones"),
        ("persisted_and_oneshot", "Reusable and single-task ones"),
        ("oneshot_only", "Single-task ones only"),
        hint="Its policy decides which of your existing agents it may launch.",
    ),
    "dynamic.max_agents": WholeNumberField(
        "Maximum reusable agents", hint="Leave it empty for no limit.", placeholder="Any number"
    ),
    "dynamic.allowed_models": MultiPickerField("Models for created agents", placeholder="Only this agent's model"),
    "dynamic.allowed_tools": _ToolsField(
        "Tools for created agents",
        hint="Only tools that this agent has itself.",
        placeholder="None",
        attrs={"list": "field-tools-choices"},
    ),
    "children.at_turn_end": _ValueChoiceField(
        "Busy children when it finishes", ("wait", "Wait for them"), ("cancel", "Cancel them")
    ),
    "children.max_result_chars": WholeNumberField(
        "Maximum report length", hint="In characters, for the result of a background child."
    ),
    "children.cancel_grace_seconds": _FloatField(
        "Time to stop", hint="Seconds that a child's calls get to stop after a forced cancel."
    ),
    "children.contain_errors": SwitchField(
        "Contain errors", hint="If a child fails, this agent gets a tool error and goes on."
    ),
}

_AS_CHILD: dict[str, Field] = {
    "as_child.completion": _ValueChoiceField(
        "Result", ("text", "Its last message"), ("finish", "What it passes to the finish tool")
    ),
    "as_child.preferred_mode": _ValueChoiceField(
        "Preferred mode",
        (None, "None"),
        ("sync", "Its parent waits"),
        ("background", "In the background"),
        hint="Used when its parent launches it with the mode `auto`.",
    ),
    "as_child.can_ask_parent": SwitchField(
        "May ask its parent", hint="The agent waits until its parent or a person answers."
    ),
    "as_child.max_questions": WholeNumberField(
        "Maximum questions", hint="For each task from its parent.", placeholder="Any number"
    ),
    "as_child.ask_timeout_seconds": _FloatField("Time to wait for an answer", hint="In seconds."),
    "as_child.on_failure": Field(
        "Advice on failure",
        hint="If the agent fails, its parent reads this instead of the error.",
        placeholder="None",
        rows=2,
    ),
}

_COMPACTION: dict[str, Field] = {
    "compaction": SwitchField(
        "Compact long conversations", hint="Old tool results are removed first, and then old turns are summarised."
    ),
    "compaction.start_at": _FloatField("Start at", hint="How full the context window is, from 0.1 to 0.95."),
    "compaction.tail_tokens": WholeNumberField(
        "History to keep unchanged", hint="In tokens, counted from the end.", placeholder="Scales with the window"
    ),
    "compaction.summary_tokens": WholeNumberField(
        "Maximum summary length", hint="In tokens.", placeholder="Scales with the window"
    ),
}

_RETRIES: dict[str, Field] = {
    "retry.max_retries": WholeNumberField("Maximum retries", hint="For one model call."),
    "retry.initial_delay": _FloatField("First delay", hint="In seconds."),
    "retry.max_delay": _FloatField("Maximum delay", hint="In seconds."),
    "retry.multiplier": _FloatField("Multiplier", hint="Each delay is the previous one times this."),
    "retry.on_status": _StatusesField("HTTP statuses to retry", _STATUSES, placeholder="408, 429 and 5xx"),
    "retry.jitter": SwitchField("Jitter", hint="Wait for a random part of each delay."),
}

_DATA: dict[str, Field] = {
    "extra": _JsonField("Extra", hint="A JSON object of your own. Handrail only stores it."),
    "model_config": _JsonField(
        "Norns configuration", hint="The `model_config` that a Norns client sent.", placeholder="None"
    ),
}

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

FIELDS = COMMON | {key: field for group in GROUPS for key, field in group.fields.items()}
