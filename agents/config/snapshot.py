"""`Config`: an immutable snapshot of a tenant's agents, models, tools and policies, as of one `config_version`.

The engine and the dispatcher read a snapshot instead of the database. `agents.config.cache` loads and replaces them.
"""

import hashlib
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from handrail.tool_schemas import repair_schema
from handrail.wire import Tool
from handrail_server.agents.config.model_specs import ModelConfig, ModelSpec, build_model_spec
from handrail_server.agents.config.pauses import Pauses
from handrail_server.agents.definition import Definition
from handrail_server.agents.schema_checks.checker import RoutingChecks, SchemaChecker
from handrail_server.agents.tools.web_tools import FETCH, WEB_TOOLS
from handrail_server.policies.evaluation import PolicyDecision, always_denies, evaluate, is_unconditional
from handrail_server.policies.schema import OPEN_POLICY, USER, Layer, Policy, UserBudget, describe_policy
from handrail_server.policies.stack import PolicyStack
from handrail_server.tenants.vault import fallback_graph

_Ancestors = tuple[int, ...]
"""The ids of the agents whose runs are above a run, root first."""


@dataclass(frozen=True)
class AgentConfig:
    id: int
    version: int
    definition: Definition
    layers: tuple[Layer, ...]
    """The admin's policy for the agent, then any policies that a worker sent with it."""
    removed: bool = False

    @property
    def name(self) -> str:
        return self.definition.name


@dataclass(frozen=True)
class SearchConfig:
    """The endpoint behind `web_search`."""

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
    """The tool's name on its server, which may differ from its name in the catalogue."""


@dataclass(frozen=True)
class InstallationConfig:
    """The settings of the installation's owner. All tenants' snapshots share one copy."""

    policy: Policy = OPEN_POLICY
    tools: dict[str, Tool] = field(default_factory=dict)
    """The tools of shared workers. Each replaces a tenant's tool of the same name."""
    prices: dict[str, tuple[Decimal, Decimal]] = field(default_factory=dict)
    """For models that workers serve, by name: US dollars per million tokens of input and of output."""


class LimitSet(NamedTuple):
    """The usage limits that one policy, or one message, sets."""

    source: str
    """Says in error messages who set the limits."""
    amounts: dict[str, int]
    """As in `UsageLimits.amounts`."""
    asks: bool
    """Whether a run that reaches a limit asks an admin, instead of failing."""


