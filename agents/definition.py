"""`Definition`: the schema of an agent's settings, which REST, agent files, the editor and the engine all use.

The classes' docstrings are published in the OpenAPI document and in `docs/agent-file.schema.json`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, model_validator

from handrail.wire import SERVED_AGENT, TOOL_NAME, Tool
from handrail_server.agents.norns_config import NornsConfig, RawNornsConfig
from handrail_server.agents.schema_checks.checker import SchemaChecker
from handrail_server.agents.tools.web_tools import WEB_TOOLS
from handrail_server.policies.tool_patterns import ToolPattern, matches_tool
from handrail_server.tenants.base.schemas import Name, StrictSchema, pattern_means

SYNONYMS = {"purpose": "description", "instructions": "system_prompt"}
"""Other names that are accepted for a key of the definition."""

NEVER_PASSED_ON = ("create_agent", "remove_agent", "delegate")
"""An agent that a model created never gets these tools, so it can't create agents in turn."""
_FAMILY_TOOLS = ("send", "ask_parent", "finish", "status", "wait_agents", "answer_agent", "cancel_agent")
"""These tools reach only an agent's own parent and children, so a created agent always has them."""

Audience = Literal["user", "staff"]
"""Whom a question is for: the run's end user, or the tenant's operators and admins."""

_ToolName = Annotated[str, Field(pattern=f"^{TOOL_NAME}$"), pattern_means("must be the name of one tool")]


