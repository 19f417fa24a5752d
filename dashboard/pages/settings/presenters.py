"""What the pages under Settings share: their tabs, their paging, and the secret that one of them may show once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.core import paginator
from django.db.models import QuerySet
from django.urls import reverse

from handrail_server.dashboard.pages.base.forms.drafts import Form
from handrail_server.dashboard.pages.base.responses import Page, Redirect
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.tenants.accounts import passwords
from handrail_server.tenants.accounts.grants import Outcome
from handrail_server.tenants.roles import Permission

_PER_PAGE = 50

ROLES = {
    "viewer": "Reads everything but secrets, members and the audit log",
    "operator": "Also starts, steers and cancels runs, and decides asks",
    "admin": "Also changes agents, policies, the vault, members and keys",
}


@dataclass(frozen=True)
class OneTimeSecret:
    """It goes into the reply to the form that made it, and nowhere else."""

    heading: str
    advice: str
    text: str = field(repr=False)
    is_path: bool = False


def link_secret(heading: str, advice: str, path: str) -> OneTimeSecret:
    return OneTimeSecret(
        heading, f"{advice} Handrail doesn't mail the link, and won't show it again.", path, is_path=True
    )


def reset_secret(email: str, token: str) -> OneTimeSecret:
    advice = f"It sets a new password once, within {passwords.LIFETIME.total_seconds() / 3600:.0f} hours."
    return link_secret(f"Send this reset link to {email}", advice, reverse("reset", args=[token]))


def kept_grants(form: Form) -> list[str]:
    """The boxes say what to keep, so whatever was made after the page was drawn is switched off."""
    return [name.removeprefix("keep-") for name in form if name.startswith("keep-")]


def outcome_notice(done: str, outcome: Outcome) -> str:
    if not (outcome.switched_off or outcome.kept):
        return done
    return f"{done} Of what they made, {len(outcome.switched_off)} switched off and {len(outcome.kept)} kept."


def first_tab(visit: Visit) -> Redirect:
    return Redirect(visit.url("members" if visit.actor.may(Permission.INSPECT) else "account"))


def settings_page(visit: Visit, tab: str, title: str, context: Mapping[str, Any], *fragments: str) -> Page:
    shared = {"tab": tab, "public_url": settings.PUBLIC_URL}
    return Page(f"settings/{tab}.html", title, "settings", {**shared, **context}, fragments)


def paged(visit: Visit, rows: QuerySet[Any], parameter: str = "page") -> "paginator.Page[Any]":
    return paginator.Paginator(rows, _PER_PAGE).get_page(visit.number(parameter) or 1)
