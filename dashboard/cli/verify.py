"""`handrail verify`."""

import sys

import typer
from rich.console import Console
from rich.progress import track

from dashboard.cli import output
from dashboard.cli.startup import start


def verify() -> None:
    """Fold every conversation's events again, and compare the outcome with what is stored."""
    from dashboard import environment

    environment.require_database()  # Otherwise a wrong folder would get a new one, and pass.
    start()
    from runs.models import Conversation
    from runs.verify import faults_in

    ids = list(Conversation.objects.order_by("id").values_list("id", flat=True))
    damaged = 0
    for id in track(ids, "Verifying", console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()):
        faults = faults_in(id)
        damaged += bool(faults)
        for fault in faults:
            output.result(fault)
    output.note(f"Conversations checked: {len(ids)}. With faults: {damaged}.")
    raise typer.Exit(1 if damaged else 0)
