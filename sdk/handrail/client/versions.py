"""Feedback on runs, and the requests that compare and restore an agent's versions."""

from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct

from handrail.client.exchange import Plan
from handrail.client.routes import Routes

Thumb = Literal["up", "down"]


class Feedback(Struct, frozen=True, kw_only=True):
    """What one giver says about a run."""

    run_id: int
    thumb: Thumb
    comment: str | None
    source: str
    """`user` for the run's end user, `member` or `key`."""
    given_by: str
    inserted_at: datetime
    updated_at: datetime


class VersionStats(Struct, frozen=True, kw_only=True):
    """How a version's latest runs went. Each figure comes with the number of runs behind it."""

    runs: int
    is_sample: bool
    """Whether the version may have earlier runs, which were not counted."""
    finished: int
    """The runs that completed or failed. `failed` and `denied` are out of these."""
    cancelled: int
    live: int
    spanned_change: int
    failed: int
    denied: int
    denied_by_rule: int
    index_behind: bool
    priced: int
    mean_cost_usd: Decimal | None
    """Of the `priced` runs."""
    completed: int
    median_seconds: float | None
    """Of the `completed` runs, without their waits for people."""
    waited: int
    median_wait_seconds: float | None
    thumbs_up: int
    thumbs_down: int
    rated: int


class AgentVersion(Struct, frozen=True, kw_only=True):
    """One saved definition of an agent."""

    version: int
    definition: dict[str, Any]
    changed: list[str]
    """The keys that differ from the version before."""
    stats: VersionStats
    saved_by: str
    inserted_at: datetime


class _Restored(Struct):
    version: int


def list_versions(routes: Routes, agent: str | int, limit: int | None) -> Plan[list[AgentVersion]]:
    agent_id = yield from routes.agent_id(agent)
    return list((yield from routes.search(f"/agents/{agent_id}/versions", AgentVersion, limit)))


def restore_version(routes: Routes, agent: str | int, number: int, if_version: int | None, force: bool) -> Plan[int]:
    agent_id = yield from routes.agent_id(agent)
    path = f"/agents/{agent_id}/versions/{number}/restore"
    return (yield from routes.create(path, _Restored, None, if_version=if_version, force=force)).version
