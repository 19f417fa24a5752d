"""The Web search tab: the search engine that the tool `web_search` uses."""

from typing import Any

from handrail.providers import SEARCH_ENGINES
from handrail_server.dashboard.pages.base.forms.credential_fields import credential_for_secret, credential_options
from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form, draft_with_errors
from handrail_server.dashboard.pages.base.forms.edit_conflicts import StaleForm, fingerprints, require_unchanged
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.roles import Permission
from handrail_server.tenants.vault import web_search

_ECHOED_FIELDS = ("provider", "url", "credential")
"""The fields that a refused form is shown again with: all but the key."""


def editor(visit: Visit) -> Page:
    context: dict[str, Any] = {"tab": "search"}
    if visit.actor.may(Permission.INSPECT):
        stored = web_search.get_search(visit.actor)
        asked = visit.draft.values.get("provider") or visit.query.get("provider", "")
        provider = asked if asked in SEARCH_ENGINES else stored.provider if stored else next(iter(SEARCH_ENGINES))
        texts = _form_values(visit)
        values = (texts if texts["provider"] == provider else {}) | {"seen": fingerprints(texts)}
        context |= {
            "stored": stored,
            "provider": provider,
            "engines": SEARCH_ENGINES,
            "engine": SEARCH_ENGINES[provider],
            "draft": visit.draft if visit.draft.form else Draft(values=values),
            "credentials": credential_options(visit.actor),
        }
    return Page("tools/web_search.html", "Web search", "tools", context)


def save(visit: Visit, form: Form) -> Redirect | Redisplay:
    visit.actor.require(Permission.ADMINISTER)
    data = {key: form[key].strip() or None for key in _ECHOED_FIELDS}
    echoed = {key: form[key] for key in (*_ECHOED_FIELDS, "seen")} | {"had_key": "yes" if form["key"] else ""}
    try:
        require_unchanged(form["seen"], _form_values(visit))
        with credential_for_secret(visit.actor, "search", form["key"]) as new_credential:
            data["credential"] = new_credential or data["credential"]
            engine = SEARCH_ENGINES.get(data["provider"] or "")
            if engine and engine.needs_key and not data["credential"]:
                raise Invalid.field("secret", f"{engine.label} needs a key.")
            saved = web_search.save_search(visit.actor, data)
    except StaleForm as conflict:
        return Redisplay(visit.path, conflict.draft("search", echoed))
    except Invalid as error:
        fields = {"url": "url", "credential": "credential", "secret": "key"}
        return Redisplay(visit.path, draft_with_errors("search", echoed, error, fields))
    return Redirect(visit.path, f"Agents with web access now search with {SEARCH_ENGINES[saved.provider].label}.")


def delete(visit: Visit, form: Form) -> Redirect:
    web_search.delete_search(visit.actor)
    return Redirect(visit.url("web-search"), "Agents are no longer offered web_search.")


def _form_values(visit: Visit) -> dict[str, str]:
    if (stored := web_search.get_search(visit.actor)) is None:
        return dict.fromkeys(_ECHOED_FIELDS, "")
    credential = stored.credential.name if stored.credential else ""
    return {"provider": stored.provider, "url": stored.url, "credential": credential}
