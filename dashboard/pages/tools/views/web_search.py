"""The Web search tab: the search engine that the tool `web_search` uses."""

from typing import Any

from django.http import QueryDict

from handrail.providers import SEARCH_ENGINES
from handrail_server.agents.config.cache import current_config
from handrail_server.dashboard.pages.base.forms.credential_fields import store_secret
from handrail_server.dashboard.pages.base.forms.form import submitting, tenant_locked
from handrail_server.dashboard.pages.base.responses import Page, Redirect
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.tools.forms import SearchForm
from handrail_server.dashboard.pages.tools.presenters import search_deletion_warning
from handrail_server.tenants.roles import Permission
from handrail_server.tenants.vault import web_search


def editor(visit: Visit) -> Page:
    context: dict[str, Any] = {"tab": "search"}
    if visit.actor.may(Permission.INSPECT):
        stored = web_search.get_search(visit.actor)
        context |= {
            "stored": stored,
            "engines": SEARCH_ENGINES,
            "form": visit.submitted_as(SearchForm) or SearchForm(visit, stored),
            "warning": stored and search_deletion_warning(current_config(visit.tenant.id), stored),
        }
    return Page("tools/web_search.html", "Web search", "tools", context)


def save(visit: Visit, posted: QueryDict) -> Redirect:
    visit.actor.require(Permission.ADMINISTER)
    with (
        tenant_locked(visit.tenant.id),  # The action replaces all the settings, so none may change after the merge.
        submitting(form := SearchForm(visit, web_search.get_search(visit.actor), posted), visit.here()),
    ):
        settings = dict(form.cleaned_data)
        if key := settings.pop("key"):
            settings["credential"] = store_secret(visit.actor, "search", key).name
        web_search.save_search(visit.actor, settings)
    return Redirect(visit.path, f"Agents with web access now search with {form.engine.label}.")


def delete(visit: Visit, posted: QueryDict) -> Redirect:
    web_search.delete_search(visit.actor)
    return Redirect(visit.url("web-search"), "Agents are no longer offered web_search.")
