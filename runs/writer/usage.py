"""Usage as one batch sees it: the tenant's spending for its budget, and each tree's usage for its limits.

Both combine the stored rows with the changes that the batch has not written yet.
"""

import secrets
from collections import defaultdict

import msgspec

from handrail_server.runs import bulk, models
from handrail_server.runs.engine.core.events import AttemptCharged, Compacted, LlmResponse
from handrail_server.runs.engine.core.state import Run
from handrail_server.runs.engine.limits.amounts import Amount, ModelCharge, RunUsage, TreeUsage
from handrail_server.runs.queries.usage import spent_this_month

Charge = LlmResponse | Compacted | AttemptCharged

_KEY = ("tenant_id", "day", "agent_id", "model", "writer")
_COST = models.Usage.FIGURES.index("cost")
_WRITER = secrets.randbelow(2**31)
"""This node's value of `Usage.writer`."""

_read_lineage = msgspec.json.Decoder(tuple[int, ...]).decode


class UsageLedger:
    """Collects a batch's charges, and adds them to the day's `Usage` in the transaction that ends their calls."""

    def __init__(self) -> None:
        self._charges: defaultdict[tuple[int, int, str], list[tuple[int, ...]]] = defaultdict(list)
        """By tenant, agent and model. Each charge has its values in the order of `Usage.FIGURES`."""
        self._spent: dict[int, int] = {}

    def spent(self, tenant_id: int, now_ms: int) -> int:
        """What the tenant has spent this month, including this batch's charges.

        Other nodes may be spending too, so this is only for planning. `BudgetGate` enforces the budget.
        """
        if tenant_id not in self._spent:
            stored = spent_this_month(tenant_id, now_ms)
            unwritten = (charges for (id, _, _), charges in self._charges.items() if id == tenant_id)
            self._spent[tenant_id] = stored + sum(figures[_COST] for charges in unwritten for figures in charges)
        return self._spent[tenant_id]

    def charge(self, tenant_id: int, agent_id: int, model: str, event: Charge) -> None:
        if not isinstance(event, AttemptCharged) and event.late:  # An `AttemptCharged` has already paid for it.
            return
        if isinstance(event, Compacted) or not event.by_model:
            self._add(tenant_id, agent_id, model, event)
            return
        for part in event.by_model:
            self._add(tenant_id, agent_id, part.model, part)

    def _add(self, tenant_id: int, agent_id: int, model: str, charge: Charge | ModelCharge) -> None:
        usage = charge.usage
        tokens = (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
        figures = (1, *tokens, charge.cost or 0, int(charge.cost is None), charge.cache_savings)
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
        writes.increment(models.Usage, rows, _KEY)
        self._charges.clear()


class TreeShares:
    """What each run of a tree has used and reserved, and which runs a usage limit holds.

    A tree is read at most once in a batch. The batch has the tree's lock, so `note` sees every later change.
    """

    def __init__(self) -> None:
        self._changed: defaultdict[int, dict[int, tuple[int, Run]]] = defaultdict(dict)
        """By root run and then by run: the id of its conversation, and its latest state."""
        self._shares: dict[int, TreeUsage] = {}
        self._held: dict[int, dict[int, tuple[int, str]]] = {}
        """By root run and then by held run: the id of its conversation, and why it is held."""

    def note(self, conversation_id: int, run: Run) -> None:
        """Records a run's state after a decision."""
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
        """The ids of the conversations whose runs are held for `reason`, oldest run first."""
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
