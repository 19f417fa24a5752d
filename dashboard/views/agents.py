"""The list of agents, and the short form that makes or changes one."""

from django.core.paginator import Paginator

from agents import actions
from dashboard.views.drafts import Draft, Form, refused
from dashboard.views.page import Again, Done, Page
from dashboard.views.shown.next_step import next_step
from dashboard.views.visit import Visit
from tenants import vault
from tenants.refusals import Invalid
from tenants.roles import Permission

_PER_PAGE = 50
_FIELDS = ("name", "description", "system_prompt", "model")


def agents(visit: Visit) -> Page:
    rows = Paginator(actions.list_agents(visit.tenant), _PER_PAGE).get_page(visit.number("page") or 1)
    context = {"rows": rows, "default": _default_model(visit), "next_step": None if rows else next_step(visit)}
    return Page("agents/page.html", "Agents", "agents", context, ("agents/list.html",))


def editor(visit: Visit, id: int | None = None) -> Page:
    """Those who can't change an agent may still read it here."""
    if id is None:
        visit.actor.require(Permission.ADMINISTER)
    agent = None if id is None else actions.get_agent(visit.tenant, id)
    saved = {name: agent.definition.get(name) or "" for name in _FIELDS} if agent else {}
    draft = visit.draft if visit.draft.form else Draft(values=saved)

    def label(name: str) -> str:
        return f"{name} (scripted)" if name in visit.scripted_models else name

    default = _default_model(visit)
    models = {name: label(name) for name in vault.list_models(visit.tenant).values_list("name", flat=True)}
    if own := saved.get("model"):
        models.setdefault(own, f"{own} (not in the vault)")
    options = [("", f"The default: {label(default)}" if default else "The default (none is set)"), *models.items()]
    context = {"agent": agent, "draft": draft, "models": options, "has_models": bool(models)}
    return Page("agents/form.html", agent.name if agent else "New agent", "agents", context)


def save(visit: Visit, form: Form, id: int | None = None) -> Done | Again:
    data = {name: form[name] for name in _FIELDS} | {"model": form["model"] or None}
    try:
        if id is None:
            agent = actions.create_agent(visit.actor, data)
            return Done(visit.url("run-new", agent=agent.id), f"Created {agent.name}. Send it a first message.")
        agent = actions.update_agent(visit.actor, id, data)
    except Invalid as refusal:
        return Again(visit.path, refused("agent", form, refusal, {name: name for name in _FIELDS}))
    return Done(visit.url("agents"), f"Saved {agent.name} as version {agent.version}.")


def _default_model(visit: Visit) -> str | None:
    return vault.list_models(visit.tenant).filter(is_default=True).values_list("name", flat=True).first()
