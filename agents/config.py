"""All of a tenant's set-up that the engine and the dispatcher consult, as of one `config_version`."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from agents.definition import Definition
from handrail.wire import Tool
from policies.schema import Policy


@dataclass(frozen=True)
class AgentConfig:
    id: int
    version: int
    definition: Definition
    policy: Policy
    removed: bool = False

    @property
    def name(self) -> str:
        return self.definition.name


@dataclass(frozen=True)
class ModelConfig:
    provider: str
    model_id: str
    base_url: str | None = None
    sealed_secret: str | None = field(default=None, repr=False)
    output_tokens: int | None = None
    script: list[dict[str, Any]] | None = None


@dataclass(frozen=True)
class Config:
    tenant_id: int
    slug: str
    version: int
    agents: dict[int, AgentConfig]
    models: dict[str, ModelConfig]
    default_model: str | None
    tools: dict[str, Tool]
    memo: dict[Any, Any] = field(default_factory=dict, compare=False, repr=False)
    """For values that follow from this configuration alone. They go stale with it."""

    @cached_property
    def agents_by_name(self) -> dict[str, AgentConfig]:
        """Those that take work, in order of name."""
        live = (agent for agent in self.agents.values() if not agent.removed)
        return {agent.name: agent for agent in sorted(live, key=lambda agent: agent.name)}

    def model_for(self, agent: AgentConfig) -> str | None:
        return agent.definition.model or self.default_model
