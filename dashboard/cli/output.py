"""What commands print. Results go to stdout, where scripts read them. Everything else goes to stderr."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated, Any, TypeVar

import typer

T = TypeVar("T")

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]


def result(text: str) -> None:
    """Print to stdout."""
    typer.echo(without_controls(text))


def note(text: str) -> None:
    """Print to stderr."""
    typer.echo(without_controls(text), err=True)


def warn(text: str) -> None:
    note(f"Warning: {text}")


def without_controls(text: str) -> str:
    """Replace the characters that could control a terminal, or reverse the direction of its text."""
    return _CONTROLS.sub("\ufffd", text)


def progress(items: Iterable[T], label: str, *, transient: bool = False) -> Iterable[T]:
    """Iterate over `items` with a progress bar. A transient bar is drawn only on a terminal, and then erased."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, label, console=console, transient=transient, disable=transient and not console.is_terminal)


@contextmanager
def progress_callback(label: str) -> Iterator[Callable[[int, int], None]]:
    """Show a transient progress bar, and yield a function that takes the amount done and the total."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def table(rows: Sequence[dict[str, Any]], as_json: bool, when_empty: str) -> None:
    """Print rows as aligned columns, or as JSON. With no rows, print the note `when_empty`."""
    if as_json:
        result(json.dumps(rows, indent=2, default=datetime.isoformat))
    elif not rows:
        note(when_empty)
    else:
        lines = [[key.upper() for key in rows[0]], *([_cell(value) for value in row.values()] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            result("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def _cell(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%dT%H:%M:%SZ}"
    return "-" if value is None else str(value)
