"""Which addresses a tenant's URL may reach. Pure: nothing here resolves a name or opens a socket."""

from collections.abc import Callable
from enum import IntEnum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

Address = IPv4Address | IPv6Address
AllowPrivate = bool | tuple[str, ...]
"""Leave to reach private addresses: for every host, for none, or for those listed by name or address."""
Guard = Callable[[str, Address, AllowPrivate], str | None]

_METADATA = frozenset(
    map(ip_address, ("100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254", "fd20:ce::254"))
)
"""The clouds' metadata services that are not on a link-local address."""

_PROTOCOL_USE = IPv4Network("192.0.0.0/24")  # Older Pythons call most of it global.
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_ENDS_IN_IPV4 = tuple(map(IPv6Network, ("::ffff:0:0/96", "64:ff9b::/96")))
_OBSOLETE_ENDS_IN_IPV4 = tuple(map(IPv6Network, ("::/96", "::ffff:0:0:0/96")))
_LOCAL_NAT64 = IPv6Network("64:ff9b:1::/48")


class Scope(IntEnum):
    PUBLIC = 0
    PRIVATE = 1
    FORBIDDEN = 2


def scope_of(address: Address) -> Scope:
    """How far inside an address lies. An IPv6 address that carries an IPv4 one counts as what it carries."""
    if address.is_link_local or address.is_multicast or ip_address(address.packed) in _METADATA:
        return Scope.FORBIDDEN
    if isinstance(address, IPv4Address):
        return Scope.PUBLIC if address.is_global and address not in _PROTOCOL_USE else Scope.PRIVATE
    if any(address in network for network in _ENDS_IN_IPV4):
        return scope_of(IPv4Address(address.packed[12:]))
    if address.sixtofour:
        return scope_of(address.sixtofour)
    if any(carried.is_link_local or carried in _METADATA for carried in _perhaps_carried(address)):
        return Scope.FORBIDDEN
    return Scope.PUBLIC if address.is_global and address in _GLOBAL_UNICAST else Scope.PRIVATE


def check_address(host: str, address: Address, allow_private: AllowPrivate) -> str | None:
    """Why `host` may not be dialled at `address`, or None if it may. It doesn't tell what a name resolves to."""
    match scope_of(address):
        case Scope.FORBIDDEN:
            return (
                f"{host} is a link-local, multicast or cloud metadata address, which is always refused, "
                "whatever HANDRAIL_ALLOW_PRIVATE_URLS says."
            )
        case Scope.PRIVATE if not _has_leave(host, address, allow_private):
            return (
                f"{host} is a loopback or private address. "
                "The installation's owner can allow it by adding it to HANDRAIL_ALLOW_PRIVATE_URLS."
            )
    return None


def check_fetch_address(host: str, address: Address, allow_private: AllowPrivate) -> str | None:
    """For a URL that a model chose, and so perhaps a stranger. Only the host as the URL spells it can have leave."""
    if scope_of(address) is not Scope.PRIVATE:
        return check_address(host, address, allow_private)
    if not isinstance(allow_private, bool) and _spelling(host) in map(_spelling, allow_private):
        return None
    return (
        f"{host} is a loopback or private address. "
        "web_fetch reaches one only if the installation's owner lists that host in HANDRAIL_ALLOW_PRIVATE_URLS."
    )


def _has_leave(host: str, address: Address, allow_private: AllowPrivate) -> bool:
    if isinstance(allow_private, bool):
        return allow_private
    return not {_spelling(host), str(address)}.isdisjoint(map(_spelling, allow_private))


def _spelling(host: str) -> str:
    host = host.strip("[]").removesuffix(".").lower()
    try:
        return str(ip_address(host))
    except ValueError:
        return host


def _perhaps_carried(address: IPv6Address) -> tuple[IPv4Address, ...]:
    """The IPv4 addresses that a private transition address could stand for."""
    packed = address.packed
    if address in _LOCAL_NAT64:
        # The network chooses the prefix's length, and the address skips the ninth byte (RFC 6052).
        skipped = packed[:8] + packed[9:]
        return tuple(IPv4Address(skipped[start : start + 4]) for start in (6, 7, 8, 11))
    if any(address in network for network in _OBSOLETE_ENDS_IN_IPV4):
        return (IPv4Address(packed[12:]),)
    return address.teredo or ()
