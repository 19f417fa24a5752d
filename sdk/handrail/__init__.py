"""The library with which workers and clients talk to a Handrail server. docs/reference/sdk.md is its manual."""

import importlib
from typing import TYPE_CHECKING

from handrail.client.errors import (
    Conflict,
    Forbidden,
    HandrailError,
    Invalid,
    NotFound,
    Unauthorized,
    Unavailable,
    WaitTimeout,
)
from handrail.client.records import (
    Applied,
    Ask,
    Change,
    Event,
    Grant,
    Invitation,
    Key,
    Member,
    ModelRequest,
    Run,
    RunInput,
    Tenant,
    TextDelta,
    Usage,
    WaitingFor,
)
from handrail.worker.context import ApprovalRequired, Context, Deferred, OutcomeUnknown, ToolError

if TYPE_CHECKING:
    from handrail.client.async_client import AsyncClient
    from handrail.client.sync_client import Client
    from handrail.worker.connection import Refused
    from handrail.worker.worker import Worker
else:
    # A client needs no sockets and a worker no HTTP, so each loads when it is first named.
    _HOMES = {
        "AsyncClient": "client.async_client",
        "Client": "client.sync_client",
        "Refused": "worker.connection",
        "Worker": "worker.worker",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'handrail' has no attribute {name!r}")
        return getattr(importlib.import_module(f"handrail.{_HOMES[name]}"), name)


__all__ = [
    "Applied",
    "ApprovalRequired",
    "Ask",
    "AsyncClient",
    "Change",
    "Client",
    "Conflict",
    "Context",
    "Deferred",
    "Event",
    "Forbidden",
    "Grant",
    "HandrailError",
    "Invalid",
    "Invitation",
    "Key",
    "Member",
    "ModelRequest",
    "NotFound",
    "OutcomeUnknown",
    "Refused",
    "Run",
    "RunInput",
    "Tenant",
    "TextDelta",
    "ToolError",
    "Unauthorized",
    "Unavailable",
    "Usage",
    "WaitTimeout",
    "WaitingFor",
    "Worker",
]