@dataclass
class _Caches:
    """The results of `Config`'s methods, each keyed by that method's arguments."""

    model_specs: dict[str, ModelSpec] = field(default_factory=dict)
    fallback_chains: dict[str, tuple[str, ...]] = field(default_factory=dict)
    stamps: dict[str, str] = field(default_factory=dict)
    policy_stacks: dict[tuple[int, _Ancestors], PolicyStack] = field(default_factory=dict)
    fixed_decisions: dict[tuple[int, _Ancestors, str], PolicyDecision | None] = field(default_factory=dict)
    always_denied: dict[tuple[int, _Ancestors, str], bool] = field(default_factory=dict)
    usage_limits: dict[tuple[int, bool], list[LimitSet]] = field(default_factory=dict)
    offered_schemas: dict[str, dict[str, Any]] = field(default_factory=dict)
    schema_checkers: dict[str, SchemaChecker] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Config:
    """Snapshots compare by identity. A copy from `dataclasses.replace` starts with empty caches."""

    tenant_id: int
    slug: str
    version: int
    agents: dict[int, AgentConfig]
    """By id, including removed agents."""
    models: dict[str, ModelConfig]
    """The models in the vault, by name."""
    default_model: str | None
    tools: dict[str, Tool]
    """The catalogue: the tools of workers and of MCP servers, by name."""
    policy: Policy = OPEN_POLICY
    mcp_tools: dict[str, McpToolConfig] = field(default_factory=dict)
    """The entries of `tools` that MCP servers provide."""
    skills: dict[str, str] = field(default_factory=dict)
    """Each skill's description, by name."""
    groups: dict[str, frozenset[str]] = field(default_factory=dict)
    """The e-mail addresses of each group's members, whatever their roles are, by the group's name."""
    search: SearchConfig | None = None
    monthly_budget: int | None = None
    """In nanodollars: the tenant's own budget, or the owner's ceiling if that is lower."""
    is_at_ceiling: bool = False
    """Whether `monthly_budget` is the ceiling, which only the owner can raise."""
    installation: InstallationConfig = InstallationConfig()
    tenant_version: int = 0
    """The tenant's own `config_version`. `version` also includes the installation's."""
    suspended: bool = False
    suspensions: tuple[tuple[int, int | None], ...] = ()
    """When the tenant's latest suspensions began and ended, in milliseconds since 1970."""
    pauses: Pauses = field(default_factory=Pauses)
    digest_key: str = field(default="", repr=False)
    restored_through: int = 0
    """Runs up to this id were restored from a backup, and may have made more calls after the backup was taken."""
    _caches: _Caches = field(default_factory=_Caches, init=False, repr=False)

    def suspended_ms(self, since: int, now: int) -> int:
        """How long the tenant was suspended between the two times."""
        return sum(max(min(ended or now, now) - max(began, since), 0) for began, ended in self.suspensions)

    # Agents and models

    @cached_property
    def agents_by_name(self) -> dict[str, AgentConfig]:
        """The agents that have not been removed, in order of name."""
        live = (agent for agent in self.agents.values() if not agent.removed)
        return {agent.name: agent for agent in sorted(live, key=lambda agent: agent.name)}

    def model_for(self, agent: AgentConfig) -> str | None:
        return agent.definition.model or self.default_model

    def model_spec(self, model: str) -> ModelSpec:
        """The model's limits and price. A name that is not in the vault means a model that a worker serves."""
        specs = self._caches.model_specs
        if model not in specs:
            of_worker = ModelConfig("worker", model, usd_per_mtok=self.installation.prices.get(model))
            specs[model] = build_model_spec(self.models.get(model, of_worker))
        return specs[model]

    @cached_property
    def fallbacks(self) -> fallback_graph.FallbackGraph:
        return {name: entry.fallbacks for name, entry in self.models.items()}

    def fallback_chain(self, model: str) -> tuple[str, ...]:
        """The model, and then the models that it falls back to, in the order in which they are tried."""
        chains = self._caches.fallback_chains
        if model not in chains:
            chains[model] = fallback_graph.chain(self.fallbacks, model)
        return chains[model]

    def stamp(self, model: str) -> str:
        """A digest that changes with the model's spec, and with any usage limit. Queued model tasks store it."""
        stamps = self._caches.stamps
        if model not in stamps:
            limits = [(layer.name, layer.policy.limits) for layer in self._layers_with_limits]
            facts = repr((self.model_spec(model).digest, limits, *self._user_budgets))
            stamps[model] = hashlib.blake2b(facts.encode(), digest_size=4).hexdigest()
        return stamps[model]

    # Tools

    @cached_property
    def web_tools(self) -> dict[str, Tool]:
        """The web tools that are set up, except any that a catalogue tool of the same name replaces."""
        usable = WEB_TOOLS.values() if self.search else [FETCH]
        return {tool.name: tool for tool in usable if tool.name not in self.tools}

    def tool(self, name: str) -> Tool | None:
        """Finds a tool that a worker runs. Built-in tools run inside the engine, and are not found here."""
        return self.tools.get(name) or self.web_tools.get(name)

    def offered_schema(self, tool: Tool) -> dict[str, Any]:
        """The tool's input schema, repaired so that model providers accept it."""
        schemas = self._caches.offered_schemas
        if tool.name not in schemas:
            schemas[tool.name] = repair_schema(tool.input_schema)
        return schemas[tool.name]

    @cached_property
    def routing_checks(self) -> RoutingChecks:
        return RoutingChecks()

    def argument_errors(self, name: str, arguments: dict[str, Any]) -> str | None:
        """Checks a waiting call again, against the schema that the catalogue has now."""
        if name not in self.tools:
            return None
        checkers = self._caches.schema_checkers
        if name not in checkers:
            checkers[name] = SchemaChecker(self.tools[name].input_schema)
        return self.routing_checks.faults(checkers[name], arguments)

    # Policies

    @cached_property
    def common_layers(self) -> tuple[Layer, ...]:
        """The policies that apply to every agent. The installation's policy can only tighten the others."""
        tenant, installation = Layer("tenant", self.policy), self.installation.policy
        if installation == OPEN_POLICY:
            return (tenant,)
        return Layer("installation", installation, by_admin=False), tenant

    def policy_stack(self, agent_id: int, ancestors: _Ancestors) -> PolicyStack:
        """All policies that apply to a run of the agent, when runs of `ancestors` are above it."""
        stacks, key = self._caches.policy_stacks, (agent_id, ancestors)
        if key not in stacks:
            own, *inherited = ((*self.common_layers, *self.agents[id].layers) for id in (agent_id, *ancestors))
            stacks[key] = PolicyStack(own, sum(inherited, ()), len(ancestors), self.installation.tools)
        return stacks[key]

    def fixed_decision(self, agent_id: int, ancestors: _Ancestors, name: str) -> PolicyDecision | None:
        """The decision that all calls of the tool get. None if it depends on the call, or if `tool` finds nothing."""
        decisions, key = self._caches.fixed_decisions, (agent_id, ancestors, name)
        if key not in decisions:
            if (tool := self.tool(name)) is None:
                return None  # Not cached, because a model can invent any number of names.
            stack = self.policy_stack(agent_id, ancestors)
            decisions[key] = evaluate(stack, tool, {}) if is_unconditional(stack, tool) else None
        return decisions[key]

    def always_denies(self, agent_id: int, ancestors: _Ancestors, tool: Tool) -> bool:
        """Whether policy denies every call of the tool. Some runs ask this for thousands of tools at every step."""
        denied, key = self._caches.always_denied, (agent_id, ancestors, tool.name)
        if key not in denied:
            denied[key] = always_denies(self.policy_stack(agent_id, ancestors), tool)
        return denied[key]

    def usage_limits(self, agent_id: int, *, is_root: bool) -> list[LimitSet]:
        """The limits on a run of the agent. Only a root gets the tenant's and the installation's, for its tree."""
        limits, key = self._caches.usage_limits, (agent_id, is_root)
        if key not in limits:
            layers = (*self.agents[agent_id].layers, *(self.common_layers if is_root else ()))
            limits[key] = [
                LimitSet(describe_policy(layer.name), amounts, layer.policy.limits.on_limit == "ask")
                for layer in layers
                if (amounts := layer.policy.limits.amounts())
            ]
        return limits[key]

    @cached_property
    def has_totals(self) -> bool:
        return any(rule.total for layer in self._layers for rule in layer.policy.rules)

    @cached_property
    def has_usage_limits(self) -> bool:
        return bool(self._layers_with_limits)

    @cached_property
    def has_user_budgets(self) -> bool:
        return bool(self._user_budgets)

    @cached_property
    def has_quorum_rules(self) -> bool:
        rules = (rule for each in self._layers for rule in each.policy.rules)
        return self.has_user_approvers or any(rule.approvals > 1 or rule.exclude_requester for rule in rules)

    @cached_property
    def has_user_approvers(self) -> bool:
        return any(USER in rule.approvers for each in self._layers for rule in each.policy.rules)

    @cached_property
    def policies_digest(self) -> str:
        """Changes with anything that could change the verdict on a call. Queued tool tasks store it."""
        with_rules = (layer for layer in self._layers if layer.policy.rules or layer.policy.otherwise != "allow")
        rules = [(layer.name, layer.by_admin, layer.policy.model_dump_json()) for layer in with_rules]
        tool_flags = [
            (tool.name, tool.side_effect, tool.requires_approval)
            for tool in self.tools.values()
            if rules or tool.requires_approval
        ]
        groups = [(name, sorted(members)) for name, members in sorted(self.groups.items())]
        return hashlib.blake2b(repr((rules, tool_flags, *groups)).encode(), digest_size=6).hexdigest()

    @cached_property
    def _layers(self) -> list[Layer]:
        return [*self.common_layers, *(layer for id in sorted(self.agents) for layer in self.agents[id].layers)]

    @cached_property
    def _user_budgets(self) -> list[tuple[str, UserBudget]]:
        budgets = ((layer.name, layer.policy.user_budget) for layer in self._layers)
        return [(name, budget) for name, budget in budgets if budget.max_usd is not None]

    @cached_property
    def _layers_with_limits(self) -> list[Layer]:
        return [layer for layer in self._layers if layer.policy.limits != OPEN_POLICY.limits]
