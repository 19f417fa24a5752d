"""A posted form on its way back to the page: what was typed into it, and what was wrong."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from handrail_server.tenants.base.errors import Forbidden, Invalid, RequestError

Form = Mapping[str, str]
"""A posted form. A field that wasn't sent reads as an empty string."""
T = TypeVar("T")


@dataclass(frozen=True)
class Draft:
    """The values and errors to render a form with."""

    form: str = ""
    """The name of the form that was posted, since a page can have several."""
    values: Mapping[str, str] = field(default_factory=dict)
    errors: Mapping[str, str] = field(default_factory=dict)
    """By field name."""
    problem: str = ""
    """An error that belongs to no single field. It is shown above the form."""
    status: int = 200
    """The HTTP status of the page."""
    result: object = None
    """What an accepted form shows once in its own response, such as a new secret, which no URL or cookie may hold."""

    def of(self, form: str) -> "Draft":
        """This draft if it belongs to the named form, and otherwise an empty one."""
        return self if self.form == form else Draft(form)


def draft_with_errors(form: str, values: Form, error: RequestError, fields: Mapping[str, str]) -> Draft:
    """Turns an action's error into a draft. `fields` maps the keys that the error may name to the form's fields.

    `Forbidden` is raised again, because a member whose role may not use the form has nothing to correct.
    """
    if isinstance(error, Forbidden):
        raise error
    if not isinstance(error, Invalid):
        return Draft(form, dict(values), problem=error.message, status=error.status)
    errors: dict[str, str] = {}
    problems = []
    for key, texts in error.fields.items():
        name, _, inner = key.partition(".")
        text = " ".join(texts)
        if name in fields:
            errors.setdefault(fields[name], f"At {inner}: {text}" if inner else text)
        else:
            problems.append(text)
    return Draft(form, dict(values), errors, " ".join(problems), error.status)


class FieldErrors:
    """Collects the errors of all fields, so that a form can show them together.

    A field keeps only its first error, because later ones tend to follow from it.
    """

    def __init__(self) -> None:
        self.fields: dict[str, list[str]] = {}

    def add(self, field: str, text: str) -> None:
        self.fields.setdefault(field, [text])

    def read(self, reader: Callable[..., T], *arguments: Any) -> T | None:
        """Calls `reader`. If that raises `Invalid`, this records the errors and returns None."""
        try:
            return reader(*arguments)
        except Invalid as error:
            self.fields |= {key: texts for key, texts in error.fields.items() if key not in self.fields}
            return None

    def check(self, reader: Callable[..., object], data: Mapping[str, Any], placeholders: Mapping[str, Any]) -> None:
        """Validates `data` against a schema, and records the errors.

        A schema checks the rules between its fields only when each field is valid. So after an error it is asked again,
        without the invalid fields. `placeholders` replace those that are required.
        """
        if self.read(reader, data) is None:
            invalid_keys = {key.partition(".")[0] for key in self.fields}
            valid = {key: value for key, value in data.items() if key not in invalid_keys}
            self.read(reader, {**placeholders, **valid})

    def raise_if_any(self) -> None:
        if self.fields:
            raise Invalid(self.fields)
