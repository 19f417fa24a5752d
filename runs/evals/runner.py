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
        self._next_pass_at: dict[int, float] = {}
        """By eval. Before then, only a change in its tenant can give it work."""
        self._tenants: set[int] = set()
        """The tenants that have a running eval."""
        self._changed: set[int] = set()

    def on_message(self, message: pubsub.Message) -> None:
        if not isinstance(message, pubsub.Changed):
            return
        has_evals = self._tenants and (message.tenant_id in self._tenants or message.tenant_id == pubsub.EVERY_TENANT)
        if "evals" in message.topics or (has_evals and not message.topics.isdisjoint(("config", "timers"))):
            self._changed.add(message.tenant_id)
            self.wake()

    def _advance_all(self) -> float:
        began = time.monotonic()
        changed = {self._changed.pop() for _ in range(len(self._changed))}
        running = list(Eval.objects.filter(status=Eval.Status.RUNNING).order_by("id"))
        self._tenants = {eval.tenant_id for eval in running}
        self._replays = {eval.id: self._replays.get(eval.id) or Replay() for eval in running}
        self._next_pass_at = {eval.id: self._next_pass_at.get(eval.id, 0) for eval in running}
        for eval in running:
            if began < self._next_pass_at[eval.id] and changed.isdisjoint((eval.tenant_id, pubsub.EVERY_TENANT)):
                continue
            self._next_pass_at[eval.id] = began + _POLL_SECONDS
            with log_and_continue(f"advance eval {eval.id}"):
                if (due := self._replays[eval.id].advance(eval)) is not None:
                    self._next_pass_at[eval.id] = time.monotonic() + min(due, _POLL_SECONDS)
        if running and writer.is_busy():  # Live work is queueing, so it gets four fifths of the time.
            self._stopped.wait(4 * (time.monotonic() - began))
        return max(min(self._next_pass_at.values()) - time.monotonic(), 0) if running else _IDLE_SECONDS
