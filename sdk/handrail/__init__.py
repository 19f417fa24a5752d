"""The Python SDK for Handrail, a self-hosted control plane for AI agents.

- `Client` and `AsyncClient` send messages to agents, follow their runs, and manage a tenant.
- `Worker` offers your functions to agents as tools. It can also serve pydantic-ai toolsets, models and agents.

Import every public name from `handrail` itself. The manual is docs/reference/sdk.md.

The code of the clients is in `client/`, and that of the worker in `worker/`. `ai/` connects the worker to pydantic-ai.
The modules beside them, such as `wire`, are shared with the server.
"""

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
    Conversation,
    Event,
    Found,
    GivenApproval,
    Grant,
    Group,
    Invitation,
    Key,
    Member,
    ModelRequest,
    NeededApprovals,
    Notification,
    Pause,
    Run,
    RunFile,
    RunInput,
    StoredFile,
    Tenant,
    TextDelta,
    TextSource,
    Usage,
    WaitingFor,
)
from handrail.files import File
from handrail.worker.context import ApprovalRequired, Context, Deferred, OutcomeUnknown, ToolError

if TYPE_CHECKING:
    from handrail.client.async_client import AsyncClient
    from handrail.client.calls import Call, CallCount, CallExport, CallFilters
    from handrail.client.end_users import Erasure
    from handrail.client.evals import CheckResult, Eval, EvalCase, EvalEstimate, EvalOptions, EvalTotals
    from handrail.client.suites import Check, FileDraft, SuggestedCheck, Suite, SuiteRun
    from handrail.client.sync_client import Client
    from handrail.client.tokens import Token
    from handrail.client.versions import AgentVersion, Feedback, VersionStats
    from handrail.worker.connection import Refused
    from handrail.worker.worker import Worker
else:
    # These load on first use, so that a client never imports websockets and a worker needn't import httpx2.
    _LAZY_MODULES = {
        "AsyncClient": "client.async_client",
        **dict.fromkeys(("Call", "CallCount", "CallExport", "CallFilters"), "client.calls"),
        "Client": "client.sync_client",
        "Erasure": "client.end_users",
        **dict.fromkeys(("Eval", "EvalCase", "EvalEstimate", "EvalOptions", "EvalTotals"), "client.evals"),
        "Refused": "worker.connection",
        "Token": "client.tokens",
        **dict.fromkeys(("Check", "FileDraft", "SuggestedCheck", "Suite", "SuiteRun"), "client.suites"),
        "CheckResult": "client.evals",
        "AgentVersion": "client.versions",
        "Feedback": "client.versions",
        "VersionStats": "client.versions",
        "Worker": "worker.worker",
    }

    def __getattr__(name):
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'handrail' has no attribute {name!r}")
        return getattr(importlib.import_module(f"handrail.{_LAZY_MODULES[name]}"), name)


__all__ = [
    "AgentVersion",
    "Applied",
    "ApprovalRequired",
    "Ask",
    "AsyncClient",
    "Call",
    "CallCount",
    "CallExport",
    "CallFilters",
    "Change",
    "Check",
    "CheckResult",
    "Client",
    "Conflict",
    "Context",
    "Conversation",
    "Deferred",
    "Erasure",
    "Eval",
    "EvalCase",
    "EvalEstimate",
    "EvalOptions",
    "EvalTotals",
    "Event",
    "Feedback",
    "File",
    "FileDraft",
    "Forbidden",
    "Found",
    "GivenApproval",
    "Grant",
    "Group",
    "HandrailError",
    "Invalid",
    "Invitation",
    "Key",
    "Member",
    "ModelRequest",
    "NeededApprovals",
    "NotFound",
    "Notification",
    "OutcomeUnknown",
    "Pause",
    "Refused",
    "Run",
    "RunFile",
    "RunInput",
    "StoredFile",
    "SuggestedCheck",
    "Suite",
    "SuiteRun",
    "Tenant",
    "TextDelta",
    "TextSource",
    "Token",
    "ToolError",
    "Unauthorized",
    "Unavailable",
    "Usage",
    "VersionStats",
    "WaitTimeout",
    "WaitingFor",
    "Worker",
]
