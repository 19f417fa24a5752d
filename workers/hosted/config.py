"""The settings that a node gives its hosted worker.

They arrive as one JSON line on stdin, so that `ps` can't show the token.
"""

from msgspec import Struct

from handrail.wire import MIB
from handrail_server.workers.hosted.address_guard import AllowPrivate

GC_THRESHOLDS = (20_000, 20, 20)
"""All of a node's processes collect garbage less often than Python would.

A model call, a batch of the writer or a page creates thousands of objects, nearly all short-lived.
"""


class BadSetting(Exception):
    """A network setting is invalid. Nothing can be sent until the installation's owner corrects it."""


class NetworkConfig(Struct, frozen=True, kw_only=True):
    """The installation's settings for outbound traffic."""

    allow_private: AllowPrivate = False
    proxy: str | None = None
    ca_bundle: str | None = None

    def __repr__(self) -> str:
        return type(self).__name__  # The fields may include a proxy's password and the worker's token.


class WorkerConfig(NetworkConfig, frozen=True, kw_only=True):
    url: str
    token: str
    max_frame: int = 16 * MIB
    providers: tuple[str, ...] = ()
    """The model providers that the vault uses, whose libraries are imported at start.

    An import takes seconds, which would delay a call that this worker takes over from a dead node.
    """
