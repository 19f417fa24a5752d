"""What was typed into a form, and what was wrong with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from handrail_server.tenants.refusals import Forbidden, Invalid, Refusal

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


def refused(form: str, values: Form, refusal: Refusal, fields: Mapping[str, str]) -> Draft:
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
