"""Restoring an earlier version of an agent, after checking that what it needs still exists."""

from collections.abc import Iterator

from django.db.models import Q

from handrail.wire import covers_model
from handrail_server.agents import actions
from handrail_server.agents.definition import Definition
from handrail_server.agents.models import Agent, Skill
from handrail_server.agents.policies.references import known_tools
from handrail_server.policies.tool_patterns import matches_tool
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.models import Holder, OfflineWorker
from handrail_server.tenants.base.errors import Conflict
from handrail_server.tenants.models import VaultModel
from handrail_server.tenants.roles import Actor, Permission

_NAMED_AT_MOST = 10


def restore_version(
    actor: Actor, agent_id: int, number: int, *, seen_version: int | None = None, force: bool = False
) -> Agent:
    """Saves an earlier definition as a new version. Without `force`, its model, tools and skills must still exist."""
    actor.require(Permission.ADMINISTER)
    agent = actions.get_agent(actor.tenant, agent_id)
    if not force and (missing := find_missing(agent, number)):
        advice = "Add what is missing, or restore with `force`."
        raise Conflict(f"{describe_missing(number, missing)} {advice}", missing=missing)
    return actions.roll_back_agent(actor, agent_id, number, seen_version)


def find_missing(agent: Agent, number: int) -> list[str]:
    """What that version needs and the tenant lacks. What the current version lacks too is no reason to refuse."""
    earlier = Definition.model_validate(actions.get_version(agent, number).definition)
    return list(_each_missing(agent.tenant_id, earlier, Definition.model_validate(agent.definition)))


def describe_missing(number: int, missing: list[str]) -> str:
    more = f" and {len(missing) - _NAMED_AT_MOST} more" if missing[_NAMED_AT_MOST:] else ""
    return f"Version {number} needs what this tenant no longer has: {', '.join(missing[:_NAMED_AT_MOST])}{more}."


def _each_missing(tenant_id: int, earlier: Definition, current: Definition) -> Iterator[str]:
    if earlier.model != current.model and not _has_model(tenant_id, earlier.model):
        yield f"the model `{earlier.model}`" if earlier.model else "a default model"
    if patterns := sorted({*earlier.tools} - {*current.tools, "*"}):
        tools = known_tools(Q(tenant=tenant_id) | Q(tenant=None), BUILTINS)
        yield from (f"the tool `{each}`" for each in patterns if not any(matches_tool(each, tool) for tool in tools))
    if names := {*earlier.skills} - {*current.skills, "*"}:
        stored = Skill.objects.filter(tenant=tenant_id).values_list("name", flat=True)
        yield from (f"the skill `{name}`" for name in sorted(names - {*stored}))


def _has_model(tenant_id: int, name: str | None) -> bool:
    """A worker that is offline counts, because a run would only wait for it."""
    vault = VaultModel.objects.filter(tenant=tenant_id)
    if name is None:
        return vault.filter(is_default=True).exists()
    serving = (Q(tenant=tenant_id) | Q(tenant=None)) & Q(serves_models=True)
    workers = (Holder.objects.filter(serving, is_hosted=False), OfflineWorker.objects.filter(serving))
    lists = (names for rows in workers for names in rows.values_list("model_names", flat=True))
    return vault.filter(name=name).exists() or any(covers_model(names, name) for names in lists)
