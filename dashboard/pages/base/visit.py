"""A member at one address in one tenant: all that a page depends on, whether a request or a socket asks for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import urlencode

from django.urls import reverse

from handrail_server.dashboard.pages.base.forms.drafts import Draft
from handrail_server.dashboard.pages.base.navigation import Section, sections_for
from handrail_server.tenants.accounts import members
from handrail_server.tenants.base.errors import NotFound
from handrail_server.tenants.base.lookup import MAX_ID
from handrail_server.tenants.models import Member, Provider, Tenant, User
from handrail_server.tenants.roles import Actor
from handrail_server.tenants.vault import vault_models


@dataclass(frozen=True)
class Visit:
    actor: Actor
    path: str
    query: Mapping[str, str]
    draft: Draft = field(default_factory=Draft)

    @property
    def tenant(self) -> Tenant:
        return self.actor.tenant

    @cached_property
    def scripted_models(self) -> frozenset[str]:
        scripted = vault_models.list_models(self.tenant).filter(provider=Provider.SCRIPTED)
        return frozenset(scripted.values_list("name", flat=True))

    @cached_property
    def user(self) -> User:
        return User.objects.get(id=self.actor.user_id or 0)

    @cached_property
    def sections(self) -> list[Section]:
        return sections_for(self.actor)

    def url(self, name: str, *arguments: object, **query: object) -> str:
        return _with_query(reverse(name, args=[self.tenant.slug, *arguments]), query)

    def here(self, **changes: object) -> str:
        """This address with some parameters changed. An empty value drops one."""
        return _with_query(self.path, {**self.query, **changes})

    def beside(self, name: str) -> str:
        """Another address with this one's parameters, so that a form leads back to its page as it was."""
        return _with_query(self.url(name), self.query)

    def number(self, parameter: str) -> int:
        return number_or_zero(self.query.get(parameter, ""))


def number_or_zero(text: str) -> int:
    """For ids and places in addresses and hidden fields. No row has the id 0."""
    return int(text) if text.isascii() and text.isdigit() and len(text) < len(str(MAX_ID)) else 0


def actor_in(user: User, slug: str) -> Actor:
    if member := Member.objects.select_related("tenant", "user").filter(user=user, tenant__slug=slug).first():
        return members.actor_for(member)
    raise NotFound("There is no such tenant, or you are not a member of it.")


def _with_query(path: str, query: Mapping[str, object]) -> str:
    given = {key: value for key, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path
