"""The ids of tasks and of trace spans. Both are computed from the run, so any node can name them without a lookup."""

import hashlib
import re
from functools import lru_cache

from handrail.wire import Value
from handrail_server.runs.engine.core.state import Call, Run
from handrail_server.runs.engine.core.waits import OnCaller, OnTask

_TASK_ID = re.compile(r"(\d{1,18})-([a-z0-9]{1,12})-([0-9a-f]{16})-(\d{1,9})", re.ASCII)
_MODEL = "model"
_RELEASE = "modelr"
RUN_SPAN = "run"


class TaskId(Value, frozen=True):
    """Names one attempt at one call of one run, so that even a very late result finds its call.

    The signature keeps a worker from answering a task that it was never sent. It also makes the id unique: run ids can
    repeat after a restore from a backup, but the runs' secrets don't.
    """

    run_id: int
    subject: str
    """A tool call's id, or `modelN` for the run's Nth model call. `modelrN` releases that reply's calls."""
    signature: str
    attempt: int

    @classmethod
    def of(cls, run: Run, call: Call | None = None) -> "TaskId":
        """The id of the current attempt at the tool call. With no call, that of the run's model call."""
        if call:
            subject, attempt = call.id, call.attempt
        else:
            assert run.request, "there is no model call"
            subject, attempt = f"{_MODEL}{run.model_calls}", run.request.attempt
        return cls(run.origin.run_id, subject, _sign(run.origin.secret, subject), attempt)

    @classmethod
    def of_release(cls, run: Run, call: Call) -> "TaskId":
        """The id of the task that takes a released call to its served agent. The calls of one release share it."""
        subject = f"{_RELEASE}{run.model_calls}"
        return cls(run.origin.run_id, subject, _sign(run.origin.secret, subject), call.attempt)

    @classmethod
    def parse(cls, text: str) -> "TaskId | None":
        match = _TASK_ID.fullmatch(text)
        return cls(int(match[1]), match[2], match[3], int(match[4])) if match else None

    @property
    def is_model_call(self) -> bool:
        return self.subject.startswith(_MODEL)

    @property
    def is_release(self) -> bool:
        """Such a task travels as a model call does, so `is_model_call` is true too."""
        return self.subject.startswith(_RELEASE)

    @property
    def key(self) -> str:
        """The idempotency key, which all attempts at a call share."""
        return f"{self.run_id}-{self.subject}-{self.signature}"

    def is_signed_with(self, secret: str) -> bool:
        return self.signature == _sign(secret, self.subject)

    def __str__(self) -> str:
        return f"{self.run_id}-{self.subject}-{self.signature}-{self.attempt}"


def open_tasks(run: Run) -> list[TaskId]:
    """The run's tasks that have a row in the task table, whether they are queued or a worker holds them."""
    tasks = [TaskId.of(run, call) for call in run.calls if isinstance(call.on, OnTask)]
    if run.request and run.request.is_sent:
        tasks.append(TaskId.of(run))
    elif run.calls and isinstance(run.calls[0].on, OnCaller) and run.is_served:
        tasks.append(TaskId.of_release(run, run.calls[0]))
    return tasks


@lru_cache(maxsize=4096)
def _sign(secret: str, subject: str) -> str:
    return hashlib.blake2b(subject.encode(), key=secret.encode(), digest_size=8).hexdigest()


def span_id(trace_id: str, run_id: int, subject: object) -> str:
    """`subject` is `RUN_SPAN`, a tool call's id, `step_span(N)`, or the sequence number of the span's last event."""
    return hashlib.blake2b(f"{trace_id}:{run_id}:{subject}".encode(), digest_size=8).hexdigest()


def step_span(step: int) -> str:
    """The subject of the span for the model call that gave the step its reply."""
    return f"step:{step}"
