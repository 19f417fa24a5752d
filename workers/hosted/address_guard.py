"""Decides which IP addresses a tenant's URL may reach, to prevent server-side request forgery (SSRF).

These are pure functions: nothing here resolves a name or opens a socket.
"""

from collections.abc import Callable
from enum import IntEnum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

Address = IPv4Address | IPv6Address
AllowPrivate = bool | tuple[str, ...]
"""Which hosts may have a private address: all, none, or those listed by name or address."""
Guard = Callable[[str, Address, AllowPrivate], str | None]
"""Takes a host and an address that it resolved to. Returns the reason to refuse the connection, or None."""

_METADATA = frozenset(
    map(ip_address, ("100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254", "fd20:ce::254"))
)
"""Cloud metadata services whose address is not link-local."""

_IETF_PROTOCOL_ASSIGNMENTS = IPv4Network("192.0.0.0/24")  # Older Python versions treat most of this range as global.
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_ENDS_IN_IPV4 = tuple(map(IPv6Network, ("::ffff:0:0/96", "64:ff9b::/96")))
_OBSOLETE_ENDS_IN_IPV4 = tuple(map(IPv6Network, ("::/96", "::ffff:0:0:0/96")))
_LOCAL_NAT64 = IPv6Network("64:ff9b:1::/48")


class Scope(IntEnum):
    PUBLIC = 0
    PRIVATE = 1
    FORBIDDEN = 2


def scope_of(address: Address) -> Scope:
    """Classify an address. An IPv6 address that embeds an IPv4 address is classified as that address."""
    if address.is_link_local or address.is_multicast or ip_address(address.packed) in _METADATA:
        return Scope.FORBIDDEN
    if isinstance(address, IPv4Address):
        return Scope.PUBLIC if address.is_global and address not in _IETF_PROTOCOL_ASSIGNMENTS else Scope.PRIVATE
    if any(address in network for network in _ENDS_IN_IPV4):
        return scope_of(IPv4Address(address.packed[12:]))
    if address.sixtofour:
        return scope_of(address.sixtofour)
    if any(embedded.is_link_local or embedded in _METADATA for embedded in _possibly_embedded(address)):
        return Scope.FORBIDDEN
    return Scope.PUBLIC if address.is_global and address in _GLOBAL_UNICAST else Scope.PRIVATE


def check_address(host: str, address: Address, allow_private: AllowPrivate) -> str | None:
    """The guard for URLs that an admin configured. Returns the reason to refuse the connection, or None.

    The reason names only `host`, so that it doesn't reveal what an internal name resolves to.
    """
    match scope_of(address):
        case Scope.FORBIDDEN:
            return (
                f"{host} is a link-local, multicast or cloud metadata address, which is always refused, "
                "whatever HANDRAIL_ALLOW_PRIVATE_URLS says."
            )
        case Scope.PRIVATE if not _is_allowed_private(host, address, allow_private):
            return (
                f"{host} is a loopback or private address. "
                "The installation's owner can allow it by adding it to HANDRAIL_ALLOW_PRIVATE_URLS."
            )
    return None


def check_fetch_address(host: str, address: Address, allow_private: AllowPrivate) -> str | None:
    """The stricter guard for `web_fetch`, whose URL comes from a model and so perhaps from an attacker.

    A private address is allowed only if the URL's own host is listed. Neither `true` nor listing the address that the
    host resolves to is enough.
    """
    if scope_of(address) is not Scope.PRIVATE:
        return check_address(host, address, allow_private)
    if not isinstance(allow_private, bool) and _normalize_host(host) in map(_normalize_host, allow_private):
        return None
    return (
        f"{host} is a loopback or private address. "
        "web_fetch reaches one only if the installation's owner lists that host in HANDRAIL_ALLOW_PRIVATE_URLS."
    )


def _is_allowed_private(host: str, address: Address, allow_private: AllowPrivate) -> bool:
    if isinstance(allow_private, bool):
        return allow_private
    return not {_normalize_host(host), str(address)}.isdisjoint(map(_normalize_host, allow_private))


def _normalize_host(host: str) -> str:
    host = host.strip("[]").removesuffix(".").lower()
    try:
        return str(ip_address(host))
    except ValueError:
        return host


def _possibly_embedded(address: IPv6Address) -> tuple[IPv4Address, ...]:
    """The IPv4 addresses that a non-public IPv6 transition address (NAT64, Teredo and the like) might embed."""
    packed = address.packed
    if address in _LOCAL_NAT64:
        # Each network chooses its prefix length, and the embedded address skips the ninth byte (RFC 6052).
        skipped = packed[:8] + packed[9:]
        return tuple(IPv4Address(skipped[start : start + 4]) for start in (6, 7, 8, 11))
    if any(address in network for network in _OBSOLETE_ENDS_IN_IPV4):
        return (IPv4Address(packed[12:]),)
    return address.teredo or ()
