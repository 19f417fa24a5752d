"""The endpoint that `web_search` asks."""

from typing import Any

from handrail_server.dashboard.pages.base.forms.credential_fields import credential_for_secret, credential_options
from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form, draft_with_errors
from handrail_server.dashboard.pages.base.forms.edit_conflicts import StaleForm, fingerprints, require_unchanged
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.roles import Permission
from handrail_server.tenants.vault import web_search

_PROVIDERS = {"searxng": "SearXNG", "brave": "Brave"}
_ECHOED = ("provider", "url", "credential")
"""Every field but the key."""


def editor(visit: Visit) -> Page:
    context: dict[str, Any] = {"tab": "search"}
    if visit.actor.may(Permission.INSPECT):
        stored = web_search.get_search(visit.actor)
        asked = visit.draft.values.get("provider") or visit.query.get("provider", "")
        provider = asked if asked in _PROVIDERS else stored.provider if stored else "searxng"
        texts = _texts(visit)
        values = (texts if texts["provider"] == provider else {}) | {"seen": fingerprints(texts)}
        context |= {
            "stored": stored,
            "provider": provider,
            "brave_url": web_search.BRAVE_URL,
            "draft": visit.draft if visit.draft.form else Draft(values=values),
            "credentials": credential_options(visit.actor),
        }
    return Page("tools/search.html", "Web search", "tools", context)


def save(visit: Visit, form: Form) -> Redirect | Redisplay:
    visit.actor.require(Permission.ADMINISTER)
    data = {key: form[key].strip() or None for key in _ECHOED}
    echoed = {key: form[key] for key in (*_ECHOED, "seen")} | {"had_key": "yes" if form["key"] else ""}
    try:
        require_unchanged(form["seen"], _texts(visit))
        with credential_for_secret(visit.actor, "search", form["key"]) as typed:
            data["credential"] = typed or data["credential"]
            if data["provider"] == "brave" and not data["credential"]:
                raise Invalid.field("secret", "Brave needs a key.")
            saved = web_search.save_search(visit.actor, data)
    except StaleForm as overtaken:
        return Redisplay(visit.path, overtaken.draft("search", echoed))
    except Invalid as refusal:
        fields = {"url": "url", "credential": "credential", "secret": "key"}
        return Redisplay(visit.path, draft_with_errors("search", echoed, refusal, fields))
    return Redirect(visit.path, f"Agents that have the web now search with {_PROVIDERS[saved.provider]}.")


def delete(visit: Visit, form: Form) -> Redirect:
    web_search.delete_search(visit.actor)
    return Redirect(visit.url("web-search"), "Agents are no longer offered web_search.")


def _texts(visit: Visit) -> dict[str, str]:
    if (stored := web_search.get_search(visit.actor)) is None:
        return dict.fromkeys(_ECHOED, "")
    credential = stored.credential.name if stored.credential else ""
    return {"provider": stored.provider, "url": stored.url, "credential": credential}
