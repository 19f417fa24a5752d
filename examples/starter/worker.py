"""Your agent's tools. Each tool is a function, and the model reads its name, docstring and argument types."""

import os
from pathlib import Path

from handrail import Worker

HERE = Path(__file__).parent
NOTES = HERE / "notes.txt"

worker = Worker(key=os.environ.get("HANDRAIL_KEY") or (HERE / "worker.key").read_text())


# Handrail assumes that a tool changes something. `side_effect=False` says that this tool only reads.
@worker.tool(side_effect=False)
def read_notes() -> str:
    """Read all of the user's notes."""
    return NOTES.read_text(encoding="utf-8") if NOTES.exists() else "There are no notes yet."


@worker.tool
def add_note(text: str) -> str:
    """Add one line to the user's notes."""
    with NOTES.open("a", encoding="utf-8") as notes:
        print(text, file=notes)
    return "The note is saved."


if __name__ == "__main__":
    worker.run()
