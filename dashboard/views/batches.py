"""Doing one thing to each ticked row of a list, and accounting for every one of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from handrail_server.dashboard.views.drafts import Draft, Form
from handrail_server.dashboard.views.page import Again, Done
from handrail_server.dashboard.views.visit import Visit, number_or_zero
from handrail_server.tenants.refusals import Refusal
from handrail_server.tenants.roles import Permission

_MOST = 200


class Line(NamedTuple):
    id: int
    note: str = ""
    new_run_id: int | None = None


@dataclass(frozen=True)
class Account:
    verb: str
    noun: str
    """Also the name of a row's address."""
    done: list[Line]
    undone: list[Line]

    @property
    def total(self) -> int:
        return len(self.done) + len(self.undone)


def for_each_picked(
    visit: Visit, form: Form, back: str, verb: str, noun: str, act: Callable[[int], Line]
) -> Done | Again:
    """Each row stands alone: one that is refused keeps no other from being done."""
    visit.actor.require(Permission.OPERATE)
    ids = sorted({number_or_zero(key.removeprefix("pick-")) for key in form if key.startswith("pick-")} - {0})
    if not 0 < len(ids) <= _MOST:
        return Done(visit.beside(back), f"Nothing was done. Tick from 1 to {_MOST} {noun}s first.", failed=True)
    account = Account(verb, noun, [], [])
    for id in ids:
        try:
            account.done.append(act(id))
        except Refusal as refusal:
            account.undone.append(Line(id, refusal.message))
    kept = {"reason": form["reason"]} if account.undone else {}
    return Again(visit.beside(back), Draft("batch", kept, result=account))
