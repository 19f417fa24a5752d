"""Handrail's database backend for PostgreSQL. Django loads it from `base.py`."""

from contextvars import ContextVar
from typing import Protocol


class Quota(Protocol):
    def acquire(self, timeout: float) -> bool: ...
    def release(self) -> None: ...


connection_quota: ContextVar[Quota | None] = ContextVar("connection_quota", default=None)
"""If it is set, a thread must acquire it before taking a pooled connection, and holds it until that is given back."""
