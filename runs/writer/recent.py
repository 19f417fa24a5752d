"""The states that this node's writer stored last, which spare a busy run's next batch their loading."""

from collections import OrderedDict

from msgspec import Struct

from handrail.wire import MIB
from handrail_server.runs.engine.core.state import State

_MAX_BYTES = 4 * MIB
"""As stored, which is room for some 5,000 runs. They take about three times as much memory."""


class Stored(Struct, frozen=True):
    state: State
    last_sequence: int
    size: int
    transaction: int
    """PostgreSQL's id of the one that wrote it. While the row's `xmin` is that, nothing has changed the row since."""


class Recent:
    def __init__(self) -> None:
        self._stored: OrderedDict[int, Stored] = OrderedDict()
        self._bytes = 0

    def keep(self, stored: Stored) -> None:
        """Once its transaction has committed."""
        self.take(stored.state.id)
        self._stored[stored.state.id] = stored
        self._bytes += stored.size
        while self._bytes > _MAX_BYTES:
            self._bytes -= self._stored.popitem(last=False)[1].size

    def take(self, conversation_id: int) -> Stored | None:
        if stored := self._stored.pop(conversation_id, None):
            self._bytes -= stored.size
        return stored
