"""Caches the messages of recent runs, so that the server sends only the new ones with each model task."""

from collections import OrderedDict

from msgspec.structs import replace

from handrail.wire import MIB, Message, ModelTask


class MessageCache:
    """The histories of the most recently used runs, up to `max_bytes` in total."""

    def __init__(self, max_bytes: int = 64 * MIB) -> None:
        self._histories: OrderedDict[int, tuple[list[Message], int]] = OrderedDict()
        self._max_bytes = max_bytes
        self._bytes = 0

    def complete(self, task: ModelTask, frame_bytes: int) -> ModelTask | None:
        """Returns the task with its full history.

        Returns None if the task's delta needs a history that is not cached.
        """
        if (run_id := task.run_id) is None or task.purpose:  # A request for a summary is not the run's history.
            return task
        known, size = self._histories.pop(run_id, ([], 0))
        self._bytes -= size
        if (delta := task.messages_delta) is None:
            size = frame_bytes
        elif delta.base_count == len(known):
            task = replace(task, messages=known[delta.drop :] + delta.append, messages_delta=None)
            size += frame_bytes
        else:
            return None
        self._histories[run_id] = (task.messages, size)
        self._bytes += size
        while self._bytes > self._max_bytes:
            self._bytes -= self._histories.popitem(last=False)[1][1]
        return task
