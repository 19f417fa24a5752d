"""Each run's part in the usage of its tree: the stored rows, under what this batch has changed."""

from collections import defaultdict

import msgspec

from handrail_server.runs import bulk
from handrail_server.runs.engine.amounts import Amount, Share, TreeUsage
from handrail_server.runs.engine.state import Run

_read_lineage = msgspec.json.Decoder(tuple[int, ...]).decode


class Shares:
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
                id: Share(_read_lineage(lineage), Amount(*used), Amount(int(tokens > 0), 0, tokens, cost))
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
