"""The API keys tab: listing, creating and revoking keys. The page of the installation's keys reuses its parts."""

import secrets
from collections.abc import Callable, Mapping
from typing import Any

from django.db.models import F, QuerySet

from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form, draft_with_errors
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.settings.presenters import OneTimeSecret, settings_page
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.idempotency import run_once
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
    context = key_list_context(visit, api_keys.list_keys(visit.actor), _ROLES, "key-revoke")
    return settings_page(visit, "settings/keys.html", "keys", "API keys", context, "settings/key_list.html")


def create(visit: Visit, form: Form) -> Redisplay:
    return create_once(visit, form, "keys", lambda name, role: api_keys.create_key(visit.actor, name, role))


def revoke(visit: Visit, form: Form, id: int) -> Redirect:
    return Redirect(visit.url("keys"), f"Revoked {api_keys.revoke_key(visit.actor, id).name}.")


def key_list_context(
    visit: Visit, keys: QuerySet[ApiKey], roles: Mapping[str, str], revoke_route: str
) -> dict[str, Any]:
    return {
        "keys": visit.paginate(keys.order_by(F("revoked_at").desc(nulls_first=True), "-id")),
        "role_options": roles.items(),
        "key_draft": visit.draft.of("key"),
        "once": secrets.token_hex(8),
        "revoke_route": revoke_route,
    }


def create_once(
    visit: Visit, form: Form, list_route: str, create_key: Callable[[str | None, str], tuple[ApiKey, str]]
) -> Redisplay:
    """Calls `create_key` with the posted name and role, and shows the new key's secret above the list."""
    created: list[OneTimeSecret] = []

    def create_and_name() -> str:
        key, secret = create_key(form["name"].strip() or None, form["role"])
        created.append(
            OneTimeSecret(f"Copy the key {key.name}", "Handrail keeps only its hash, and can't show it again.", secret)
        )
        return key.name

    # A reload posts the form again. Only the key's name is stored as the result, so the secret is not shown twice.
    idempotency_key = visit.idempotency_key(form["once"] or secrets.token_hex(), form["name"], form["role"])
    try:
        name = run_once(visit.actor, idempotency_key, create_and_name)
    except Invalid as error:
        return Redisplay(visit.url(list_route), draft_with_errors("key", form, error, {"name": "name", "role": "role"}))
    if created:
        return Redisplay(visit.url(list_route), Draft("secret", result=created[0]))
    problem = f"This form already created the key {name}. If you didn't copy it, revoke it and create another."
    return Redisplay(visit.url(list_route), Draft("key", problem=problem, status=409))
