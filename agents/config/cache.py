"""Loads each tenant's `Config` snapshot from the database, and keeps it on the node until its version has risen."""

import itertools
from collections.abc import Callable, Collection
from dataclasses import fields
from decimal import Decimal
from functools import lru_cache, wraps
from typing import NamedTuple, TypeVar, TypeVarTuple
from weakref import WeakKeyDictionary

from django.db import connection

from handrail.wire import ModelLimits, Tool
from handrail_server.agents.config.model_specs import ModelConfig, ModelSpec, build_model_spec
from handrail_server.agents.config.pauses import PauseConfig, Pauses
from handrail_server.agents.config.snapshot import (
    AgentConfig,
    Config,
    InstallationConfig,
    McpServerConfig,
    McpToolConfig,
    SearchConfig,
)
from handrail_server.agents.definition import Definition
from handrail_server.agents.models import (
    Agent,
    AgentVersion,
    CatalogueTool,
    Installation,
    McpServer,
    Pause,
    Skill,
    TenantPolicy,
)
from handrail_server.agents.policies.tenant_policy import agent_policy_layers, stored_tenant_policy
from handrail_server.agents.skills import actions as skill_actions
from handrail_server.policies.schema import OPEN_POLICY, Policy
from handrail_server.tenants.accounts.groups import members_by_group
from handrail_server.tenants.models import Group, SearchEndpoint, Tenant, VaultModel

T = TypeVar("T")
Args = TypeVarTuple("Args")

_INSTALLATION_VERSION = "coalesce((SELECT version FROM agents_installation), 0)"
VERSION_SQL = f"SELECT config_version + {_INSTALLATION_VERSION} FROM tenants_tenant WHERE id = {{}}"
"""Reads a snapshot's version: the sum of the tenant's and the installation's.

Both only rise, so the sum changes with either. A change to the installation therefore needn't update each tenant.
"""

VERSIONS_SQL = f"SELECT id, config_version + {_INSTALLATION_VERSION} FROM tenants_tenant WHERE id IN (...)"
"""The same for many tenants."""

_TOOL_COLUMNS = ("name", "description", "input_schema", "side_effect", "idempotent", "requires_approval", "describe")
"""In the order of the fields of `Tool`."""
_OFTEN_EMPTY = (VaultModel, CatalogueTool, Skill, SearchEndpoint, TenantPolicy, Pause, Group)
_HAS_ROWS = ", ".join(f"EXISTS (SELECT 1 FROM {table._meta.db_table} WHERE tenant_id = t.id)" for table in _OFTEN_EMPTY)
_SURVEY_SQL = f"SELECT config_version, {_INSTALLATION_VERSION}, {_HAS_ROWS} FROM tenants_tenant t WHERE id = %s"
"""Also finds out which tables have no rows for the tenant, so that loading can skip them.

Each query through the ORM costs the writer 2 ms, and after a restart the writer loads all busy tenants at once.
"""
_AGENT_FINGERPRINTS_SQL = (
    "SELECT id, name, removed_at, version, updated_at, CAST(policy AS text), CAST(worker_policy AS text) "
    "FROM agents_agent WHERE tenant_id = %s"
)


class _ParsedAgents(NamedTuple):
    """A tenant's agents as they were last loaded."""

    ids_by_name: dict[str, int]
    by_id: dict[int, tuple[object, AgentConfig]]
    """Each agent with its fingerprint: the values of the columns that show whether it has changed."""


_configs: dict[int, Config] = {}
_parsed_agents: dict[int, _ParsedAgents] = {}


def config_at(tenant_id: int, version: int) -> Config:
    """A snapshot that is at least as new as `version`."""
    config = _configs.get(tenant_id)
    if config is None or config.version < version:
        config = _configs[tenant_id] = _load(tenant_id)
    return config


def current_config(tenant_id: int) -> Config:
    """The newest snapshot. A deleted tenant reads as empty and suspended, so that its remaining work just ends."""
    if (row := _first_row(VERSION_SQL.format("%s"), tenant_id)) is None:
        _configs.pop(tenant_id, None)
        _parsed_agents.pop(tenant_id, None)
        return _deleted(tenant_id)
    return config_at(tenant_id, row[0])


def is_current(config: Config) -> bool:
    """Loads nothing, so it is safe in a transaction that has changed the configuration and may still roll back."""
    row = _first_row(VERSION_SQL.format("%s"), config.tenant_id)
    return row is not None and row[0] <= config.version


def cached_config(tenant_id: int) -> Config:
    """The node's snapshot, however old it is. It is loaded only if the node has none."""
    return config_at(tenant_id, 0)


