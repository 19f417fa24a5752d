"""All that is wrong with a form, so that one refusal can mark every field."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from handrail_server.tenants.refusals import Invalid

T = TypeVar("T")


class Faults:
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
