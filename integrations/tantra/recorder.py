"""Folding a conversation's events as the engine would, and handing them to the writer's rows."""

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
    """It only ever calls `Rows.flush`. So no task is queued, no usage is charged, and no observer hears of it."""

    def __init__(
        self, home: ConversationRef, agent_id: int, key: str | None, config: Config, ids: IdAllocator, span: range
    ) -> None:
        self.home, self.ids = home, ids
        self.state = State(home.conversation_id, agent_id)
        self.now = span.start
        self.sizes: dict[Place, int] = {}
        """Of the messages that its model is shown."""
        self._config, self._last, self._run_id = config, span.stop, 0
        self._input: Input = StartQueuedRun()
        self._events: list[tuple[int, Event]] = []
        self._effects: list[Effect] = []
        self._rows = Rows()
        self._rows.at = bulk.timestamp(self.now)
        self._rows.add_conversation(home, agent_id, key)

    @property
    def run(self) -> Run:
        assert self.state.run
        return self.state.run

    def begin(self, start: StartRun) -> None:
        self._input, self._run_id = start, start.run_id

    def record(self, event: Event, *effects: Effect) -> None:
        self.state = apply(self.state, event)
        self._events.append((self._run_id, event))
        self._effects += effects
        if place := getattr(event, "place", None):
            self.sizes[place] = size_of(event.message)  # type: ignore[attr-defined]

    def reach(self, ms: int) -> None:
        """What follows happened no sooner than this."""
        if (ms := min(ms, self._last)) > self.now:
            self._hand_over()
            self.now, self._rows.at = ms, bulk.timestamp(ms)

    def write(self) -> None:
        self._hand_over()
        self._rows.flush()
        self._rows.observed.clear()

    def _hand_over(self) -> None:
        if self._events:
            self._rows.take(self.home, self._input, Decision(self._events, self._effects, self.state), self._config)
            self._input, self._events, self._effects = StartQueuedRun(), [], []
