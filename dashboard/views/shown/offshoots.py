"""The retries and forks that were made of a run."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dashboard.views.shown.states import look_of
from dashboard.views.visit import Visit
from runs import access
from runs.models import Run
from runs.outlook import outlooks

_LISTED = 10


class Offshoot(NamedTuple):
    run: Run
    state: str

    @property
    def told(self) -> str:
        how = "Retried" if self.run.trigger_type == "retry" else f"Forked at step {self.run.forked_from_step}"
        return f"{how} as #{self.run.id}, {look_of(self.state).word.lower()}"

    @property
    def colour(self) -> str:
        return look_of(self.state).colour


class Offshoots(NamedTuple):
    newest: list[Offshoot]
    unlisted: int


def read_offshoots(visit: Visit, run: Run) -> Offshoots:
    forks = access.forks_of(run)
    newest = _shown(visit, list(forks[:_LISTED]))
    return Offshoots(newest, forks.count() - _LISTED if len(newest) == _LISTED else 0)


def read_retries(visit: Visit, run_ids: Iterable[int]) -> dict[int, Offshoot]:
    """The latest retry of each of these runs that has one."""
    latest = access.latest_retries(run_ids)
    return dict(zip(latest, _shown(visit, list(latest.values())), strict=True))


def _shown(visit: Visit, runs: Sequence[Run]) -> list[Offshoot]:
    seen = outlooks(visit.tenant.id, runs) if runs else {}
    return [Offshoot(run, seen[run.id].state) for run in runs]
