"""The one endpoint that a tenant's `web_search` asks."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from django.db import transaction
from pydantic import AfterValidator, Field

from handrail_server.tenants import audit
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Invalid, NotFound
from handrail_server.tenants.base.schemas import Name, StrictSchema, parse
from handrail_server.tenants.models import SearchEndpoint, Tenant
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.vault import credentials
from handrail_server.tenants.vault.schema import check_http_url, origin_of_url

BRAVE_URL = "https://api.search.brave.com/res/v1/web/search"

_EXAMPLE = "https://searxng.example.com"
_READ_ONLY = ("id", "inserted_at", "updated_at")


def _url(text: str) -> str:
    url = check_http_url(text, example=_EXAMPLE)
    if "?" in url or "#" in url:
        raise ValueError("can't hold a query or fragment, since each search adds its own")
    return url


class WrittenSearch(StrictSchema):
    provider: Literal["searxng", "brave"]
    url: Annotated[str, AfterValidator(_url)] | None = Field(
        default=None, description="A SearXNG instance's address. For Brave, only to replace its own endpoint."
    )
    credential: Annotated[Name | None, Field(description="The name of a stored credential. Brave needs one.")] = None


def get_search(actor: Actor) -> SearchEndpoint | None:
    actor.require(Permission.INSPECT)
    return _stored(actor.tenant)


def save_search(actor: Actor, data: Mapping[str, Any]) -> SearchEndpoint:
    """Replace it whole, so that one provider's URL or key is never left over for the other."""
    actor.require(Permission.ADMINISTER)
    new = parse(WrittenSearch, {key: value for key, value in data.items() if key not in _READ_ONLY})
    if new.provider == "searxng" and new.url is None:
        raise Invalid.field("url", f"is required for SearXNG, such as {_EXAMPLE}")
    if new.provider == "brave" and new.credential is None:
        raise Invalid.field("credential", "is required for Brave: the name of the credential that holds its API key")
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        endpoint = _stored(actor.tenant) or SearchEndpoint(tenant=actor.tenant)
        action = "search.update" if endpoint.id else "search.create"
        endpoint.provider, endpoint.url = new.provider, new.url or BRAVE_URL
        endpoint.credential = (
            credentials.get_credential_by_name(actor.tenant, new.credential) if new.credential else None
        )
        origin = origin_of_url(endpoint.url)
        if endpoint.credential:
            credentials.bind_to_origin(actor, endpoint.credential, origin, endpoint)
        endpoint.save()
        audit.record(actor, action, f"search:{endpoint.id}", **new.model_dump(exclude={"url"}), origin=origin)
    return endpoint


def delete_search(actor: Actor) -> None:
    """Agents are no longer offered `web_search`."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        if (endpoint := _stored(actor.tenant)) is None:
            raise NotFound("Web search is not set up.")
        audit.record(actor, "search.delete", f"search:{endpoint.id}", provider=endpoint.provider)
        endpoint.delete()


def _stored(tenant: Tenant) -> SearchEndpoint | None:
    return SearchEndpoint.objects.filter(tenant=tenant).select_related("credential").first()