def cached_per_config(function: Callable[[Config, *Args], T]) -> Callable[[Config, *Args], T]:
    """Like `functools.cache`, for a function that takes a snapshot first. Its results are freed with that snapshot.

    A copy from `dataclasses.replace` is another snapshot, and shares no result. Pass all arguments by position. A
    result must not refer to the snapshot, because that would keep both alive for ever.
    """
    by_config: WeakKeyDictionary[Config, dict[tuple[*Args], T]] = WeakKeyDictionary()

    @wraps(function)
    def cached(config: Config, /, *args: *Args) -> T:
        if (results := by_config.get(config)) is None:
            results = by_config.setdefault(config, {})
        if args not in results:
            results[args] = function(config, *args)
        return results[args]

    return cached


def stored_model_spec(model: VaultModel) -> ModelSpec:
    return build_model_spec(_model_config(model))


def stored_pauses(tenant_id: int) -> Pauses:
    rows = Pause.objects.filter(tenant=tenant_id).order_by("id").values_list(*(f.name for f in fields(PauseConfig)))
    pauses = [PauseConfig(*row) for row in rows]
    agents = Agent.objects.filter(tenant=tenant_id, name__in={each.name for each in pauses if each.scope == "agent"})
    return Pauses(pauses, dict(agents.values_list("id", "name")))


@lru_cache(maxsize=1024)
def pauses_at(tenant_id: int, tenant_version: int) -> Pauses:
    """The pauses as of that `config_version` or later. Every page shows them, and most pages need no snapshot."""
    return stored_pauses(tenant_id)


def definition_at(agent: AgentConfig, version: int) -> Definition:
    """The agent's definition in that version. A run keeps the version that it started with."""
    return agent.definition if agent.version == version else _earlier_definition(agent.id, version)


@lru_cache(maxsize=1024)
def _earlier_definition(agent_id: int, version: int) -> Definition:
    return Definition.model_validate(AgentVersion.objects.get(agent_id=agent_id, number=version).definition)


def _first_row(sql: str, tenant_id: int) -> tuple[int, ...] | None:
    with connection.cursor() as cursor:
        cursor.execute(sql, [tenant_id])
        row: tuple[int, ...] | None = cursor.fetchone()
    return row


def _deleted(tenant_id: int) -> Config:
    return Config(tenant_id, "", 0, {}, {}, None, {}, suspended=True)


@lru_cache(maxsize=1)
def _installation_at(version: int) -> InstallationConfig:
    stored = Installation.objects.first() or Installation()
    return InstallationConfig(
        Policy.model_validate(stored.policy) if stored.policy else OPEN_POLICY,
        {row.name: _tool_from_row(row) for row in CatalogueTool.objects.filter(tenant=None).order_by("name")},
        {
            each["model"]: (Decimal(each["input_usd_per_mtok"]), Decimal(each["output_usd_per_mtok"]))
            for each in stored.prices
        },
    )


def current_installation() -> InstallationConfig:
    return _installation_at(Installation.objects.values_list("version", flat=True).first() or 0)


def _tool_from_row(row: CatalogueTool) -> Tool:
    return Tool(*(getattr(row, column) for column in _TOOL_COLUMNS))


def _load(tenant_id: int) -> Config:
    # The versions are read first. If a change commits during the reads below, this snapshot is then already stale.
    survey = _first_row(_SURVEY_SQL, tenant_id)
    if survey is None or (tenant := Tenant.objects.filter(id=tenant_id).first()) is None:
        return _deleted(tenant_id)
    version, installation_version, *has_rows = survey
    installation = _installation_at(installation_version)
    used = set(itertools.compress(_OFTEN_EMPTY, has_rows))
    models = list(VaultModel.objects.filter(tenant=tenant).select_related("credential")) if VaultModel in used else []
    tools, mcp_tools = _tools(tenant, hidden=installation.tools) if CatalogueTool in used else ({}, {})
    budget = tenant.spending_cap
    return Config(
        tenant_id=tenant.id,
        slug=tenant.slug,
        version=version + installation_version,
        tenant_version=version,
        agents=_agents(tenant),
        models={model.name: _model_config(model) for model in models},
        skills=skill_actions.descriptions_by_name(tenant.id) if Skill in used else {},
        groups=members_by_group(tenant.id) if Group in used else {},
        search=_search_config(tenant) if SearchEndpoint in used else None,
        monthly_budget=budget,
        is_at_ceiling=budget is not None and budget == tenant.budget_ceiling,
        installation=installation,
        suspended=tenant.suspended_at is not None,
        suspensions=_suspensions(tenant),
        pauses=stored_pauses(tenant.id) if Pause in used else Pauses(),
        digest_key=tenant.digest_key,
        restored_through=tenant.restored_through,
        policy=stored_tenant_policy(tenant.id) if TenantPolicy in used else OPEN_POLICY,
        default_model=next((model.name for model in models if model.is_default), None),
        tools=dict(sorted((tools | installation.tools).items())),
        mcp_tools=mcp_tools,
    )


