"""A batch's charges, added to the day's usage in the transaction that settles their calls."""

import secrets
from collections import defaultdict

from handrail_server.runs import bulk, models
from handrail_server.runs.engine.events import AttemptCharged, Compacted, LlmResponse
from handrail_server.tenants.clock import to_datetime

Charge = LlmResponse | Compacted | AttemptCharged

_KEY = ("tenant_id", "day", "agent_id", "model", "writer")
_COST = models.Usage.FIGURES.index("cost")
_WRITER = secrets.randbelow(2**31)


class Ledger:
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
