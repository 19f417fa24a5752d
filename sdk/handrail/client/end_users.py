"""Exporting and erasing an end user: what is returned, and the plans that both clients run."""

from datetime import datetime
from pathlib import Path

from msgspec import Struct

from handrail.client.exchange import Plan, Request, exchange, receive
from handrail.client.routes import Routes, path_segment
from handrail.client.transfers import partial_file


class Erasure(Struct, frozen=True, kw_only=True):
    """How much an erasure removed, or would remove."""

    dry_run: bool
    conversations: int
    runs: int
    live_runs: int
    asks: int
    calls: int
    files: int
    shared_files: int
    """The files that stay, because someone else's run has them too."""
    memories: int
    notifications: int
    audit_entries: int
    audit_target: str
    """The `target` of this user's exports and erasures in the audit log."""
    erased_at: datetime | None
    """When the user was last erased, if the audit log says."""
    unfinished: bool
    """An erasure has begun, and is still under way or was interrupted."""


class _Reply(Struct):
    data: Erasure


def export(routes: Routes, user: str, to: Path) -> Plan[Path]:
    with partial_file(to) as partial:
        yield from receive(_path_of(user), partial.content, None, routes.retry_for)
        return partial.finish("end-user.json")


def erase(routes: Routes, user: str, dry_run: bool, force: bool) -> Plan[Erasure]:
    request = Request("DELETE", _path_of(user), {"dry_run": dry_run, "force": force})
    return (yield from exchange(request, _Reply, routes.retry_for)).data


def _path_of(user: str) -> str:
    if not user:
        raise ValueError("user must not be empty")
    return f"/end-users/{path_segment(user)}"
