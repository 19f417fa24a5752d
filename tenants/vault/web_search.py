"""Setting up the search service that a tenant's `web_search` tool calls. A tenant has at most one."""

from collections.abc import Mapping
from typing import Annotated, Any

from django.db import transaction
from pydantic import AfterValidator, Field

from handrail.providers import SEARCH_ENGINES, SearchEngineName
from handrail_server.tenants import audit
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Invalid, NotFound
from handrail_server.tenants.base.schemas import Name, StrictSchema, parse_changes
from handrail_server.tenants.models import SearchEndpoint, Tenant
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.vault.credentials import bind_to_origin, get_credential_by_name
from handrail_server.tenants.vault.schema import check_base_url, origin_of_url

_EXAMPLE = "https://searxng.example.com"
_READ_ONLY = ("id", "inserted_at", "updated_at")


class WrittenSearch(StrictSchema):
    provider: SearchEngineName
    url: Annotated[str, AfterValidator(lambda text: check_base_url(text, _EXAMPLE))] | None = Field(
        default=None, description="A SearXNG instance's address. For Brave, only to replace its own endpoint."
    )
    credential: Annotated[Name | None, Field(description="The name of a stored credential. Brave needs one.")] = None


def get_search(actor: Actor) -> SearchEndpoint | None:
    actor.require(Permission.INSPECT)
    return _find_endpoint(actor.tenant)


def save_search(actor: Actor, data: Mapping[str, Any]) -> SearchEndpoint:
    """Replaces all the settings, so that one provider's URL or credential is never left in place for another."""
    actor.require(Permission.ADMINISTER)
    new = parse_changes(WrittenSearch, data, None, _READ_ONLY)
    engine = SEARCH_ENGINES[new.provider]
    if (url := new.url or engine.default_url) is None:
        raise Invalid.field("url", f"is required for {engine.label}, such as {_EXAMPLE}")
    if engine.needs_key and new.credential is None:
        advice = f"is required for {engine.label}: the name of the credential that holds its API key"
        raise Invalid.field("credential", advice)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        endpoint = _find_endpoint(actor.tenant) or SearchEndpoint(tenant=actor.tenant)
        action, old = ("search.update", _settings_of(endpoint)) if endpoint.id else ("search.create", None)
        endpoint.provider, endpoint.url = new.provider, url
        endpoint.credential = get_credential_by_name(actor.tenant, new.credential) if new.credential else None
        origin = origin_of_url(endpoint.url)
        if endpoint.credential:
            bind_to_origin(actor, endpoint.credential, origin, endpoint)
        endpoint.save()
        details = new.model_dump(exclude={"url"}) | {"origin": origin}
        details |= audit.change_details(old, _settings_of(endpoint)) if old else {}
        audit.record(actor, action, f"search:{endpoint.id}", **details)
    return endpoint


def delete_search(actor: Actor) -> None:
    """Removes the service. Agents are then no longer offered `web_search`."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        if (endpoint := _find_endpoint(actor.tenant)) is None:
            raise NotFound("Web search is not set up.")
        audit.record(actor, "search.delete", f"search:{endpoint.id}", provider=endpoint.provider)
        endpoint.delete()


def _settings_of(endpoint: SearchEndpoint) -> dict[str, str | None]:
    credential = endpoint.credential.name if endpoint.credential else None
    return {"provider": endpoint.provider, "url": endpoint.url, "credential": credential}


def _find_endpoint(tenant: Tenant) -> SearchEndpoint | None:
    return SearchEndpoint.objects.filter(tenant=tenant).select_related("credential").first()
