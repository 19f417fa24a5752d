"""The button on a page with nothing to list. It offers what the tenant needs next: a model, an agent or a run."""

from typing import NamedTuple

from handrail_server.agents import actions
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.tenants.roles import Permission
from handrail_server.tenants.vault import vault_models


class NextStep(NamedTuple):
    advice: str
    label: str
    url: str
    disabled_reason: str


def next_step(visit: Visit) -> NextStep:
    def step(advice: str, label: str, route: str, needed: Permission) -> NextStep:
        return NextStep(advice, label, visit.url(route), visit.disabled_reason(needed))

    if actions.list_agents(visit.tenant).exists():
        return step("Send an agent a message, and follow its work live.", "Start a run", "run-new", Permission.SEND)
    if vault_models.list_models(visit.tenant).exists():
        advice = "An agent is a name, a prompt and a model."
        return step(advice, "Create an agent", "agent-new", Permission.ADMINISTER)
    advice = "Agents need a model first. A scripted model lets you try Handrail without an API key."
    return step(advice, "Add a model", "model-new", Permission.ADMINISTER)
