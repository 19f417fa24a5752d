"""The dashboard's main sections. The sidebar, the command palette and the list of shortcuts are built from them."""

from typing import NamedTuple

from handrail_server.tenants.roles import Actor, Permission


class Section(NamedTuple):
    name: str
    """Its label, and the name of its route."""
    icon: str
    key: str
    """The key to press after `g` to go there."""
    group: str = ""
    """Its heading in the sidebar. On a phone, sections that have a group are under "More"."""
    needs: Permission = Permission.READ
    disabled_reason: str = ""
    """Why this member can't open it."""


_SECTIONS = (
    Section("overview", "overview", "o"),
    Section("inbox", "inbox", "i"),
    Section("runs", "runs", "r"),
    Section("agents", "agents", "a", "Build"),
    Section("evals", "flask", "e", "Build", Permission.READ_EVALS),
    Section("policies", "shield", "p", "Build"),
    Section("vault", "vault", "v", "Build"),
    Section("tools", "tool", "t", "Build"),
    Section("calls", "search", "c", "Manage", Permission.LIST_CALLS),
    Section("usage", "chart", "u", "Manage"),
    Section("audit", "log", "l", "Manage", Permission.INSPECT),
    Section("settings", "settings", "s", "Manage"),
)


def sections_for(actor: Actor) -> list[Section]:
    return [
        each if actor.may(each.needs) else each._replace(disabled_reason=actor.why_not(each.needs))
        for each in _SECTIONS
    ]
