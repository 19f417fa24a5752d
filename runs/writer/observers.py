"""What a batch tells those who watch the writer."""

from collections.abc import Sequence

from msgspec import Struct

from handrail_server.agents.config.snapshot import Config
from handrail_server.runs.engine.core.events import Event
from handrail_server.runs.engine.core.state import State


class ObservedEvent(Struct, frozen=True):
    config: Config
    state: State
    """Of the conversation, after the whole decision that made the event."""
    run_id: int
    """That of `state.run`, unless the run is still queued, or the decision ended it and began the next."""
    sequence: int
    event: Event


class Observer:
    """It runs on the writer's thread for every batch, so it must cost next to nothing when it has no interest."""

    def before_commit(self, observed: Sequence[ObservedEvent], now_ms: int) -> None:
        """Inside the transaction, once runs, events, asks and usage are written. An exception fails the batch."""

    def after_commit(self, observed: Sequence[ObservedEvent], now_ms: int, seconds: float) -> None:
        """`seconds` is how long the transaction took. An exception is logged."""
