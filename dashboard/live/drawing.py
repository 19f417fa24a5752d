"""A page's live fragments, drawn once for all members of a role unless they depend on who is looking."""

import secrets
import time
from dataclasses import dataclass, replace
from typing import Any

from django.utils.html import escape

from handrail_server.dashboard.views.page import Page, render_fragments
from handrail_server.dashboard.views.routing import Address
from handrail_server.tenants.models import Role, Tenant
from handrail_server.tenants.roles import Actor

_BLANK_TOKEN = secrets.token_hex(16)
"""Stands where a viewer's CSRF token goes. It is never sent, so no text on a page can hold it."""


@dataclass(frozen=True)
class Drawing:
    page: Page
    fragments: dict[str, str]
    began: float
    """By `time.monotonic`. It shows all that was committed before then."""

    def with_token(self, csrf_token: str) -> "Drawing":
        token = escape(csrf_token)
        filled = {name: html.replace(_BLANK_TOKEN, token) for name, html in self.fragments.items()}
        return replace(self, fragments=filled)


class _Personal(BaseException):
    """Not an `Exception`, which a template's `if` would swallow."""


class _Anyone(Actor):
    """A member who has a role and no identity, so that what is drawn for them holds nobody's."""

    def __getattribute__(self, attribute: str) -> Any:
        if attribute in ("name", "user_id"):
            raise _Personal
        return super().__getattribute__(attribute)


def draw(address: Address, actor: Actor) -> Drawing:
    began = time.monotonic()
    visit, page = address.open(actor)
    return Drawing(replace(page, context={}), render_fragments(visit, page, _BLANK_TOKEN), began)


def draw_for_role(address: Address, tenant: Tenant, role: Role) -> Drawing | None:
    """None if the page asks who is looking."""
    try:
        return draw(address, _Anyone(tenant, role, ""))
    except _Personal:
        return None
