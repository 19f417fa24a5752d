"""Finds a request's client address and scheme. Only the headers of `HANDRAIL_TRUSTED_PROXIES` are believed."""

import ipaddress
from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def forwarded(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """Middleware that sets the address and the scheme. It must come before the middleware that reads them."""

    def middleware(request: HttpRequest) -> HttpResponse:
        # Handrail speaks plain HTTP, so an https public URL means that a proxy ends the TLS. If a request without
        # X-Forwarded-Proto then counted as http, its sender would be redirected to https for ever.
        scheme = "https" if settings.PUBLIC_URL.startswith("https:") else "http"
        if (peer := _address(request.META.get("REMOTE_ADDR", ""))) and _is_trusted(peer):
            request.META["REMOTE_ADDR"] = str(_client(peer, request.headers.get(settings.CLIENT_IP_HEADER, "")))
            said = request.headers.get("X-Forwarded-Proto", "").partition(",")[0].strip().lower()
            scheme = said if said in ("http", "https") else scheme
        request.META[settings.SECURE_PROXY_SSL_HEADER[0]] = scheme
        return get_response(request)

    return middleware


def throttled_address(request: HttpRequest) -> str | None:
    """The address that django-axes counts failed sign-ins by. For IPv6 it is the /64, which one subscriber has."""
    address = _address(request.META.get("REMOTE_ADDR", ""))
    if isinstance(address, ipaddress.IPv6Address):
        address = ipaddress.IPv6Address(int(address) >> 64 << 64)
    return str(address) if address else None


def _client(peer: _Address, chain: str) -> _Address:
    """Returns the last address in `chain` that is not a trusted proxy.

    Each proxy adds its sender on the right. Anything to the left of an untrusted sender could be made up.
    """
    client = peer
    for hop in reversed(chain.split(",")):
        if not _is_trusted(client) or (sender := _address(hop)) is None:
            break
        client = sender
    return client


def _is_trusted(address: _Address) -> bool:
    return any(address in network for network in settings.TRUSTED_PROXIES)


def _address(text: str) -> _Address | None:
    text = text.strip()
    if text.startswith("[") or text.count(":") == 1:  # Some proxies add the port.
        text = text[1:].partition("]")[0] if text.startswith("[") else text.partition(":")[0]
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
