"""What the form and the YAML view share: the version that an edit began from, and what to say after a save."""

from collections.abc import Mapping

from handrail_server.agents import actions
from handrail_server.agents.definition import Definition
from handrail_server.agents.lint import Linter
from handrail_server.agents.models import Agent
from handrail_server.dashboard.views.drafts import Draft, Form
from handrail_server.dashboard.views.page import Done
from handrail_server.dashboard.views.visit import Visit, number_or_zero
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.tenants.roles import Permission
from handrail_server.tenants.strict import changed_keys


def base_of(visit: Visit, form: Form, id: int) -> tuple[int, Definition]:
    visit.actor.require(Permission.ADMINISTER)
    agent = actions.get_agent(visit.tenant, id)
    version = actions.get_version(agent, number_or_zero(form["version"]) or agent.version)
    return version.number, Definition.model_validate(version.definition)


def warnings_about(agent: Agent) -> list[str]:
    return Linter(agent.tenant_id, BUILTINS).agent_warnings(agent)


def saved(visit: Visit, agent: Agent, base_version: int) -> Done:
    if agent.version == base_version:
        return Done(visit.here(), "Nothing has changed.")
    but = ", with warnings under Settings" if warnings_about(agent) else ""
    return Done(visit.here(), f"Saved {agent.name} as version {agent.version}{but}.")


def overtaken(form: str, values: Mapping[str, str], base: Definition, conflict: actions.Overtaken) -> Draft:
    """`values` are the refused edits on top of the newer version, so that saving again undoes nothing else of it."""
    changed = changed_keys(base.model_dump(mode="json"), conflict.definition.model_dump(mode="json"))
    what = f" It differs in {', '.join(f'`{key}`' for key in changed)}." if changed else ""
    advice = "Your edits are now shown on top of it. Look them over, and save again."
    values = {**values, "version": str(conflict.version)}
    return Draft(form, values, problem=f"{conflict.message}{what} {advice}", status=conflict.status)
