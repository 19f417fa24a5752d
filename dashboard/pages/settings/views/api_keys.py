"""API keys."""

import secrets
from collections.abc import Callable, Mapping
from typing import Any

from django.db.models import F, QuerySet

from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form, draft_with_errors
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.settings.presenters import OneTimeSecret, paged, settings_page
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.idempotency import make_idempotency_key, run_once
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.models import ApiKey

_ROLES = {
    "client": "Client: sends messages and replies",
    "worker": "Worker: serves tools and models",
    "viewer": "Viewer: reads",
    "operator": "Operator: also decides and cancels",
    "admin": "Admin: does everything",
}


def key_list(visit: Visit) -> Page:
    return key_page(visit, "keys", "API keys", api_keys.list_keys(visit.actor), _ROLES, {"revoke_at": "key-revoke"})


def key_page(
    visit: Visit, name: str, title: str, listed: QuerySet[ApiKey], roles: Mapping[str, str], context: Mapping[str, Any]
) -> Page:
    shown = {
        "keys": paged(visit, listed.order_by(F("revoked_at").desc(nulls_first=True), "-id")),
        "role_options": roles.items(),
        "key_draft": visit.draft.of("key"),
        "once": secrets.token_hex(8),
    }
    return settings_page(visit, name, title, {**shown, **context}, "settings/key_list.html")


def create(visit: Visit, form: Form) -> Redisplay:
    return create_once(visit, form, "keys", lambda name, role: api_keys.create_key(visit.actor, name, role))


def create_once(
    visit: Visit, form: Form, page: str, mint: Callable[[str | None, str], tuple[ApiKey, str]]
) -> Redisplay:
    made: list[OneTimeSecret] = []

    def make() -> str:
        key, secret = mint(form["name"].strip() or None, form["role"])
        made.append(
            OneTimeSecret(f"Copy the key {key.name}", "Handrail keeps only its hash, and can't show it again.", secret)
        )
        return key.name

    # A reload sends the form again. Its receipt holds the key's name alone, so the secret is not shown twice.
    sent = (form["once"] or secrets.token_hex(), form["name"], form["role"])
    try:
        name = run_once(visit.actor, make_idempotency_key(visit.actor, visit.path, repr(sent), None), make)
    except Invalid as refusal:
        return Redisplay(visit.url(page), draft_with_errors("key", form, refusal, {"name": "name", "role": "role"}))
    if made:
        return Redisplay(visit.url(page), Draft("secret", result=made[0]))
    problem = f"This form already created the key {name}. If you didn't copy it, revoke it and create another."
    return Redisplay(visit.url(page), Draft("key", problem=problem, status=409))


def revoke(visit: Visit, form: Form, id: int) -> Redirect:
    return Redirect(visit.url("keys"), f"Revoked {api_keys.revoke_key(visit.actor, id).name}.")
