"""Takes one agent's draft from a document, for an eval. Nothing is saved, not even as a trial."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from handrail_server.agents import actions
from handrail_server.agents.files.apply import ParsedDocument
from handrail_server.agents.files.bulk_agents import AgentEntry
from handrail_server.agents.models import Agent
from handrail_server.agents.policies import tenant_policy
from handrail_server.agents.skills import actions as skill_actions
from handrail_server.tenants.accounts import groups
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import ResponseSchema, changed_keys
from handrail_server.tenants.models import Tenant
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.vault import vault_models

_NEVER_REPLAYED = ("max_steps", "compaction")
"""Settings that change a run, and that a replay of single steps can't show."""


class FileDraft(ResponseSchema):
    agent: str
    place: Annotated[str, Field(description="Where the agent is in the document, such as `agents.2`.")]
    changes: Annotated[dict[str, Any], Field(description="What applying the document would change in the agent.")]
    untried: Annotated[list[str], Field(description="The document's other changes, which an eval doesn't try.")]
    warnings: list[str]


def draft_from(actor: Actor, document: dict[str, Any], agent_id: int) -> FileDraft:
    """Raises Invalid if the document can't be parsed, or doesn't have the agent."""
    actor.require(Permission.RUN_SUITES)
    agent, parsed = actions.get_agent(actor.tenant, agent_id), ParsedDocument(actor, document)
    parsed.require_valid()
    if (entry := next((each for each in parsed.agents if each.name == agent.name), None)) is None:
        raise Invalid.field("agents", f"the suite is for the agent '{agent.name}', which is not in the file")
    stored = {each.name: each for each in actions.list_agents(actor.tenant)}
    names = {each.id: name for name, each in stored.items()}
    changes = _changes(entry, agent, names)
    untried = [
        f"`{key}` of '{agent.name}', because each step is replayed alone" for key in _NEVER_REPLAYED if key in changes
    ]
    if entry.worker and entry.worker.policy != agent.worker_policy:
        untried.append(f"the change to the worker's policy of '{agent.name}'")
    for other in (each for each in parsed.agents if each is not entry):
        if other.name not in stored or _changes(other, stored[other.name], names):
            untried.append(_describe("agent", other.name, other.name in stored))
    untried += _other_changes(actor.tenant, parsed)
    return FileDraft(agent=agent.name, place=entry.at, changes=changes, untried=untried, warnings=parsed.warnings)


def _changes(entry: AgentEntry, agent: Agent, names: dict[int, str]) -> dict[str, Any]:
    """As the keys of a `PUT`. A setting that the entry leaves out has its default, and a missing policy is kept."""
    new = entry.definition | ({"policy": entry.policy} if entry.policy else {})
    return {key: new[key] for key in changed_keys(actions.as_written(agent, names).model_dump(mode="json"), new)}


def _other_changes(tenant: Tenant, parsed: ParsedDocument) -> Iterator[str]:
    models = {model.name: vault_models.as_written(model) for model in vault_models.list_models(tenant)}
    for model in parsed.models.values():
        if model != models.get(model.name):
            yield _describe("model", model.name, model.name in models)
    digests = dict(skill_actions.list_skills(tenant).values_list("name", "digest"))
    for skill in parsed.skills.values():
        if skill.digest != digests.get(skill.name):
            yield _describe("skill", skill.name, skill.name in digests)
    # Members are not compared. They change no reply, and the caller may have no right to learn who they are.
    group_names = {group.name for group in groups.groups_of(tenant)}
    yield from (_describe("group", each.name, False) for each in parsed.groups.values() if each.name not in group_names)
    if parsed.policy and parsed.policy != tenant_policy.get_tenant_policy(tenant):
        yield "the change to the tenant's policy"


def _describe(kind: str, name: str, exists: bool) -> str:
    return f"the change to the {kind} '{name}'" if exists else f"the new {kind} '{name}'"
