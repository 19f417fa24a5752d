"""What was typed into a form, and what was wrong with it.

JOINED: All that is wrong with a form, so that one refusal can mark every field.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from handrail_server.tenants.base.errors import Forbidden, Invalid, RequestError

Form = Mapping[str, str]
"""A posted form. A field that wasn't sent reads as empty."""


@dataclass(frozen=True)
class Draft:
    form: str = ""
    """Which of the page's forms it belongs to."""
    values: Mapping[str, str] = field(default_factory=dict)
    errors: Mapping[str, str] = field(default_factory=dict)
    problem: str = ""
    """A cause that no one field is to blame for."""
    status: int = 200
    result: object = None
    """What an accepted form has to show once, in its own reply, since no address or cookie may hold it."""

    def of(self, form: str) -> "Draft":
        return self if self.form == form else Draft(form)


def draft_with_errors(form: str, values: Form, refusal: RequestError, fields: Mapping[str, str]) -> Draft:
    """`fields` gives the form's field for each key that the action may blame.

    A role that may not use the form has nothing to correct, so that refusal is raised again.
    """
    if isinstance(refusal, Forbidden):
        raise refusal
    if not isinstance(refusal, Invalid):
        return Draft(form, dict(values), problem=refusal.message, status=refusal.status)
    errors: dict[str, str] = {}
    problems = []
    for key, texts in refusal.fields.items():
        name, _, inner = key.partition(".")
        text = " ".join(texts)
        if name in fields:
            errors.setdefault(fields[name], f"At {inner}: {text}" if inner else text)
        else:
            problems.append(text)
    return Draft(form, dict(values), errors, " ".join(problems), refusal.status)


T = TypeVar("T")


class FieldErrors:
    """A field keeps its first fault, since later ones tend to follow from it."""

    def __init__(self) -> None:
        self.fields: dict[str, list[str]] = {}

    def add(self, field: str, text: str) -> None:
        self.fields.setdefault(field, [text])

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except Invalid as invalid:
            self.fields |= {key: texts for key, texts in invalid.fields.items() if key not in self.fields}

    def read(self, reader: Callable[..., T], *arguments: Any) -> T | None:
        with self.noting():
            return reader(*arguments)
        return None

    def check(self, reader: Callable[..., object], data: Mapping[str, Any], stand_ins: Mapping[str, Any]) -> None:
        """A schema compares its fields only once each is sound, so it is asked again without those that aren't."""
        if self.read(reader, data) is None:
            faulty = {key.partition(".")[0] for key in self.fields}
            self.read(reader, {**stand_ins, **{key: value for key, value in data.items() if key not in faulty}})

    def refuse(self) -> None:
        if self.fields:
            raise Invalid(self.fields)
