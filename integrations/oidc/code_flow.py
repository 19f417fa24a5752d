"""OpenID Connect's authorization code flow, with PKCE.

Authlib checks the `state`, and the ID token's signature, claims and nonce.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import MismatchingStateError
from authlib.integrations.django_client import OAuth
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from joserfc.errors import JoseError

from handrail.text import clean_text
from handrail_server.integrations.oidc.accounts import Claims
from handrail_server.integrations.oidc.provider import OidcProvider
from handrail_server.runs import bulk
from handrail_server.tenants.base.errors import Forbidden, Unavailable

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10


def begin(provider: OidcProvider, request: HttpRequest, callback_url: str) -> HttpResponse:
    """Redirects the browser to the provider's sign-in page."""
    with _provider_client(provider) as client:
        response: HttpResponse = client.authorize_redirect(request, callback_url)
    return response


def finish(provider: OidcProvider, request: HttpRequest) -> Claims:
    """Handles the provider's redirect back to Handrail, and returns who signed in."""
    with _provider_client(provider) as client:
        token = client.authorize_access_token(request)
        if "id_token" not in token:
            raise Forbidden("The provider sent no ID token, so it is not known who signed in.")
        sources = [id_token := token["userinfo"]]
        is_incomplete = not id_token.get("email") or id_token.get("email_verified") is None
        if is_incomplete and client.server_metadata.get("userinfo_endpoint"):
            # Okta puts the address into the ID token, and says only at this endpoint whether it is verified.
            sources.append(client.userinfo(token=token))
    if any(source.get("sub") != id_token["sub"] for source in sources):
        raise Forbidden(f"Signing in with {provider.name} failed: its ID token and user info name different accounts.")
    email = next(filter(None, map(_email_in, sources)), "")
    return Claims(provider.issuer, clean_text(str(id_token["sub"])), email, _is_verified(provider, email, sources))


def _email_in(source: Mapping[str, Any]) -> str:
    email = clean_text(str(source.get("email") or "")).strip()
    # Lower-casing can turn a non-ASCII letter into an ASCII one, which could make this someone else's address.
    return email.lower() if email.isascii() else email


def _is_verified(provider: OidcProvider, email: str, sources: Sequence[Mapping[str, Any]]) -> bool:
    """Whether the ID token or the user info says that `email` is verified.

    If either says that it is not, that wins. A source counts only for the address that it gives itself.
    """
    with_claim = [source for source in sources if source.get("email_verified") is not None]
    if any(source["email_verified"] not in (True, "true") for source in with_claim):
        return False
    return provider.trusts_email or any(_email_in(source) == email for source in with_claim)


@contextmanager
def _provider_client(provider: OidcProvider) -> Iterator[Any]:
    """Yields Authlib's client, and turns its errors into ours.

    The provider's metadata is loaded here and not at startup, so a provider that is down affects only signing in.
    """
    bulk.release_connection()  # Don't hold a pooled database connection while waiting for the provider.
    try:
        client = _client(provider.issuer, provider.client_id, provider.client_secret)
        if (issuer := str(client.load_server_metadata().get("issuer"))).rstrip("/") != provider.issuer.rstrip("/"):
            raise Unavailable(f"The provider calls itself {issuer[:200]}, and HANDRAIL_OIDC_ISSUER says otherwise.")
        yield client
    except MismatchingStateError:
        raise Forbidden("This sign-in was begun in another browser, or has been used. Begin it again.") from None
    except (AuthlibBaseError, JoseError) as error:
        raise Forbidden(f"Signing in with {provider.name} failed: {clean_text(str(error))[:300]}") from None
    except (OSError, ValueError, RuntimeError) as error:
        logger.warning("The OpenID Connect provider failed: %s", error)
        raise Unavailable(f"No usable answer came from {provider.name}. The server's log has the cause.") from None


@lru_cache(maxsize=1)
def _client(issuer: str, client_id: str, client_secret: str) -> Any:
    options = {"scope": "openid email", "code_challenge_method": "S256", "default_timeout": _TIMEOUT_SECONDS}
    options |= {"verify": settings.CA_BUNDLE} if settings.CA_BUNDLE else {}
    metadata = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
    return OAuth().register(
        "provider",
        client_id=client_id,
        client_secret=client_secret,
        server_metadata_url=metadata,
        client_kwargs=options,
    )
