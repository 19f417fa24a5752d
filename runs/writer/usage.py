"""A batch's charges, added to the day's usage in the transaction that settles their calls.

JOINED: Each run's part in the usage of its tree: the stored rows, under what this batch has changed.
"""

import secrets
from collections import defaultdict

import msgspec

from handrail_server.runs import bulk, models
from handrail_server.runs.engine.core.events import AttemptCharged, Compacted, LlmResponse
from handrail_server.runs.engine.core.state import Run
from handrail_server.runs.engine.limits.amounts import Amount, RunUsage, TreeUsage
from handrail_server.tenants.base.clock import to_datetime

Charge = LlmResponse | Compacted | AttemptCharged

_KEY = ("tenant_id", "day", "agent_id", "model", "writer")
_COST = models.Usage.FIGURES.index("cost")
_WRITER = secrets.randbelow(2**31)


class UsageLedger:
    def __init__(self) -> None:
        self._charges: defaultdict[tuple[int, int, str], list[tuple[int, ...]]] = defaultdict(list)
        self._spent: dict[int, int] = {}

    def spent(self, tenant_id: int, now_ms: int) -> int:
        """In this month, with the batch's own charges. Other nodes may add to it, so only the gate's figure binds."""
        if tenant_id not in self._spent:
            sql = "SELECT coalesce(sum(cost), 0) FROM runs_usage WHERE tenant_id = %s AND day >= %s"
            stored = int(bulk.query(sql, tenant_id, to_datetime(now_ms).date().replace(day=1).isoformat())[0][0])
            unwritten = (charges for (id, _, _), charges in self._charges.items() if id == tenant_id)
            self._spent[tenant_id] = stored + sum(figures[_COST] for charges in unwritten for figures in charges)
        return self._spent[tenant_id]

    def charge(self, tenant_id: int, agent_id: int, model: str, event: Charge) -> None:
        if not isinstance(event, AttemptCharged) and event.late:
            return
        usage = event.usage
        tokens = (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
        figures = (1, *tokens, event.cost or 0, int(event.cost is None))
        self._charges[tenant_id, agent_id, model].append(figures)
        if tenant_id in self._spent:
            self._spent[tenant_id] += figures[_COST]

    def flush(self, writes: bulk.Writes, at: str) -> None:
        day, writer = at[:10], _WRITER if bulk.on_postgres() else 0
        rows = [
            dict(zip(_KEY, (tenant_id, day, agent_id, model, writer), strict=True))
            | dict(zip(models.Usage.FIGURES, map(sum, zip(*charges, strict=True)), strict=True))
            for (tenant_id, agent_id, model), charges in self._charges.items()
        ]
        writes.add_to(models.Usage, rows, _KEY)
        self._charges.clear()


_read_lineage = msgspec.json.Decoder(tuple[int, ...]).decode


class TreeShares:
    """A tree is read at most once in a batch, which holds its lock."""

    def __init__(self) -> None:
        self._changed: defaultdict[int, dict[int, tuple[int, Run]]] = defaultdict(dict)
        self._shares: dict[int, TreeUsage] = {}
        self._held: dict[int, dict[int, tuple[int, str]]] = {}

    def note(self, conversation_id: int, run: Run) -> None:
        root_run_id = run.origin.root_run_id
        self._changed[root_run_id][run.id] = (conversation_id, run)
        if root_run_id in self._shares:
            self._shares[root_run_id].put(run.id, run.share)
        if root_run_id in self._held:
            self._note_hold(conversation_id, run)

    def of_tree(self, root_run_id: int) -> TreeUsage:
        if root_run_id not in self._shares:
            rows = bulk.query(
                "SELECT id, lineage, reserved_tokens, reserved_cost, requests, tool_calls, "
                "input_tokens + output_tokens, cost FROM runs_run WHERE root_run_id = %s",
                root_run_id,
            )
            shares = {
                id: RunUsage(_read_lineage(lineage), Amount(*used), Amount(int(tokens > 0), 0, tokens, cost))
                for id, lineage, tokens, cost, *used in rows
            } | {id: run.share for id, (_, run) in self._changed[root_run_id].items()}
            self._shares[root_run_id] = TreeUsage(shares.items())
        return self._shares[root_run_id]

    def held(self, root_run_id: int, reason: str) -> list[int]:
        if root_run_id not in self._held:
            sql = "SELECT id, conversation_id, held_for FROM runs_run WHERE root_run_id = %s AND held_for IS NOT NULL"
            self._held[root_run_id] = {row[0]: (row[1], row[2]) for row in bulk.query(sql, root_run_id)}
            for conversation_id, run in self._changed[root_run_id].values():
                self._note_hold(conversation_id, run)
        return [id for _, (id, held_for) in sorted(self._held[root_run_id].items()) if held_for == reason]

    def _note_hold(self, conversation_id: int, run: Run) -> None:
        held = self._held[run.origin.root_run_id]
        if run.held_for:
            held[run.id] = (conversation_id, run.held_for)
        else:
            held.pop(run.id, None)
