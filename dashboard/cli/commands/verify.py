"""`handrail verify`, which checks the stored history."""

import typer

from handrail_server.dashboard.cli import output
from handrail_server.dashboard.cli.startup import start_existing


def verify() -> None:
    """Check that the stored history is consistent.

    This replays every conversation's events, and compares the result with the stored state.
    """
    start_existing()
    from handrail_server.runs.models import Conversation
    from handrail_server.runs.verify import verify_conversation

    ids = list(Conversation.objects.order_by("id").values_list("id", flat=True))
    damaged = 0
    for id in output.progress(ids, "Verifying", transient=True):
        faults = verify_conversation(id)
        damaged += bool(faults)
        for fault in faults:
            output.result(fault)
    output.note(f"Conversations checked: {len(ids)}. With faults: {damaged}.")
    raise typer.Exit(1 if damaged else 0)
