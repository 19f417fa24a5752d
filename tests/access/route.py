"""One line of the table."""

import re
from dataclasses import dataclass

import pytest

_PLACE = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class Route:
    line: str
    """A method and an address. `{name}`, here and in the body, stands for that attribute of `Things`."""
    allowed: frozenset[str]
    """The callers that get through."""
    body: dict | None = None
    audits: str = ""
    """The action that it enters in the audit log."""
    status: int = 0
    """Of a success, if not the usual: 302 for a page's form, and otherwise 200."""
    refusal: int = 403
    """What a key or a member gets who isn't allowed."""
    says: tuple[str, ...] = ("The {role} role can",)
    """How the reason for that refusal may begin."""
    given: str = ""
    """A thing that must be there, though neither address nor body names it."""
    stores: bool = True
    """False for a POST that leaves the tenant as it is."""
    htmx: bool = False

    def __str__(self):
        return self.line + " (htmx)" * self.htmx

    @property
    def method(self):
        return self.line.partition(" ")[0]

    @property
    def address(self):
        return self.line.partition(" ")[2]

    @property
    def is_rest(self):
        return self.address.startswith("/api/")

    @property
    def success(self):
        return self.status or (302 if self.method == "POST" and not self.is_rest else 200)

    @property
    def places(self):
        return list(dict.fromkeys(_PLACE.findall(f"{self.address} {self.body}")))

    def filled(self, things):
        """Its address and body."""
        if self.given:
            things[self.given]
        return fill(self.address, things), fill(self.body, things)


def fill(value, things):
    if isinstance(value, dict):
        return {fill(key, things): fill(inner, things) for key, inner in value.items()}
    if not isinstance(value, str):
        return value
    if whole := _PLACE.fullmatch(value):
        return things[whole[1]]
    return _PLACE.sub(lambda place: str(things[place[1]]), value)


def each(routes):
    return pytest.mark.parametrize("route", routes, ids=str)
