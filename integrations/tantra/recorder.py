"""Applies imported events to a conversation's state as the engine would, and stores them."""

from handrail_server.agents.config.snapshot import Config
from handrail_server.runs import bulk
from handrail_server.runs.engine.core.apply import apply
from handrail_server.runs.engine.core.effects import Effect
from handrail_server.runs.engine.core.events import Event
from handrail_server.runs.engine.core.inputs import Input, StartQueuedRun, StartRun
from handrail_server.runs.engine.core.state import Run, State
from handrail_server.runs.engine.decide import Decision
from handrail_server.runs.engine.model.transcript import Place, size_of
from handrail_server.runs.tasks.queue import ConversationRef
from handrail_server.runs.writer.rows import Rows
from handrail_server.runs.writer.world import IdAllocator


class EventRecorder:
    """Records the events of one conversation.

    It calls only `Rows.flush`, and not the rest of the writer. So no task is queued, no usage is charged, and no
    observer runs.
    """

    def __init__(
        self,
        conversation: ConversationRef,
        agent_id: int,
        key: str | None,
        config: Config,
        ids: IdAllocator,
        span: range,
    ) -> None:
        """`span` is the session's lifetime in milliseconds. Every event gets a time within it."""
        self.conversation, self.ids = conversation, ids
        self.state = State(conversation.id, agent_id)
        self.now = span.start
        self.sizes: dict[Place, int] = {}
        """The sizes of the messages that the model would be sent, which compaction needs."""
        self._config, self._end_ms, self._run_id = config, span.stop, 0
        self._input: Input = StartQueuedRun()
        self._events: list[tuple[int, Event]] = []
        self._effects: list[Effect] = []
        self._rows = Rows()
        self._rows.at = bulk.timestamp(self.now)
        self._rows.add_conversation(conversation, agent_id, key)

    @property
    def run(self) -> Run:
        assert self.state.run
        return self.state.run

    def begin(self, start: StartRun) -> None:
        """Makes the following events belong to this run."""
        self._input, self._run_id = start, start.run_id

    def record(self, event: Event, *effects: Effect) -> None:
        self.state = apply(self.state, event)
        self._events.append((self._run_id, event))
        self._effects += effects
        if place := getattr(event, "place", None):
            self.sizes[place] = size_of(event.message)  # type: ignore[attr-defined]

    def advance_to(self, ms: int) -> None:
        """Moves the time of the following events forward to `ms`. It never moves back, or past the session's end."""
        if (ms := min(ms, self._end_ms)) > self.now:
            self._pass_to_rows()
            self.now, self._rows.at = ms, bulk.timestamp(ms)

    def write(self) -> None:
        self._pass_to_rows()
        self._rows.flush()
        self._rows.observed.clear()

    def _pass_to_rows(self) -> None:
        if self._events:
            self._rows.take(
                self.conversation, self._input, Decision(self._events, self._effects, self.state), self._config
            )
            self._input, self._events, self._effects = StartQueuedRun(), [], []
