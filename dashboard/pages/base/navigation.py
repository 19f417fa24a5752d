"""The sections of the dashboard, from which the navigation, the palette and the list of keys are drawn."""

from typing import NamedTuple

from handrail_server.tenants.roles import Actor, Permission


class Section(NamedTuple):
    name: str
    """Of its address."""
    icon: str
    key: str
    """What follows `g`."""
    group: str = ""
    """A phone shows those without one, and keeps the rest under "More"."""
    needs: Permission = Permission.READ
    barred: str = ""
    """Why this member can't open it."""


_SECTIONS = (
    Section("overview", "overview", "o"),
    Section("inbox", "inbox", "i"),
    Section("runs", "runs", "r"),
    Section("agents", "agents", "a", "Build"),
    Section("policies", "shield", "p", "Build"),
    Section("vault", "vault", "v", "Build"),
    Section("tools", "tool", "t", "Build"),
    Section("usage", "chart", "u", "Manage"),
    Section("audit", "log", "l", "Manage", Permission.INSPECT),
    Section("settings", "settings", "s", "Manage"),
)


def sections_for(actor: Actor) -> list[Section]:
    return [each if actor.may(each.needs) else each._replace(barred=actor.why_not(each.needs)) for each in _SECTIONS]