class ModelSettings(StrictSchema):
    max_tokens: Annotated[int, Field(ge=1, le=10_000_000)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    stop_sequences: list[str] | None = None
    presence_penalty: Annotated[float, Field(ge=-2, le=2)] | None = None
    frequency_penalty: Annotated[float, Field(ge=-2, le=2)] | None = None
    parallel_tool_calls: bool | None = None
    thinking: Literal[True, False, "minimal", "low", "medium", "high"] | None = None
    cache: bool | None = None
    """Whether providers are asked to cache the prompt and the history. They are, unless this is false."""
    timeout: Annotated[float, Field(gt=0, le=3600)] | None = None
    """In seconds, for one whole attempt."""


class Retry(StrictSchema):
    max_retries: Annotated[int, Field(ge=0, le=100)] = 3
    initial_delay: Annotated[float, Field(ge=0, le=86_400)] = 1
    multiplier: Annotated[float, Field(ge=1, le=100)] = 2
    max_delay: Annotated[float, Field(ge=0, le=86_400)] = 30
    jitter: bool = True
    on_status: list[Annotated[int, Field(ge=400, le=599)]] | None = None
    """The HTTP statuses to retry, in place of 408, 429 and 5xx."""


class DynamicAgents(StrictSchema):
    """Limits on the agents that this agent creates while it runs."""

    allowed_models: list[Name] = []
    allowed_tools: list[ToolPattern] = []
    max_agents: Annotated[int, Field(ge=0)] | None = 10


class Children(StrictSchema):
    at_turn_end: Literal["wait", "cancel"] = "wait"
    max_result_chars: Annotated[int, Field(ge=1, le=100_000)] = 2000
    contain_errors: bool = True
    """If false, the failure of a child also fails this agent's run."""
    cancel_grace_seconds: Annotated[float, Field(ge=0, le=3600)] = 5


class AsChild(StrictSchema):
    completion: Literal["text", "finish"] = "text"
    """With `finish`, only that tool delivers a result. With `text`, a plain reply does too."""
    preferred_mode: Literal["sync", "background"] | None = None
    can_ask_parent: bool = True
    max_questions: Annotated[int, Field(ge=0)] | None = None
    ask_timeout_seconds: Annotated[float, Field(ge=1, le=365 * 86_400)] = 300
    on_failure: Annotated[str, Field(min_length=1, max_length=2000)] | None = None
    """What the parent reads in place of the error, if this agent's run fails."""

    @property
    def limits_questions(self) -> bool:
        return self.max_questions is not None or self.ask_timeout_seconds != AsChild().ask_timeout_seconds


class Compaction(StrictSchema):
    """Shortens a long history. A size that is left out is chosen to fit the model's context window."""

    start_at: Annotated[float, Field(ge=0.1, le=0.95)] = 0.8
    """Compaction starts when a request would fill this share of the window."""
    tail_tokens: Annotated[int, Field(ge=0, le=10_000_000)] | None = None
    """How much of the latest history stays exact."""
    summary_tokens: Annotated[int, Field(ge=64, le=1_000_000)] | None = None


class FrontendTool(StrictSchema):
    """A tool that a web page executes, as the agent describes it in the page's place."""

    description: Annotated[str, Field(min_length=1, max_length=10_000)]
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    """A JSON Schema for the arguments."""


@dataclass(frozen=True)
class CompactionRules:
    """The compaction settings in force for an agent: those of `Compaction`, and two that `model_config` can add."""

    start_at: float
    tail_tokens: int | None
    summary_tokens: int | None
    start_tokens: int | None
    """Compaction starts at this many tokens at the latest, even if `start_at` is not reached."""
    tail_messages: int | None
    """How many of the latest messages stay unchanged. If set, it replaces `tail_tokens`."""


def is_plain_name(pattern: str) -> bool:
    """Whether the tool pattern is just a name, and neither a glob nor a group."""
    return not pattern.startswith("@") and "*" not in pattern and "?" not in pattern


def matcher_for(patterns: Iterable[str]) -> Callable[[Tool], bool]:
    """Returns a test of whether any pattern matches a tool. Many plain names cost it no more than one."""
    plain = set(filter(is_plain_name, patterns := set(patterns)))
    others = patterns - plain
    return lambda tool: tool.name in plain or any(matches_tool(pattern, tool) for pattern in others)


class Definition(StrictSchema):
    model_config = ConfigDict(serialize_by_alias=True)

    name: Name
    description: Annotated[str, Field(max_length=2000)] = ""
    system_prompt: str = ""
    model: Name | None = None
    model_settings: ModelSettings = ModelSettings()
    max_steps: Annotated[int, Field(ge=1, le=10_000)] = 50
    tools: list[ToolPattern] = ["*"]
    tool_descriptions: dict[_ToolName, str] = {}
    """Replaces the descriptions that the model sees, by tool name."""
    frontend_tools: Annotated[dict[_ToolName, FrontendTool], Field(max_length=100)] | None = None
    """If set, the only tools that a page may offer through AG-UI, by name. Otherwise the page describes its own."""
    side_effects: Literal["in_order", "parallel"] = "in_order"
    output_schema: dict[str, Any] | None = None
    delegation: Literal["default", "persisted", "persisted_and_oneshot", "oneshot_only"] = "default"
    dynamic: DynamicAgents = DynamicAgents()
    children: Children = Children()
    as_child: AsChild = AsChild()
    retry: Retry = Retry()
    compaction: Compaction | None = None
    skills: Annotated[list[Name], Field(max_length=500)] = []
    """The names of the agent's skills, or `*` for all of the tenant's."""
    memory: bool = False
    web: bool = False
    questions_for: Audience | None = None
    """Whom the agent's questions are for. Without it, the model says so for each question, if the run has a user."""
    extra: dict[str, Any] = {}
    """The user's own data. Handrail only stores it."""
    norns_config: Annotated[RawNornsConfig | None, Field(alias="model_config")] = None
    """Written as `model_config`, a name that pydantic reserves. See `agents.norns_config`."""

    @model_validator(mode="after")
    def _reject_settings_without_effect(self) -> "Definition":
        dynamic, mode = self.dynamic, f"with delegation: {self.delegation}"
        if self.delegation == "default" and dynamic != DynamicAgents():
            raise ValueError(f"dynamic has no effect {mode}, which makes no agents")
        if self.delegation == "oneshot_only" and dynamic.max_agents != DynamicAgents().max_agents:
            raise ValueError(f"dynamic.max_agents has no effect {mode}, which keeps no agents")
        self._require_tools_for_settings()
        if self.as_child.limits_questions and not self.as_child.can_ask_parent:
            raise ValueError("a limit on questions has no effect without as_child.can_ask_parent")
        equips_agents = dynamic.allowed_models or dynamic.allowed_tools
        if self.delegation == "persisted" and dynamic.max_agents == 0 and equips_agents:
            raise ValueError("dynamic's models and tools have no effect with max_agents: 0")
        self._require_tools_to_pass_on()
        return self

    def _require_tools_for_settings(self) -> None:
        """Some settings work only through a built-in tool, which `tools` must then include."""
        delegation, is_oneshot = f"delegation: {self.delegation}", "oneshot" in self.delegation
        launcher = "delegate" if is_oneshot else "launch_agent"
        binds_children = self.questions_for == "staff" and self.wants(Tool(launcher))
        for tool, is_needed, setting in (
            ("create_agent", self.creates_agents, delegation),
            ("launch_agent", self.creates_agents, delegation),
            ("delegate", is_oneshot, delegation),
            ("finish", self.as_child.completion == "finish", "as_child.completion: finish"),
            ("skill", bool(self.skills), "skills"),
            ("memory_recall", self.memory, "memory"),
            ("ask_human", self.questions_for is not None and not binds_children, "questions_for"),
            ("ask_parent", self.as_child.limits_questions, "a limit on questions"),
            (launcher, self.children != Children(), "a setting under children"),
        ):
            if is_needed and not self.wants(Tool(tool)):
                to_add = "memory_*" if setting == "memory" else tool
                raise ValueError(f"{setting} needs {tool} among the agent's tools. Add `{to_add}` to them.")
        if self.web and not any(map(self.wants, WEB_TOOLS.values())):
            raise ValueError("web needs web_fetch or web_search among the agent's tools")

    def _require_tools_to_pass_on(self) -> None:
        """An agent can give the agents that it creates only tools that it has itself."""
        patterns = self.dynamic.allowed_tools
        wants = matcher_for(self.tools if patterns else ())
        for name in (pattern for pattern in patterns if pattern.replace("-", "_").isidentifier()):
            if name in NEVER_PASSED_ON or not any(wants(Tool(name, side_effect=each)) for each in (True, False)):
                raise ValueError(f"dynamic.allowed_tools has {name}, which this agent could never pass on")

    @property
    def is_served(self) -> bool:
        """Whether the agent's model is a served agent: a whole agent that a worker runs as one task."""
        return (self.model or "").startswith(SERVED_AGENT)

    @property
    def creates_agents(self) -> bool:
        """Whether the agent may create agents that last for the conversation."""
        return self.delegation in ("persisted", "persisted_and_oneshot")

    def for_created_agent(self, name: str, instructions: str, tools: tuple[str, ...]) -> "Definition":
        """The definition of an agent that this one creates: the same settings, with its own prompt and tools."""
        as_child = self.as_child.model_copy(update={"completion": "text", "on_failure": None})
        own = {"name": name, "system_prompt": instructions, "tools": [*tools, *_FAMILY_TOOLS], "as_child": as_child}
        return self.model_copy(update=own | {"delegation": "default", "output_schema": None})

    @property
    def output_checker(self) -> SchemaChecker | None:
        return None if self.output_schema is None else SchemaChecker(self.output_schema)

    @property
    def max_tokens(self) -> int | None:
        """The agent's own limit on the tokens of a reply. None leaves the choice to Handrail."""
        return self.model_settings.max_tokens or self._norns.max_tokens

    @cached_property
    def compaction_rules(self) -> CompactionRules | None:
        """None if the agent's history is never compacted."""
        policy = self._norns.context_policy
        if self.compaction is None and policy is None:
            return None
        own = self.compaction or Compaction()
        start_tokens, tail_messages = (policy.compact_at, policy.keep) if policy else (None, None)
        return CompactionRules(own.start_at, own.tail_tokens, own.summary_tokens, start_tokens, tail_messages)

    @property
    def message_window(self) -> int | None:
        """How many of the latest messages the model is shown. None for all, and also when compaction is on."""
        return None if self.compaction_rules else self._norns.message_window

    def allows_catalogue_tool(self, name: str) -> bool:
        """A second filter beside `tools`. It applies only to the catalogue, and never hides a built-in tool."""
        return self._norns.allows_catalogue_tool(name)

    def wants(self, tool: Tool) -> bool:
        """Whether `tools` includes the tool."""
        return any(matches_tool(pattern, tool) for pattern in self.tools)

    @cached_property
    def _norns(self) -> NornsConfig:
        return NornsConfig.read(self.norns_config)
