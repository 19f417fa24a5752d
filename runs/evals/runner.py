"""The thread that takes running evals forward. Every node has one."""

import time

from handrail_server.runs.background import BackgroundThread, log_and_continue
from handrail_server.runs.evals.models import Eval
from handrail_server.runs.evals.replay import Replay
from handrail_server.runs.writer import writer
from handrail_server.tenants.base import pubsub

_POLL_SECONDS = 2.0
_IDLE_SECONDS = 10.0


class EvalRunner(BackgroundThread):
    def __init__(self) -> None:
        super().__init__("eval runner", self._advance_all)
        self._replays: dict[int, Replay] = {}

    def on_message(self, message: pubsub.Message) -> None:
        if not isinstance(message, pubsub.Changed):
            return
        if "evals" in message.topics or (self._replays and not message.topics.isdisjoint(("config", "timers"))):
            self.wake()

    def _advance_all(self) -> float:
        began = time.monotonic()
        running = list(Eval.objects.filter(status=Eval.Status.RUNNING).order_by("id"))
        self._replays = {eval.id: self._replays.get(eval.id) or Replay() for eval in running}
        pause = _POLL_SECONDS if running else _IDLE_SECONDS
        for eval in running:
            with log_and_continue(f"advance eval {eval.id}"):
                if (due := self._replays[eval.id].advance(eval)) is not None:
                    pause = min(pause, due)
        if running and writer.is_busy():  # Live work is queueing, so it gets four fifths of the time.
            self._stopped.wait(4 * (time.monotonic() - began))
        return pause