def _agents(tenant: Tenant) -> dict[int, AgentConfig]:
    """Reads and parses only the agents that have changed since the last load."""
    with connection.cursor() as cursor:
        cursor.execute(_AGENT_FINGERPRINTS_SQL, [tenant.id])
        fingerprints = {row[0]: row for row in cursor.fetchall()}
    agent_ids = {name: id for id, name, removed_at, *_ in fingerprints.values() if removed_at is None}
    earlier_ids, earlier = _parsed_agents.get(tenant.id, _ParsedAgents({}, {}))
    same_names = earlier_ids == agent_ids
    # Any layer after the first is a worker's policy. Its allowlist has names, so it changes when agents' names do.
    parsed = {
        id: (fingerprint, config)
        for id, (fingerprint, config) in earlier.items()
        if id in fingerprints and fingerprint == fingerprints[id] and (same_names or len(config.layers) == 1)
    }
    changed: dict[int, Agent] = {}
    if changed_ids := fingerprints.keys() - parsed.keys():
        changed = Agent.objects.filter(tenant=tenant).in_bulk(changed_ids if parsed else None)
    for id, agent in changed.items():
        definition, layers = Definition.model_validate(agent.definition), agent_policy_layers(agent, agent_ids)
        config = AgentConfig(id, agent.version, definition, layers, removed=agent.removed_at is not None)
        parsed[id] = (fingerprints.get(id), config)
    _parsed_agents[tenant.id] = _ParsedAgents(agent_ids, parsed)
    return {id: parsed[id][1] for id in sorted(parsed)}


def _tools(tenant: Tenant, hidden: Collection[str]) -> tuple[dict[str, Tool], dict[str, McpToolConfig]]:
    """Reads plain rows, because creating thousands of model instances takes five times as long."""
    stored = CatalogueTool.objects.filter(tenant=tenant).values_list("server", "mcp_name", *_TOOL_COLUMNS)
    rows = [(server_id, mcp_name, Tool(*fields)) for server_id, mcp_name, *fields in stored if fields[0] not in hidden]
    found = McpServer.objects.select_related("credential").in_bulk({row[0] for row in rows} - {None})
    servers = {id: _server_config(server) for id, server in found.items()}
    return (
        {tool.name: tool for server_id, _, tool in rows if server_id is None or server_id in servers},
        {tool.name: McpToolConfig(servers[id], mcp_name) for id, mcp_name, tool in rows if id in servers},
    )


def _suspensions(tenant: Tenant) -> tuple[tuple[int, int | None], ...]:
    present = [(round(tenant.suspended_at.timestamp() * 1000), None)] if tenant.suspended_at else []
    return (*map(tuple, tenant.suspensions), *present)


def _model_config(model: VaultModel) -> ModelConfig:
    per_input, per_output = model.input_usd_per_mtok, model.output_usd_per_mtok
    per_read, per_write = model.cache_read_usd_per_mtok, model.cache_write_usd_per_mtok
    return ModelConfig(
        provider=model.provider,
        model_id=model.model_id,
        base_url=model.base_url,
        sealed_secret=model.credential.sealed_secret if model.credential else None,
        output_tokens=model.output_tokens,
        script=model.script,
        context_tokens=model.context_tokens,
        usd_per_mtok=(Decimal(per_input), Decimal(per_output)) if per_input and per_output else None,
        cache_read_usd_per_mtok=Decimal(per_read) if per_read else None,
        cache_write_usd_per_mtok=Decimal(per_write) if per_write else None,
        max_concurrency=model.max_concurrency,
        endpoint_limits=ModelLimits(**model.endpoint_limits),
        ask_limits_at=None if model.context_tokens and model.output_tokens else model.ask_limits_at,
        api=model.api,
        fallbacks=tuple(model.fallbacks),
        reads=None if model.reads is None else tuple(model.reads),
        region=model.region,
        project=model.project,
        deployment=model.deployment,
        api_version=model.api_version,
    )


def _search_config(tenant: Tenant) -> SearchConfig | None:
    if (row := SearchEndpoint.objects.filter(tenant=tenant).select_related("credential").first()) is None:
        return None
    return SearchConfig(row.provider, row.url, row.credential.sealed_secret if row.credential else None)


def _server_config(server: McpServer) -> McpServerConfig:
    sealed_secret = server.credential.sealed_secret if server.credential else None
    return McpServerConfig(server.name, server.url, server.timeout_seconds, sealed_secret, server.auth_header)
