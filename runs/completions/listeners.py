"""Says whether a reply still has a request that waits for it, and lets an equal request take up one that has none.

A node knows its own listeners exactly. Another node's count for as long as that node's lease does.
"""

import secrets
from datetime import datetime, timedelta
from weakref import WeakValueDictionary

from handrail_server.runs import bulk
from handrail_server.runs.completions.models import Completion
from handrail_server.runs.engine.core.state import ENDINGS
from handrail_server.runs.models import Ask, Run
from handrail_server.tenants.base import clock
from handrail_server.tenants.vault import node_key_check

KEPT_FOR = timedelta(minutes=10)
"""How long the answer of a run that has ended can be taken up. Later, an equal request wants a fresh one."""
KEPT_AFTER_ASK_FOR = timedelta(hours=24)
"""Replaces `KEPT_FOR` if people have decided something in the run."""

_MAX_CANDIDATES = 500

_open: "WeakValueDictionary[str, Listener]" = WeakValueDictionary()


class ListenerInDoubt(Exception):
    """An equal request waits for people on another node, which may have been killed. Try again shortly."""


class Listener:
    """One open request. It listens until it is closed, or until nothing refers to it."""

    def __init__(self) -> None:
        assert node_key_check.own_lease
        self.id, self.node_id = secrets.token_hex(8), node_key_check.own_lease.id
        self._first_seen_expiry: dict[int, datetime] = {}
        _open[self.id] = self

    @property
    def is_open(self) -> bool:
        return self.id in _open

    def close(self) -> None:
        """Tells this node at once. `tell_other_nodes` tells the others."""
        _open.pop(self.id, None)

    def tell_other_nodes(self, reply_id: str) -> None:
        if bulk.on_postgres():
            Completion.objects.filter(id=reply_id, listener=self.id).update(listener=None, node_id=None)

    def take_up(self, fingerprint: str) -> Completion | None:
        """Becomes the listener of an unreleased reply to an equal request, if one has no listener."""
        sql = (
            f"SELECT id, run_id, listener, node_id FROM runs_completion WHERE fingerprint = %s LIMIT {_MAX_CANDIDATES}"
        )
        if not (rows := [row for row in bulk.query(sql, fingerprint) if row[2] not in _open]):
            return None
        runs = Run.objects.only("state", "ended_at").in_bulk([row[1] for row in rows])
        others = dict(node_key_check.running_nodes().exclude(id=self.node_id).values_list("id", "expires_at"))
        is_in_doubt = False
        # A reply that people have decided comes before one that still waits for them.
        for id, run_id, listener, node_id in sorted(rows, key=lambda row: _order(runs.get(row[1]))):
            unchanged = Completion.objects.filter(id=id, fingerprint=fingerprint, listener=listener)
            if node_id in others:
                has_renewed = self._first_seen_expiry.setdefault(node_id, others[node_id]) < others[node_id]
                is_in_doubt = is_in_doubt or (not has_renewed and _has_asked(run_id))
            elif not _has_reply_to_give(runs.get(run_id)):
                unchanged.update(fingerprint=None)
            elif unchanged.update(listener=self.id, node_id=self.node_id):
                return Completion.objects.filter(id=id).first()
        if is_in_doubt:
            raise ListenerInDoubt
        return None


def _order(run: Run | None) -> tuple[bool, int]:
    return (run.state in ("waiting", "deferred"), run.id) if run else (True, 0)


def _has_asked(run_id: int) -> bool:
    return Ask.objects.filter(run__root_run_id=run_id).exists()


def _has_reply_to_give(run: Run | None) -> bool:
    if run is None or run.ended_at is None or run.state != "completed":
        return run is not None and run.state not in (*ENDINGS, "cancelling")
    age = clock.now() - run.ended_at
    return age < KEPT_FOR or (age < KEPT_AFTER_ASK_FOR and _has_asked(run.id))
