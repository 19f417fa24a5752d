"""Exchanges a Google service account's key for an access token, and keeps the token until shortly before it expires.

Google's own libraries would do this with their own HTTP client, at the address that the key file names.
"""

import asyncio
import hashlib
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Annotated

import httpx2
import msgspec
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import RSAKey
from msgspec.structs import replace

from handrail.providers import service_accounts
from handrail.providers.service_accounts import ServiceAccount
from handrail.redaction import redacted_excerpt
from handrail.wire import Endpoint, Failure, Usage, unsent_failure
from handrail_server.workers.hosted.models.call import network_failure
from handrail_server.workers.hosted.outbound import Outbound
from handrail_server.workers.hosted.transport import Blocked

SECONDS = 30
RENEW_SECONDS_EARLY = 300
MAX_ACCOUNTS = 4096

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_GRANT_TYPE = "urn:ietf:params:oauth:grant-type:jwt-bearer"
_ASSERTION_SECONDS = 3600
_MAX_REPLY_BYTES = 64 * 1024
_MAX_REASON_CHARS = 500


class _Grant(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]
    expires_in: Annotated[int, msgspec.Meta(gt=0, le=86_400)]


class _Refusal(msgspec.Struct):
    error: str
    error_description: str = ""


@dataclass
class _CachedToken:
    token: str = field(default="", repr=False)
    renew_at: float = 0
    renewing: asyncio.Lock = field(default_factory=asyncio.Lock)


class AccessTokens:
    def __init__(self, outbound: Outbound) -> None:
        self._outbound = outbound
        self._cache: OrderedDict[bytes, _CachedToken] = OrderedDict()
        """By a hash of the whole key file. Anyone can write a file with another account's address and key id."""

    async def sign_in(self, endpoint: Endpoint) -> Endpoint | Failure:
        """The endpoint with an access token in place of its key file. A failure is free, and holds no secret."""
        key_file = endpoint.api_key or ""
        try:
            account = service_accounts.read_key_file(key_file)
        except ValueError as error:
            return unsent_failure(f"The credential {error}")
        cached = self._cached(key_file)
        try:
            async with asyncio.timeout(SECONDS), cached.renewing:
                if (now := time.time()) >= cached.renew_at:
                    if isinstance(grant := await self._request_token(account), Failure):
                        return replace(grant, usage=Usage())
                    cached.token = grant.access_token
                    cached.renew_at = now + max(grant.expires_in - RENEW_SECONDS_EARLY, grant.expires_in / 2)
        except TimeoutError:
            return Failure(f"Google gave no access token within {SECONDS} s.", "timeout", usage=Usage())
        return replace(
            endpoint, api_key=cached.token, is_access_token=True, project=endpoint.project or account.project
        )

    def forget(self, token: str | None) -> None:
        """Call this when the provider has refused a token, so that the next call gets a new one."""
        for cached in self._cache.values():
            if cached.token == token:
                cached.renew_at = 0

    def _cached(self, key_file: str) -> _CachedToken:
        digest = hashlib.sha256(key_file.encode(errors="replace")).digest()
        cached = self._cache.setdefault(digest, _CachedToken())
        self._cache.move_to_end(digest)
        if len(self._cache) > MAX_ACCOUNTS:
            self._cache.popitem(last=False)
        return cached

    async def _request_token(self, account: ServiceAccount) -> _Grant | Failure:
        try:
            assertion = await asyncio.to_thread(_signed_assertion, account)
        except (ValueError, TypeError, JoseError):
            return unsent_failure("The private_key of the service account's key file is damaged. Enter a new key file.")
        try:
            response = await self._outbound.client(_MAX_REPLY_BYTES).post(
                service_accounts.TOKEN_URL, data={"grant_type": _GRANT_TYPE, "assertion": assertion}
            )
        except (Blocked, httpx2.RequestError) as error:
            failure = network_failure(error, began=False) or Failure(str(error) or type(error).__name__, "transport")
            reason = redacted_excerpt(failure.error, _MAX_REASON_CHARS, assertion)
            return replace(
                failure, error=f"No access token could be fetched from {service_accounts.TOKEN_URL}: {reason}"
            )
        if response.status_code != 200:
            reason = redacted_excerpt(_reason(response.content), _MAX_REASON_CHARS, assertion, account.private_key)
            text = f"Google answered {response.status_code} when {account.email} asked for an access token: {reason}"
            return Failure(text, "http", response.status_code)
        try:
            return msgspec.json.decode(response.content, type=_Grant)
        except (ValueError, RecursionError):  # The body may hold a token, so it isn't quoted.
            return Failure("Google's reply held no usable access token.", "empty")


def _signed_assertion(account: ServiceAccount) -> str:
    now = int(time.time())
    claims = {"iss": account.email, "scope": _SCOPE, "aud": service_accounts.TOKEN_URL}
    lifetime = {"iat": now, "exp": now + _ASSERTION_SECONDS}
    return jwt.encode(
        {"alg": "RS256", "kid": account.key_id}, claims | lifetime, RSAKey.import_key(account.private_key)
    )


def _reason(body: bytes) -> str:
    try:
        refusal = msgspec.json.decode(body, type=_Refusal)
    except (ValueError, RecursionError):
        return "no reason given"
    return ": ".join(filter(None, (refusal.error, refusal.error_description)))
