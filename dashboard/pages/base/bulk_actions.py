"""Doing one thing to each ticked row of a list, and accounting for every one of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form
from handrail_server.dashboard.pages.base.responses import Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.tenants.base.errors import RequestError
from handrail_server.tenants.roles import Permission

_MAX_ROWS = 200


class RowResult(NamedTuple):
    id: int
    note: str = ""
    new_run_id: int | None = None


@dataclass(frozen=True)
class BulkResult:
    verb: str
    noun: str
    """Also the name of a row's address."""
    done: list[RowResult]
    undone: list[RowResult]

    @property
    def total(self) -> int:
        return len(self.done) + len(self.undone)


def apply_to_ticked_rows(
    visit: Visit, form: Form, back: str, verb: str, noun: str, act: Callable[[int], RowResult]
) -> Redirect | Redisplay:
    """Each row stands alone: one that is refused keeps no other from being done."""
    visit.actor.require(Permission.OPERATE)
    ids = sorted({number_or_zero(key.removeprefix("pick-")) for key in form if key.startswith("pick-")} - {0})
    if not 0 < len(ids) <= _MAX_ROWS:
        return Redirect(visit.beside(back), f"Nothing was done. Tick from 1 to {_MAX_ROWS} {noun}s first.", failed=True)
    account = BulkResult(verb, noun, [], [])
    for id in ids:
        try:
            account.done.append(act(id))
        except RequestError as refusal:
            account.undone.append(RowResult(id, refusal.message))
    kept = {"reason": form["reason"]} if account.undone else {}
    return Redisplay(visit.beside(back), Draft("batch", kept, result=account))
