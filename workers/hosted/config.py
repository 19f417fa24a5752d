"""What a node tells its hosted worker: one JSON line on stdin, where `ps` can't show the token."""

from msgspec import Struct

from handrail.wire import MIB
from handrail_server.workers.hosted.address_guard import AllowPrivate


class BadSetting(Exception):
    """Nothing can be sent until the installation's owner has corrected it."""


class NetworkConfig(Struct, frozen=True, kw_only=True):
    """The installation's settings for outbound traffic."""

    allow_private: AllowPrivate = False
    proxy: str | None = None
    ca_bundle: str | None = None

    def __repr__(self) -> str:
        return type(self).__name__  # A proxy's URL may hold a password, and a launch holds the token.


class WorkerConfig(NetworkConfig, frozen=True, kw_only=True):
    url: str
    token: str
    max_frame: int = 16 * MIB
    providers: tuple[str, ...] = ()
    """Those in the vault. They take seconds to load, which a call that is taken over from a dead node can't spare."""
