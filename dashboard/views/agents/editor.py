"""The form that makes or changes an agent."""

from dataclasses import dataclass, replace
from typing import Any

from handrail.wire import covers_model
from handrail_server.agents import actions
from handrail_server.agents.definition import Definition
from handrail_server.dashboard.views.agents.form import BLANK, OTHER_MODEL, edits_in, marked, read_edits, texts_of
from handrail_server.dashboard.views.agents.frame import framed
from handrail_server.dashboard.views.agents.saving import base_of, overtaken, saved, warnings_about
from handrail_server.dashboard.views.agents.settings import COMMON, GROUPS, Group
from handrail_server.dashboard.views.drafts import Form
from handrail_server.dashboard.views.page import Again, Done, Page
from handrail_server.dashboard.views.visit import Visit
from handrail_server.tenants import vault
from handrail_server.tenants.refusals import Invalid
from handrail_server.tenants.roles import Permission
from handrail_server.workers.presence import presence


@dataclass(frozen=True)
class Fold:
    group: Group
    customised: int
    """How many of its settings differ from their defaults."""
    is_open: bool


def new_agent(visit: Visit) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    return Page("agents/new.html", "New agent", "agents", _form(visit, BLANK, version=0))


def editor(visit: Visit, id: int) -> Page:
    """Those who can't change an agent may still read it here."""
    agent = actions.get_agent(visit.tenant, id)
    form = _form(visit, Definition.model_validate(agent.definition), agent.version)
    return framed(visit, agent, "settings", form | {"doubts": warnings_about(agent)})


def create(visit: Visit, form: Form) -> Done | Again:
    visit.actor.require(Permission.ADMINISTER)
    try:
        agent = actions.create_agent(visit.actor, {"name": ""} | read_edits(edits_in(form, BLANK), BLANK))
    except Invalid as refusal:
        return Again(visit.path, marked(form, refusal))
    if warnings_about(agent):
        return Done(visit.url("agent", agent.id), f"Created {agent.name}, with the warnings below.")
    return Done(visit.url("run-new", agent=agent.id), f"Created {agent.name}. Send it a first message.")


def save(visit: Visit, form: Form, id: int) -> Done | Again:
    version, base = base_of(visit, form, id)
    edits = edits_in(form, base)
    try:
        agent = actions.update_agent(visit.actor, id, read_edits(edits, base), seen_version=version)
    except Invalid as refusal:
        return Again(visit.here(), marked(form, refusal))
    except actions.Overtaken as conflict:
        values = texts_of(conflict.definition) | edits
        return Again(visit.here(), overtaken("agent", values, base, conflict))
    return saved(visit, agent, version)


def remove(visit: Visit, form: Form, id: int) -> Done:
    actions.remove_agent(visit.actor, id)
    return Done(visit.url("agents"), "Removed the agent. Its runs stay readable.")


def _form(visit: Visit, definition: Definition, version: int) -> dict[str, Any]:
    stored, usual, draft = texts_of(definition), texts_of(BLANK), visit.draft.of("agent")
    values = {**stored, "version": str(version), **draft.values}
    folds = []
    for group in GROUPS:
        keys = [setting.key for setting in group.settings]
        is_open = any(key in draft.errors or values[key] != stored[key] for key in keys)
        if any(key.startswith("model_settings.") for key in keys):
            is_open = is_open or bool(values.get(OTHER_MODEL))
        folds.append(Fold(group, sum(stored[key] != usual[key] for key in keys), is_open))
    models = _models(visit, definition.model, values["model"])
    if not version and not draft.values and not models["model_in_use"] and models["has_models"]:
        values["model"] = models["models"][1][0]
    return models | {
        "draft": replace(draft, values=values),
        "common": COMMON,
        "folds": folds,
    }


def _models(visit: Visit, own: str | None, chosen: str) -> dict[str, Any]:
    def label(name: str) -> str:
        return f"{name} (scripted)" if name in visit.scripted_models else name

    stored = dict(vault.list_models(visit.tenant).values_list("name", "is_default"))
    workers = [worker for worker in presence(visit.actor).workers if worker.serves_models]
    default = next((name for name in stored if stored[name]), None)
    models = {name: label(name) for name in stored}
    for name in sorted(name for worker in workers for name in worker.model_names or () if "*" not in name):
        models.setdefault(name, f"{name} (from a worker)")
    for other in filter(None, (own, chosen)):
        models.setdefault(other, f"{other} (not in the vault)")
    in_use = own or default
    is_served = in_use in stored or bool(in_use and any(covers_model(w.model_names, in_use) for w in workers))
    options = [("", f"The default: {label(default)}" if default else "The default (none is set)"), *models.items()]
    return {"models": options, "model_in_use": in_use, "model_is_served": is_served, "has_models": bool(models)}
