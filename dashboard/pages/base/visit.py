"""`Visit`, the first argument of every view inside a tenant. It replaces a plain Django view's `request`.

A live page is rendered first for an HTTP request, and again by its socket whenever something changes. A socket has no
request, so a visit holds all that a page may depend on: the member, the path and the query.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlencode

from django.core.files.uploadedfile import UploadedFile
from django.core.paginator import Page, Paginator
from django.db.models import QuerySet
from django.urls import reverse

from handrail.providers import SCRIPTED
from handrail_server.agents.config.cache import current_config, pauses_at
from handrail_server.agents.config.pauses import Pauses
from handrail_server.dashboard.pages.base.forms.form import Form
from handrail_server.dashboard.pages.base.navigation import Section, sections_for
from handrail_server.tenants.accounts import members
from handrail_server.tenants.base.errors import NotFound
from handrail_server.tenants.base.lookup import MAX_ID
from handrail_server.tenants.models import Member, Tenant, User
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.vault import vault_models

PAGE_SIZE = 50

F = TypeVar("F", bound=Form)


@dataclass(frozen=True)
class Visit:
    """One member at one URL of a tenant."""

    actor: Actor
    path: str
    query: Mapping[str, str]
    submitted: Form | None = None
    """The form that was just posted, if this page is shown in reply to it."""
    result: object = None
    """That form's `Redisplay.result`."""
    upload: "UploadedFile[bytes] | None" = None
    """In a view that takes a POST, the file that came in the field `file`."""

    @property
    def tenant(self) -> Tenant:
        return self.actor.tenant

    @cached_property
    def user(self) -> User:
        return User.objects.get(id=self.actor.user_id or 0)

    @cached_property
    def sections(self) -> list[Section]:
        """The entries of the navigation."""
        return sections_for(self.actor)

    @cached_property
    def scripted_models(self) -> frozenset[str]:
        """The names of the vault's models that play a script. Pages label them."""
        scripted = vault_models.list_models(self.tenant).filter(provider=SCRIPTED)
        return frozenset(scripted.values_list("name", flat=True))

    @cached_property
    def default_model(self) -> str | None:
        """The name of the model that an agent uses if it names none."""
        return vault_models.list_models(self.tenant).filter(is_default=True).values_list("name", flat=True).first()

    @cached_property
    def removed_agents(self) -> dict[int, str]:
        """The names of the tenant's removed agents, by id."""
        return {id: agent.name for id, agent in current_config(self.tenant.id).agents.items() if agent.removed}

    @property
    def pauses(self) -> Pauses:
        return pauses_at(self.tenant.id, self.tenant.config_version)

    def submitted_as(self, kind: type[F]) -> F | None:
        """The form that was just posted, if it is of this class."""
        return self.submitted if isinstance(self.submitted, kind) else None

    def url(self, name: str, *arguments: object, **query: object) -> str:
        """The URL of the named route in this tenant. Query parameters with an empty value are left out."""
        return _with_query(reverse(name, args=[self.tenant.slug, *arguments]), query)

    def here(self, **changes: object) -> str:
        """The current URL with some query parameters changed. An empty value removes a parameter."""
        return _with_query(self.path, {**self.query, **changes})

    def url_with_same_query(self, name: str) -> str:
        """The URL of another route with the current query, so that a form leads back to the same filters."""
        return _with_query(self.url(name), self.query)

    def number(self, parameter: str) -> int:
        """A query parameter as a number, or 0 if it is missing or malformed."""
        return number_or_zero(self.query.get(parameter, ""))

    def paginate(
        self, rows: QuerySet[Any] | Sequence[Any], *, size: int | None = None, parameter: str = "page"
    ) -> "Page[Any]":
        """The page of `rows` whose number is in the query `parameter`."""
        return Paginator(rows, size or PAGE_SIZE).get_page(self.number(parameter) or 1)

    def disabled_reason(self, permission: Permission) -> str:
        """Why the member can't use a control that needs this permission. Empty if they can."""
        return "" if self.actor.may(permission) else self.actor.why_not(permission)

    def disabled_reasons(self) -> dict[str, str]:
        """The templates' `cannot`: `disabled_reason` for every permission, by its name in lower case."""
        return {each.name.lower(): self.disabled_reason(each) for each in Permission}


def number_or_zero(text: str) -> int:
    """Parses an id or a position from a URL or a hidden field. Anything malformed gives 0, which is no row's id."""
    return int(text) if text.isascii() and text.isdigit() and len(text) < len(str(MAX_ID)) else 0


def actor_in(user: User, slug: str) -> Actor:
    """The user as a member of the tenant. The error doesn't reveal whether a tenant of that name exists."""
    if member := Member.objects.select_related("tenant", "user").filter(user=user, tenant__slug=slug).first():
        return members.actor_for(member)
    raise NotFound("There is no such tenant, or you are not a member of it.")


def _with_query(path: str, query: Mapping[str, object]) -> str:
    given = {key: value for key, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path
