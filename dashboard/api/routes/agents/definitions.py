"""Routes for agents and their versions."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any

from ninja import Body, Query, Router
from pydantic import ConfigDict, Field

from handrail_server.agents import actions, models
from handrail_server.agents.definition import Definition
from handrail_server.agents.lint import Linter
from handrail_server.agents.serializers import WrittenAgent
from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.idempotency import idempotent
from handrail_server.dashboard.api.conventions.paging import OptionalPaging, Page, Paging, paginate
from handrail_server.dashboard.api.conventions.parsing import documented_as, partial_schema
from handrail_server.dashboard.api.conventions.responses import READ_ONLY, Data, Deleted, Saved
from handrail_server.integrations.norns import rest as norns_rest
from handrail_server.runs.actions import restoring
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.queries import version_stats
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import ResponseSchema, StrictSchema, TimestampedSchema
from handrail_server.tenants.roles import Permission

router = Router(tags=["agents"], by_alias=True)


class Agent(WrittenAgent, TimestampedSchema):
    model_config = ConfigDict(strict=False)

    version: Annotated[int, READ_ONLY]
    purpose: Annotated[str, Field(description="The same as `description`.")]
    worker_policy: Annotated[
        dict[str, Any] | None,
        Field(description="The policy that a worker sent. It applies as well as `policy`."),
        READ_ONLY,
    ]
    status: Annotated[str, Field(description="Always `idle`. `/agents/ID/status` has the real status.")] = "idle"
    context_strategy: str
    context_window: int | None


class AgentVersion(ResponseSchema):
    version: int
    definition: Definition
    changed: Annotated[list[str], Field(description="The keys that differ from the version before.")]
    stats: version_stats.VersionStats
    saved_by: str
    inserted_at: datetime


class RestoreOptions(StrictSchema):
    if_version: Annotated[int | None, Field(description="Gives 409 unless this is still the latest version.")] = None
    force: Annotated[bool, Field(description="Restore it even if its model, a tool or a skill is gone.")] = False


@router.get("/agents", response=Page[Agent])
def list_agents(request: Request, paging: Query[OptionalPaging]) -> Page[Agent]:
    request.auth.require(Permission.READ_AGENTS)
    rows, meta = paginate(actions.list_agents(request.auth.tenant), paging)
    names = actions.agent_names(request.auth.tenant)
    return Page(data=[_serialize(agent, names) for agent in rows], meta=meta)


@router.post("/agents", response={201: Saved[Agent]})
@idempotent
def create_agent(request: Request, body: Body[Annotated[dict[str, Any], documented_as(WrittenAgent)]]) -> Saved[Agent]:
    """`purpose` is accepted as another name for `description`, and `instructions` for `system_prompt`."""
    return _saved_response(request, actions.create_agent(request.auth, norns_rest.read_agent_body(body, None)))


@router.get("/agents/{int:id}", response=Data[Agent])
def get_agent(request: Request, id: int) -> Data[Agent]:
    request.auth.require(Permission.READ_AGENTS)
    return Data(data=_serialize(actions.get_agent(request.auth.tenant, id), actions.agent_names(request.auth.tenant)))


_Change = Annotated[dict[str, Any], documented_as(partial_schema(WrittenAgent))]


@router.put("/agents/{int:id}", response=Saved[Agent])
def update_agent(request: Request, id: int, body: Body[_Change]) -> Saved[Agent]:
    """Changes only the keys that the body has, also inside `model_settings`, `retry` and `policy`.

    A changed definition makes a new version. You can send back what GET returned, which gets 409 if the agent has
    changed since. An empty string leaves a key unchanged, and null clears it.
    """
    if "policy" in body and body["policy"] is None:
        raise Invalid.field("policy", 'can\'t be null. Leave it out, or clear its keys, as in {"rules": []}.')
    current = actions.get_agent(request.auth.tenant, id).definition.get("model_config")
    changes = norns_rest.read_agent_changes(body, current)
    return _saved_response(request, actions.update_agent(request.auth, id, changes))


@router.delete("/agents/{int:id}", response=Deleted)
def remove_agent(request: Request, id: int) -> Deleted:
    """The agent's runs and versions stay readable, and its name can be used again."""
    actions.remove_agent(request.auth, id)
    return Deleted()


@router.get("/agents/{int:id}/versions", response=Page[AgentVersion])
def list_agent_versions(request: Request, id: int, paging: Query[Paging]) -> Page[AgentVersion]:
    """Newest first, each with what it changed and how its latest runs went."""
    request.auth.require(Permission.READ)
    agent = actions.get_agent(request.auth.tenant, id, include_removed=True)
    rows, meta = paginate(agent.versions.all(), paging, by="-number")
    changes = actions.changes_by_version(agent, rows)
    stats = version_stats.of_versions(request.auth, agent, [row.number for row in rows])
    versions = [
        AgentVersion(
            version=row.number,
            definition=row.definition,
            changed=changes[row.number],
            stats=stats[row.number],
            saved_by=row.saved_by,
            inserted_at=row.inserted_at,
        )
        for row in rows
    ]
    return Page(data=versions, meta=meta)


@router.post("/agents/{int:id}/versions/{int:number}/restore", response=Saved[Agent])
@idempotent
def restore_agent_version(
    request: Request, id: int, number: int, body: Body[RestoreOptions] = RestoreOptions()
) -> Saved[Agent]:
    """Saves that version's definition as a new version. The policy is not changed."""
    agent = restoring.restore_version(request.auth, id, number, seen_version=body.if_version, force=body.force)
    return _saved_response(request, agent)


def _saved_response(request: Request, agent: models.Agent) -> Saved[Agent]:
    warnings = Linter(agent.tenant_id, BUILTINS).agent_warnings(agent)
    return Saved(data=_serialize(agent, actions.agent_names(request.auth.tenant)), warnings=warnings)


def _serialize(agent: models.Agent, names: Mapping[int, str]) -> Agent:
    written = actions.as_written(agent, names)
    extra = {"version": agent.version, "purpose": written.description, "worker_policy": agent.worker_policy}
    timestamps = dict(TimestampedSchema.model_validate(agent))
    return Agent.model_validate(
        timestamps | written.model_dump() | extra | norns_rest.context_fields(written.norns_config)
    )
