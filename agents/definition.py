"""The one schema of an agent, for REST, the editor and the engine."""

from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from agents.norns import AsGiven, NornsConfig
from handrail.wire import TOOL_NAME, Tool
from policies.patterns import ToolPattern, names
from tenants.strict import Name, Strict

SYNONYMS = {"purpose": "description", "instructions": "system_prompt"}
"""Other names under which a key is read."""


class ModelSettings(Strict):
    max_tokens: Annotated[int, Field(ge=1, le=10_000_000)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    stop_sequences: list[str] | None = None
    presence_penalty: Annotated[float, Field(ge=-2, le=2)] | None = None
    frequency_penalty: Annotated[float, Field(ge=-2, le=2)] | None = None
    parallel_tool_calls: bool | None = None
    thinking: Literal[True, False, "minimal", "low", "medium", "high"] | None = None
    timeout: Annotated[float, Field(gt=0, le=3600)] | None = None
    """Seconds for one whole attempt."""


class Retry(Strict):
    max_retries: Annotated[int, Field(ge=0, le=100)] = 3
    initial_delay: Annotated[float, Field(ge=0, le=86_400)] = 1
    multiplier: Annotated[float, Field(ge=1, le=100)] = 2
    max_delay: Annotated[float, Field(ge=0, le=86_400)] = 30
    jitter: bool = True
    on_status: list[Annotated[int, Field(ge=400, le=599)]] | None = None
    """The HTTP statuses to retry, in place of 408, 429 and 5xx."""


class Definition(Strict):
    model_config = ConfigDict(serialize_by_alias=True)

    name: Name
    description: Annotated[str, Field(max_length=2000)] = ""
    system_prompt: str = ""
    model: Name | None = None
    model_settings: ModelSettings = ModelSettings()
    max_steps: Annotated[int, Field(ge=1, le=10_000)] = 50
    tools: list[ToolPattern] = ["*"]
    tool_descriptions: dict[Annotated[str, Field(pattern=f"^{TOOL_NAME}$")], str] = {}
    side_effects: Literal["in_order", "parallel"] = "in_order"
    retry: Retry = Retry()
    extra: dict[str, Any] = {}
    norns_config: Annotated[AsGiven | None, Field(alias="model_config")] = None

    @cached_property
    def norns(self) -> NornsConfig:
        return NornsConfig.model_validate(self.norns_config or {})

    @property
    def max_tokens(self) -> int | None:
        return self.model_settings.max_tokens or self.norns.max_tokens

    def wants(self, tool: Tool) -> bool:
        return any(names(pattern, tool) for pattern in self.tools)
