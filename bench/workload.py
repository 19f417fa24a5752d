"""The work that every engine is given. The model and the tool answer at once, so only the engine is timed."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass

import psycopg


@dataclass(frozen=True)
class Workload:
    runs: int = 100
    turns: int = 10
    """A turn is one model call and the one tool call that it asks for. A last model call ends the run."""
    one_by_one: bool = False

    @property
    def warm_up_runs(self) -> int:
        """These runs go first and are not timed, so that no engine is charged for imports, pools and caches."""
        return max(self.runs // 10, 1)


@dataclass(frozen=True)
class Outcome:
    turns_per_second: float
    kb_per_turn: float

    def __str__(self) -> str:
        return f"{self.turns_per_second:.0f} turns/s, {self.kb_per_turn:.1f} KB a turn"


def tool_result() -> str:
    """1 KB of random text, so that the database can't compress it much."""
    return secrets.token_hex(512)


def measure(workload: Workload, database_url: str, do_runs: Callable[[int], object]) -> Outcome:
    """Times the workload. `do_runs(count)` must start that many runs at once, and return when all their ends are
    stored.
    """

    def stored_bytes() -> int:
        if not database_url:
            return 0
        with psycopg.connect(database_url) as database:
            return int(database.execute("SELECT pg_database_size(current_database())").fetchall()[0][0])

    do_runs(workload.warm_up_runs)
    before, began = stored_bytes(), time.perf_counter()
    for count in [1] * workload.runs if workload.one_by_one else [workload.runs]:
        do_runs(count)
    seconds, turns = time.perf_counter() - began, workload.runs * workload.turns
    return Outcome(turns / seconds, (stored_bytes() - before) / turns / 1024)
