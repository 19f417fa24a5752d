"""The colour, icon and word that show each state. No state is shown by its colour alone."""

from typing import Literal, NamedTuple


class Badge(NamedTuple):
    colour: Literal["blue", "amber", "green", "red", "violet", "grey"]
    icon: str
    word: str


BADGES = {
    # Runs
    "queued": Badge("grey", "queued", "Queued"),
    "running": Badge("blue", "running", "Running"),
    "awaiting_children": Badge("blue", "half", "Awaiting children"),
    "waiting": Badge("amber", "person", "Waiting"),
    "blocked": Badge("amber", "blocked", "Blocked"),
    "deferred": Badge("violet", "pause", "Deferred"),
    "awaiting_parent": Badge("violet", "message", "Awaiting parent"),
    "sleeping": Badge("violet", "clock", "Sleeping"),
    "retrying": Badge("violet", "retry", "Retrying"),
    "completed": Badge("green", "done", "Completed"),
    "idle": Badge("green", "pause", "Idle"),
    "failed": Badge("red", "failed", "Failed"),
    "cancelling": Badge("grey", "running", "Cancelling"),
    "cancelled": Badge("grey", "stopped", "Cancelled"),
    # Calls
    "held": Badge("amber", "pause", "Held by a limit"),
    "paused": Badge("amber", "pause", "Paused"),
    "unsent": Badge("grey", "queued", "Waiting for a worker"),
    "released": Badge("grey", "running", "Released, no result yet"),
    "skipped": Badge("grey", "stopped", "Skipped"),
    # Evals and their cases
    "capped": Badge("amber", "blocked", "Capped"),
    "same": Badge("green", "done", "Same"),
    "changed": Badge("amber", "branch", "Changed"),
    "error": Badge("red", "failed", "Error"),
    # Asks
    "open": Badge("amber", "person", "Waiting"),
    "answered": Badge("green", "done", "Answered"),
    "approved": Badge("green", "done", "Approved"),
    "denied": Badge("red", "failed", "Denied"),
    "expired": Badge("grey", "clock", "Expired"),
    "superseded": Badge("grey", "stopped", "Superseded"),
}


def badge_for(state: str) -> Badge:
    return BADGES.get(state) or Badge("grey", "queued", state.replace("_", " ").capitalize())
