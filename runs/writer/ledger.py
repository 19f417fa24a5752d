"""A batch's charges, added to the day's usage in the transaction that settles their calls."""

import secrets
from collections import defaultdict

from runs import bulk, models
from runs.engine.events import AttemptCharged, Compacted, LlmResponse

Charge = LlmResponse | Compacted | AttemptCharged

_KEY = ("tenant_id", "day", "agent_id", "model", "writer")
_WRITER = secrets.randbelow(2**31)


class Ledger:
    def __init__(self) -> None:
        self._charges: defaultdict[tuple[int, int, str], list[tuple[int, ...]]] = defaultdict(list)

    def charge(self, tenant_id: int, agent_id: int, model: str, event: Charge) -> None:
        if not isinstance(event, AttemptCharged) and event.late:
            return
        usage = event.usage
        tokens = (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
        figures = (1, *tokens, event.cost or 0, int(event.cost is None))
        self._charges[tenant_id, agent_id, model].append(figures)

    def flush(self, writes: bulk.Writes, at: str) -> None:
        day, writer = at[:10], _WRITER if bulk.on_postgres() else 0
        rows = [
            dict(zip(_KEY, (tenant_id, day, agent_id, model, writer), strict=True))
            | dict(zip(models.Usage.FIGURES, map(sum, zip(*charges, strict=True)), strict=True))
            for (tenant_id, agent_id, model), charges in self._charges.items()
        ]
        writes.add_to(models.Usage, rows, _KEY)
        self._charges.clear()
