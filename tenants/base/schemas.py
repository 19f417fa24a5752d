"""The base classes of the server's pydantic schemas, and validation errors that suggest a correction.

`StrictSchema` is for input, and `ResponseSchema` is for output. This module imports no Django, because policies and
agent definitions use it.
"""

import difflib
import heapq
import itertools
import json
import re
from collections.abc import Callable, Container, Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, WrapValidator, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError

from handrail.text import clean_json
from handrail_server.tenants.base.errors import Invalid

_WORDINGS = {
    "missing": "is required",
    "greater_than": "must be more than {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than": "must be less than {lt}",
    "less_than_equal": "must be at most {le}",
    "string_too_short": "must have at least {min_length} characters",
    "string_too_long": "must have at most {max_length} characters",
    "too_short": "must have at least {min_length} items",
    "too_long": "must have at most {max_length} items, and has {actual_length}",
    "decimal_max_places": "must have at most {decimal_places} decimal places",
    **dict.fromkeys(("decimal_max_digits", "decimal_whole_digits", "int_parsing_size"), "is too large"),
    **dict.fromkeys(("string_type", "string_unicode"), "must be text"),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "must be a whole number"),
    **dict.fromkeys(("float_type", "float_parsing", "decimal_type", "decimal_parsing"), "must be a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "must be true or false"),
    **dict.fromkeys(("list_type", "tuple_type", "set_type", "frozen_set_type"), "must be a list"),
    **dict.fromkeys(("model_type", "model_attributes_type", "dict_type"), "must be an object"),
}
"""By the type of pydantic's error. Its own messages are written for programmers, and ours also appear in forms."""


class StrictSchema(BaseModel):
    """The base of input that people write by hand. Types must be exact, and an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = [field.alias or name for name, field in cls.model_fields.items()]
        unknown = [
            InitErrorDetails(
                type=PydanticCustomError("unknown_key", "unknown key. {hint}", {"hint": suggest(str(key), known)}),
                loc=(str(key)[:100],),
                input=None,
            )
            for key in data
            if key not in known
        ]
        if unknown:
            raise ValidationError.from_exception_data(cls.__name__, unknown[:20])
        return data


class ResponseSchema(BaseModel):
    """The base of REST responses and notification bodies. `model_validate(row)` fills one from a Django row."""

    model_config = ConfigDict(
        from_attributes=True, protected_namespaces=(), json_schema_serialization_defaults_required=True
    )


class TimestampedSchema(ResponseSchema):
    id: int
    inserted_at: datetime
    updated_at: datetime


def _check_name(text: str) -> str:
    text = text.strip()
    if not 1 <= len(text) <= 100 or not text.isprintable():
        raise ValueError("must be 1 to 100 printable characters")
    return text


Name = Annotated[str, AfterValidator(_check_name)]
"""A name that people choose, such as that of a key or a model. Surrounding spaces are removed."""


def check_group_name(text: str) -> str:
    """Only ASCII is allowed, so that two groups in a list of approvers can't look the same."""
    text = text.strip()
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", text):
        raise ValueError("must be a group's name of 1 to 63 letters, digits, `-` and `_`, such as `accounts-payable`")
    return text.lower()


def pattern_means(wording: str) -> WrapValidator:
    """Put this after a `Field(pattern=…)`, so that its error has these words and not the regular expression."""

    def validate(value: Any, check: Callable[[Any], Any]) -> Any:
        try:
            return check(value)
        except ValidationError as error:
            if error.errors()[0]["type"] == "string_pattern_mismatch":
                raise ValueError(wording) from None
            raise

    return WrapValidator(validate)


S = TypeVar("S", bound=BaseModel)


def parse(schema: type[S], data: Any) -> S:
    """Validates `data`, after removing what a database can't store.

    Raises Invalid with a message for each bad field.
    """
    try:
        return schema.model_validate(clean_json(data))
    except ValidationError as error:
        raise to_invalid(error.errors(), schema) from None


