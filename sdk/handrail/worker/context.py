"""What a tool is told about its call, and what it can raise in place of a result."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from handrail.wire import ModelTask, ToolTask


@dataclass(frozen=True, kw_only=True)
class Context:
    """Given to a tool's parameter that has this type. The model neither sees nor sets it.

    Every field has a default, so that a test can call a tool with only those that it reads.
    """

    run_id: int = 0
    agent_id: int = 0
    tenant: str = ""
    conversation_key: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """As sent with the message that began the run, or its root."""
    idempotency_key: str = ""
    """The same for every attempt at this call, and for no other call."""
    approved: bool = False
    """A person has approved this call, with these arguments."""
    traceparent: str = ""
    """The W3C header that puts a request of yours under this call in its trace."""
    cancelled: threading.Event = field(default_factory=threading.Event, repr=False, compare=False)
    """Set on a cancel or a timeout. Nothing can stop a sync function, so a long one should check it or wait on it."""


def context_for_task(task: ModelTask | ToolTask) -> Context:
    return Context(
        run_id=task.run_id or 0,
        agent_id=task.agent_id or 0,
        tenant=task.tenant,
        conversation_key=task.conversation_key,
        metadata=task.metadata,
        # The rest of a task's id counts the attempts.
        idempotency_key=task.idempotency_key if isinstance(task, ToolTask) else task.task_id.rpartition("-")[0],
        approved=isinstance(task, ToolTask) and task.approved,
        traceparent=task.traceparent,
    )


class ToolError(Exception):
    """Fails the call. The model reads the text, so say what it can do instead."""


class OutcomeUnknown(Exception):
    """The tool can't tell whether it took effect, so the call counts as lost. Whoever decides reads the text."""


class ApprovalRequired(Exception):
    """Asks a person first. If they approve, the function is called anew, with `Context.approved` set."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason


class Deferred(Exception):
    """Leaves the call open, until `Client.deliver` brings a result for its `Context.idempotency_key`."""
