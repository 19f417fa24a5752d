"""A task's id says which attempt at which call it is, so that even a very late result finds its run.

The signature is the id's random part: run ids can repeat after a restore, but the secrets of runs don't. It also keeps
a worker from answering a task that it was never sent.

JOINED: The ids of a trace's spans. They are derived, so that any node can name a span that another has begun.
"""

import hashlib
import re
from functools import lru_cache

from handrail.wire import Value
from handrail_server.runs.engine.core.state import Call, Run
from handrail_server.runs.engine.core.waits import OnTask

_FORM = re.compile(r"(\d{1,18})-([a-z0-9]{1,12})-([0-9a-f]{16})-(\d{1,9})", re.ASCII)
_MODEL = "model"


class TaskId(Value, frozen=True):
    run_id: int
    subject: str
    """A tool call's id, or `modelN` for the run's Nth model call."""
    signature: str
    attempt: int

    @classmethod
    def of(cls, run: Run, call: Call | None = None) -> "TaskId":
        """The current attempt at a tool call or, with none, at the run's model call."""
        if call:
            subject, attempt = call.id, call.attempt
        else:
            assert run.request, "there is no model call"
            subject, attempt = f"{_MODEL}{run.model_calls}", run.request.attempt
        return cls(run.origin.run_id, subject, _sign(run.origin.secret, subject), attempt)

    @classmethod
    def parse(cls, text: str) -> "TaskId | None":
        match = _FORM.fullmatch(text)
        return cls(int(match[1]), match[2], match[3], int(match[4])) if match else None

    @property
    def is_model_call(self) -> bool:
        return self.subject.startswith(_MODEL)

    @property
    def key(self) -> str:
        """The idempotency key, which all attempts at a call share."""
        return f"{self.run_id}-{self.subject}-{self.signature}"

    def is_signed_with(self, secret: str) -> bool:
        return self.signature == _sign(secret, self.subject)

    def __str__(self) -> str:
        return f"{self.run_id}-{self.subject}-{self.signature}-{self.attempt}"


def open_tasks(run: Run) -> list[TaskId]:
    """Exactly these have a row in the queue."""
    tasks = [TaskId.of(run, call) for call in run.calls if isinstance(call.on, OnTask)]
    if run.request and run.request.is_sent:
        tasks.append(TaskId.of(run))
    return tasks


@lru_cache(maxsize=4096)
def _sign(secret: str, subject: str) -> str:
    return hashlib.blake2b(subject.encode(), key=secret.encode(), digest_size=8).hexdigest()


RUN_SPAN = "run"


def span_id(trace_id: str, run_id: int, subject: object) -> str:
    """`subject` is `RUN_SPAN`, a tool call's id, `of_step(N)`, or the sequence of the event that ends the span."""
    return hashlib.blake2b(f"{trace_id}:{run_id}:{subject}".encode(), digest_size=8).hexdigest()


def step_span(step: int) -> str:
    """For the model call that gave the step its reply."""
    return f"step:{step}"