def parse_changes(schema: type[S], data: Mapping[str, Any], current: S | None, read_only: Container[str] = ()) -> S:
    """Validates `data` as a new object or, if `current` is given, as changes to that object.

    The `read_only` keys are ignored, so that a client can send back what it read.
    """
    given = {key: value for key, value in data.items() if key not in read_only}
    return parse(schema, merge_changes(current, given) if current else given)


def merge_changes(current: BaseModel, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The data of `current` with `changes` applied, for a partial update. The caller must still parse the result.

    Nested schemas are merged key by key. Lists and free-form dicts are replaced as a whole.
    """
    data = current.model_dump(mode="json")
    for key, value in changes.items():
        group = getattr(current, key) if key in data else None
        data[key] = merge_changes(group, value) if isinstance(group, BaseModel) and isinstance(value, dict) else value
    return data


def changed_keys(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """The keys of `after` whose values differ from `before`. Values are compared as JSON, where `true` is not `1`."""
    return [key for key in after if _canonical(before.get(key)) != _canonical(after[key])]


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def to_invalid(errors: Iterable[Mapping[str, Any]], schema: type[BaseModel] | None = None) -> Invalid:
    """Converts pydantic's errors to one Invalid. The messages leave out the input, because it may be a secret."""
    fields: dict[str, list[str]] = {}
    for error in itertools.islice(errors, 50):
        text = _plain_message(error)
        if error["type"] == "literal_error" and isinstance(error.get("input"), str):
            close = difflib.get_close_matches(error["input"][:100], re.findall(r"'([^']*)'", text), n=1)
            text += f". Did you mean '{close[0]}'?" if close else ""
        elif error["type"] == "extra_forbidden" and schema:  # From an SDK schema, which can't extend StrictSchema.
            text = f"unknown key. {suggest(str(error['loc'][-1]), _keys_at(schema, error['loc'][:-1]))}"
        fields.setdefault(".".join(str(part)[:100] for part in error["loc"]) or "body", []).append(text)
    return Invalid(fields)


def _plain_message(error: Mapping[str, Any]) -> str:
    """Words an error so that it can follow the name of its field."""
    kind, context = error["type"], error.get("ctx", {})
    if kind in ("string_too_short", "too_short") and context["min_length"] == 1:
        return "can't be empty"
    if wording := _WORDINGS.get(kind):
        return wording.format(**{key: _plain_number(value) for key, value in context.items()})
    return re.sub(r"^\w+( input)? should", "must", str(error["msg"]).removeprefix("Value error, "))


def _plain_number(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _keys_at(schema: type[BaseModel], path: Iterable[str | int]) -> Iterable[str]:
    """The field names of the nested schema at `path`."""
    for part in path:
        if part in schema.model_fields:
            schema = _schema_in(schema.model_fields[str(part)].annotation) or schema
    return schema.model_fields


def _schema_in(annotation: Any) -> type[BaseModel] | None:
    """The first schema in a type such as `list[Rule] | None`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_schema_in, get_args(annotation))), None)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence for an error message, which names the closest known word or lists the choices."""
    choices = sorted(known)
    if closest := closest_word(word, choices):
        return f"Did you mean '{closest}'?"
    if not choices:
        return "There are none to choose from."
    return f"Choose from: {', '.join(choices[:20])}{', …' if len(choices) > 20 else '.'}"


def closest_word(word: str, choices: list[str]) -> str | None:
    """The choice that the word may be a misspelling of."""
    return next(iter(difflib.get_close_matches(word[:100], _shortlist(word[:100], choices), n=1)), None)


def _shortlist(word: str, choices: list[str]) -> list[str]:
    """The choices that share most letter pairs with the word.

    difflib takes up to 1 ms a choice, so it gets only these.
    """
    if len(choices) <= 30:
        return choices
    pairs = set(itertools.pairwise(f" {word} "))

    def similarity(choice: str) -> float:
        return len(pairs.intersection(itertools.pairwise(f" {choice[:100]} "))) / (len(word) + len(choice) + 1)

    return heapq.nlargest(10, choices, key=similarity)
