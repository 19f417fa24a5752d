"""A node's copies of its tenants' configurations, reloaded when `config_version` has moved on."""

from decimal import Decimal
from functools import lru_cache

from agents import skills
from agents.config import AgentConfig, Config, McpServerConfig, McpToolConfig, SearchConfig
from agents.definition import Definition
from agents.model_terms import ModelConfig, Terms, terms_of
from agents.models import Agent, AgentVersion, CatalogueTool, McpServer
from agents.policing import layers_of, stored_tenant_policy
from handrail.wire import ModelLimits, Tool
from tenants.models import SearchEndpoint, Tenant, VaultModel

_configs: dict[int, Config] = {}


def config_at(tenant_id: int, version: int) -> Config:
    """The configuration as of `version` or later."""
    config = _configs.get(tenant_id)
    if config is None or config.version < version:
        config = _configs[tenant_id] = _load(tenant_id)
    return config


def current_config(tenant_id: int) -> Config:
    return config_at(tenant_id, Tenant.objects.values_list("config_version", flat=True).get(id=tenant_id))


def known_config(tenant_id: int) -> Config:
    """The node's copy, however old."""
    return config_at(tenant_id, 0)


def terms_of_stored(model: VaultModel) -> Terms:
    return terms_of(model.name, _model_config(model))


def definition_at(agent: AgentConfig, version: int) -> Definition:
    return agent.definition if agent.version == version else _earlier_definition(agent.id, version)


@lru_cache(maxsize=1024)
def _earlier_definition(agent_id: int, version: int) -> Definition:
    return Definition.model_validate(AgentVersion.objects.get(agent_id=agent_id, number=version).definition)


def _load(tenant_id: int) -> Config:
    # The version is read first. A change that commits during the reads below then makes this copy stale at once.
    tenant = Tenant.objects.get(id=tenant_id)
    models = list(VaultModel.objects.filter(tenant=tenant).select_related("credential"))
    agents = list(Agent.objects.filter(tenant=tenant))
    tools = list(CatalogueTool.objects.filter(tenant=tenant).select_related("server__credential").order_by("name"))
    agent_ids = {agent.name: agent.id for agent in agents if agent.removed_at is None}
    return Config(
        tenant_id=tenant.id,
        slug=tenant.slug,
        version=tenant.config_version,
        agents={
            agent.id: AgentConfig(
                agent.id,
                agent.version,
                Definition.model_validate(agent.definition),
                layers_of(agent, agent_ids),
                removed=agent.removed_at is not None,
            )
            for agent in agents
        },
        models={model.name: _model_config(model) for model in models},
        skills=skills.index_of(tenant.id),
        search=_search_config(tenant),
        monthly_budget=tenant.monthly_budget,
        policy=stored_tenant_policy(tenant.id),
        default_model=next((model.name for model in models if model.is_default), None),
        tools={
            tool.name: Tool(
                tool.name,
                tool.description,
                tool.input_schema,
                tool.side_effect,
                tool.idempotent,
                tool.requires_approval,
            )
            for tool in tools
        },
        mcp_tools={
            tool.name: McpToolConfig(_server_config(tool.server), tool.mcp_name)
            for tool in tools
            if tool.server and tool.mcp_name
        },
    )


def _model_config(model: VaultModel) -> ModelConfig:
    per_input, per_output = model.input_usd_per_mtok, model.output_usd_per_mtok
    return ModelConfig(
        model.provider,
        model.model_id,
        model.base_url,
        model.credential.sealed_secret if model.credential else None,
        model.output_tokens,
        model.script,
        model.context_tokens,
        (Decimal(per_input), Decimal(per_output)) if per_input and per_output else None,
        model.max_concurrency,
        ModelLimits(**model.endpoint_limits),
        None if model.context_tokens and model.output_tokens else model.ask_limits_at,
    )


def _search_config(tenant: Tenant) -> SearchConfig | None:
    if (row := SearchEndpoint.objects.filter(tenant=tenant).select_related("credential").first()) is None:
        return None
    return SearchConfig(row.provider, row.url, row.credential.sealed_secret if row.credential else None)


def _server_config(server: McpServer) -> McpServerConfig:
    sealed_secret = server.credential.sealed_secret if server.credential else None
    return McpServerConfig(server.name, server.url, server.timeout_seconds, sealed_secret, server.auth_header)
