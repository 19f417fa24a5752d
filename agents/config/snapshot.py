"""All of a tenant's set-up that the engine and the dispatcher consult, as of one `config_version`."""

import hashlib
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

from handrail.wire import Tool
from handrail_server.agents.config.model_specs import ModelConfig, ModelSpec, build_model_spec
from handrail_server.agents.definition import Definition
from handrail_server.agents.schema_checks.checker import RoutingChecks, SchemaChecker
from handrail_server.agents.tools.web_tools import FETCH, WEB_TOOLS
from handrail_server.policies.schema import OPEN_POLICY, Layer, Policy
from handrail_server.policies.stack import PolicyStack


@dataclass(frozen=True)
class AgentConfig:
    id: int
    version: int
    definition: Definition
    layers: tuple[Layer, ...]
    removed: bool = False

    @property
    def name(self) -> str:
        return self.definition.name


@dataclass(frozen=True)
class SearchConfig:
    provider: str
    url: str
    sealed_secret: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class McpServerConfig:
    name: str
    url: str
    timeout_seconds: float
    sealed_secret: str | None = field(default=None, repr=False)
    auth_header: str | None = None


@dataclass(frozen=True)
class McpToolConfig:
    server: McpServerConfig
    mcp_name: str


@dataclass(frozen=True)
class InstallationConfig:
    """One copy serves all tenants."""

    policy: Policy = OPEN_POLICY
    tools: dict[str, Tool] = field(default_factory=dict)
    """Those of shared workers. Each takes the place of a tenant's tool of that name."""
    prices: dict[str, tuple[Decimal, Decimal]] = field(default_factory=dict)
    """For a million tokens of input and of output, of the models that workers serve under these names."""


@dataclass(frozen=True, eq=False)
class Config:
    tenant_id: int
    slug: str
    version: int
    agents: dict[int, AgentConfig]
    models: dict[str, ModelConfig]
    default_model: str | None
    tools: dict[str, Tool]
    policy: Policy = OPEN_POLICY
    mcp_tools: dict[str, McpToolConfig] = field(default_factory=dict)
    """Those of `tools` that MCP servers provide."""
    skills: dict[str, str] = field(default_factory=dict)
    """The description of each."""
    search: SearchConfig | None = None
    monthly_budget: int | None = None
    """In nanodollars: the tenant's own, or the owner's ceiling if that is lower."""
    is_at_ceiling: bool = False
    """Whether `monthly_budget` is the ceiling, which only the owner can raise."""
    installation: InstallationConfig = InstallationConfig()
    suspended: bool = False
    pauses: tuple[tuple[int, int | None], ...] = ()
    """When its latest suspensions began and ended, in milliseconds."""
    restored_through: int = 0
    """As on the tenant."""
    memo: dict[Any, Any] = field(default_factory=dict, compare=False, repr=False)
    """For values that follow from this configuration alone. They go stale with it."""

    @cached_property
    def agents_by_name(self) -> dict[str, AgentConfig]:
        """Those that take work, in order of name."""
        live = (agent for agent in self.agents.values() if not agent.removed)
        return {agent.name: agent for agent in sorted(live, key=lambda agent: agent.name)}

    @cached_property
    def web_tools(self) -> dict[str, Tool]:
        """Those that can work, and that no tool of the catalogue stands in for."""
        usable = WEB_TOOLS.values() if self.search else [FETCH]
        return {tool.name: tool for tool in usable if tool.name not in self.tools}

    def tool(self, name: str) -> Tool | None:
        """One whose calls are tasks."""
        return self.tools.get(name) or self.web_tools.get(name)

    def terms(self, model: str) -> ModelSpec:
        terms: ModelSpec | None = self.memo.get((ModelSpec, model))
        if terms is None:
            served = ModelConfig("worker", model, usd_per_mtok=self.installation.prices.get(model))
            terms = self.memo[ModelSpec, model] = build_model_spec(self.models.get(model, served))
        return terms

    def stamp(self, model: str) -> str:
        """Changes with the model's terms, and with any usage limit."""
        if ("stamp", model) not in self.memo:
            limits = [
                (layer.name, layer.policy.limits) for layer in self._layers if layer.policy.limits != OPEN_POLICY.limits
            ]
            facts = repr((self.terms(model).digest, limits))
            self.memo["stamp", model] = hashlib.blake2b(facts.encode(), digest_size=4).hexdigest()
        stamp: str = self.memo["stamp", model]
        return stamp

    def paused_ms(self, since: int, now: int) -> int:
        return sum(max(min(ended or now, now) - max(began, since), 0) for began, ended in self.pauses)

    def model_for(self, agent: AgentConfig) -> str | None:
        return agent.definition.model or self.default_model

    @cached_property
    def common_layers(self) -> tuple[Layer, ...]:
        """Those that bind every agent. The installation's can only tighten."""
        tenant, above = Layer("tenant", self.policy), self.installation.policy
        return (tenant,) if above == OPEN_POLICY else (Layer("installation", above, by_admin=False), tenant)

    def policy_stack(self, agent_id: int, ancestors: tuple[int, ...]) -> PolicyStack:
        policy_stack: PolicyStack | None = self.memo.get(key := (PolicyStack, agent_id, ancestors))
        if policy_stack is None:
            own, *above = ((*self.common_layers, *self.agents[id].layers) for id in (agent_id, *ancestors))
            policy_stack = self.memo[key] = PolicyStack(own, sum(above, ()), len(ancestors), self.installation.tools)
        return policy_stack

    @cached_property
    def _layers(self) -> list[Layer]:
        return [*self.common_layers, *(layer for id in sorted(self.agents) for layer in self.agents[id].layers)]

    @cached_property
    def has_usage_limits(self) -> bool:
        return any(layer.policy.limits != OPEN_POLICY.limits for layer in self._layers)

    @cached_property
    def policies_digest(self) -> str:
        """Changes with anything that could change the verdict on a call, and with little else."""
        judging = (layer for layer in self._layers if layer.policy.rules or layer.policy.otherwise != "allow")
        rules = [(layer.name, layer.by_admin, layer.policy.model_dump_json()) for layer in judging]
        marked = [
            (tool.name, tool.side_effect, tool.requires_approval)
            for tool in self.tools.values()
            if rules or tool.requires_approval
        ]
        return hashlib.blake2b(repr((rules, marked)).encode(), digest_size=6).hexdigest()

    @cached_property
    def routing_checks(self) -> RoutingChecks:
        return RoutingChecks()

    def argument_errors(self, name: str, arguments: dict[str, Any]) -> str | None:
        """By the schema that the catalogue has now."""
        if name not in self.tools:
            return None
        if (SchemaChecker, name) not in self.memo:
            self.memo[SchemaChecker, name] = SchemaChecker(self.tools[name].input_schema)
        checker: SchemaChecker = self.memo[SchemaChecker, name]
        return self.routing_checks.faults(checker, arguments)
