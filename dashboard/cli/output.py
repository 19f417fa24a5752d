"""Results go to stdout, where scripts read them. Everything else goes to stderr."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Annotated, Any, TypeVar

import typer

T = TypeVar("T")

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]


def result(text: str) -> None:
    typer.echo(without_controls(text))


def note(text: str) -> None:
    typer.echo(without_controls(text), err=True)


def without_controls(text: str) -> str:
    """Without the characters that would command a terminal, or turn its line around."""
    return _CONTROLS.sub("\ufffd", text)


def progress(items: Iterable[T], doing: str, *, transient: bool = False) -> Iterable[T]:
    """A transient bar leaves no trace, so it is drawn only on a terminal."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, doing, console=console, transient=transient, disable=transient and not console.is_terminal)


def table(rows: Sequence[dict[str, Any]], as_json: bool, when_empty: str) -> None:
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
