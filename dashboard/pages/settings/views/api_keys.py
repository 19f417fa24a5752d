"""The API keys tab: listing, creating and revoking keys. The page of the installation's keys reuses its parts."""

from collections.abc import Callable, Mapping
from typing import Any

from django.db.models import F, OuterRef, QuerySet, Subquery
from django.http import QueryDict

from handrail_server.agents import keys
from handrail_server.agents.actions import agent_names
from handrail_server.agents.models import Agent
from handrail_server.dashboard.pages.base.forms.form import submitting
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.settings.forms import KeyForm
from handrail_server.dashboard.pages.settings.presenters import OneTimeSecret, settings_page
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.models import ApiKey

_BOUND = "agent:"
_ROLES = {
    "client": "Client: sends messages and replies",
    "worker": "Worker: serves tools and models",
    "ci": "CI: tries drafts on suites",
    "viewer": "Viewer: reads",
    "operator": "Operator: also decides and cancels",
    "admin": "Admin: does everything",
}


def key_list(visit: Visit) -> Page:
    agent_name = Subquery(Agent.objects.filter(id=OuterRef("agent_id")).values("name"))
    listed = api_keys.list_keys(visit.actor).annotate(agent_name=agent_name)
    context = key_list_context(visit, listed, _choices(visit), "key-revoke")
    return settings_page(visit, "settings/keys.html", "keys", "API keys", context, "settings/key_list.html")


def create(visit: Visit, posted: QueryDict) -> Redisplay:
    def create_key(name: str | None, choice: str) -> tuple[ApiKey, str]:
        if choice.startswith(_BOUND):
            return keys.create_key(visit.actor, name, "client", number_or_zero(choice.removeprefix(_BOUND)))
        return keys.create_key(visit.actor, name, choice)

    return create_and_show(KeyForm(_choices(visit), posted), visit.url("keys"), create_key)


def _choices(visit: Visit) -> dict[str, str]:
    """The roles, and then one choice for each agent to which a key can be bound."""
    agents = agent_names(visit.tenant).items()
    return _ROLES | {f"{_BOUND}{id}": f"Bound to {name}: OpenAI API and MCP" for id, name in agents}


def revoke(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    return Redirect(visit.url("keys"), f"Revoked {api_keys.revoke_key(visit.actor, id).name}.")


def key_list_context(
    visit: Visit, listed: QuerySet[ApiKey], roles: Mapping[str, str], revoke_route: str
) -> dict[str, Any]:
    return {
        "keys": visit.paginate(listed.order_by(F("revoked_at").desc(nulls_first=True), "-id")),
        "form": visit.submitted_as(KeyForm) or KeyForm(roles),
        "revoke_route": revoke_route,
    }


def create_and_show(
    form: KeyForm, list_url: str, create_key: Callable[[str | None, str], tuple[ApiKey, str]]
) -> Redisplay:
    """Calls `create_key` with the posted name and role, and shows the new key's secret above the list."""
    with submitting(form, list_url) as typed:
        key, secret = create_key(typed["name"] or None, typed["role"])
    advice = "Handrail keeps only its hash, and can't show it again."
    return Redisplay(list_url, result=OneTimeSecret(f"Copy the key {key.name}", advice, secret))
