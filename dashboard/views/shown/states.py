"""The colour, icon and word of each state. No state is told by its colour alone."""

from typing import Literal, NamedTuple


class Look(NamedTuple):
    colour: Literal["blue", "amber", "green", "red", "violet", "grey"]
    icon: str
    word: str


LOOKS = {
    "queued": Look("grey", "queued", "Queued"),
    "running": Look("blue", "running", "Running"),
    "awaiting_children": Look("blue", "half", "Awaiting children"),
    "waiting": Look("amber", "person", "Waiting"),
    "blocked": Look("amber", "blocked", "Blocked"),
    "deferred": Look("violet", "pause", "Deferred"),
    "awaiting_parent": Look("violet", "message", "Awaiting parent"),
    "sleeping": Look("violet", "clock", "Sleeping"),
    "retrying": Look("violet", "retry", "Retrying"),
    "completed": Look("green", "done", "Completed"),
    "idle": Look("green", "pause", "Idle"),
    "failed": Look("red", "failed", "Failed"),
    "cancelling": Look("grey", "running", "Cancelling"),
    "cancelled": Look("grey", "stopped", "Cancelled"),
    # Calls
    "held": Look("amber", "pause", "Held by a limit"),
    "skipped": Look("grey", "stopped", "Skipped"),
    # Asks
    "open": Look("amber", "person", "Waiting"),
    "answered": Look("green", "done", "Answered"),
    "approved": Look("green", "done", "Approved"),
    "denied": Look("red", "failed", "Denied"),
    "expired": Look("grey", "clock", "Expired"),
    "superseded": Look("grey", "stopped", "Superseded"),
}


def look_of(state: str) -> Look:
    return LOOKS.get(state) or Look("grey", "queued", state.replace("_", " ").capitalize())
