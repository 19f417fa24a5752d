"""The library with which workers and clients talk to a Handrail server. docs/sdk.md is its manual."""

import importlib
from typing import TYPE_CHECKING

from handrail.calls import ApprovalRequired, Context, Deferred, ToolError

if TYPE_CHECKING:
    from handrail.worker import Worker
else:
    # A client needs no sockets and a worker no HTTP, so each loads when it is first named.
    _HOMES = {"Worker": "worker"}

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'handrail' has no attribute {name!r}")
        return getattr(importlib.import_module(f"handrail.{_HOMES[name]}"), name)


__all__ = ["ApprovalRequired", "Context", "Deferred", "ToolError", "Worker"]
