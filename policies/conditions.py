"""A rule's tests on a call's arguments."""

import operator
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator
from pydantic_core import SchemaError, SchemaValidator, core_schema

from tenants.strict import Strict

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Condition(Strict):
    arg: Annotated[str, Field(pattern=r"^[^.]+(\.[^.]+)*$", max_length=200)]
    """A dotted path. A number picks from a list."""
    op: Literal["==", "!=", "<", "<=", ">", ">=", "in", "matches"]
    value: Any

    @model_validator(mode="after")
    def _can_hold(self) -> "Condition":
        if self.op in _ORDERINGS and _kind(self.value) is not float:
            raise ValueError(f"{self.op} needs a number as its value")
        if self.op == "in" and not (isinstance(self.value, list) and self.value):
            raise ValueError("in needs a list of values")
        if self.op == "matches":
            if not isinstance(self.value, str):
                raise ValueError("matches needs a regular expression as its value")
            _regex(self.value)
        return self

    def holds(self, arguments: dict[str, Any]) -> bool | None:
        """None if that can't be told, because the argument is missing or of another type than the value."""
        found: Any = arguments
        for key in self.arg.split("."):
            if isinstance(found, dict) and key in found:
                found = found[key]
            elif isinstance(found, list) and key.isascii() and key.isdecimal() and int(key) < len(found):
                found = found[int(key)]
            else:
                return None
        values = [value for value in (self.value if self.op == "in" else [self.value]) if _kind(value) is _kind(found)]
        if not values:
            return None
        if self.op == "matches":
            return _regex(self.value).isinstance_python(found)
        if self.op in _ORDERINGS:
            return bool(_ORDERINGS[self.op](found, self.value))
        return (found in values) != (self.op == "!=")


def _kind(value: Any) -> type:
    return float if type(value) is int else type(value)


@lru_cache(maxsize=1024)
def _regex(pattern: str) -> SchemaValidator:
    """Rust's engine runs in linear time, so no argument can stall the writer."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except SchemaError as error:
        raise ValueError(f"the value is no valid regular expression ({str(error).splitlines()[-1].strip()})") from None
