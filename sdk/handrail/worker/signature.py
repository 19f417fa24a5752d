"""Builds a tool's JSON Schema from a function's signature and docstring, and converts arguments for a call."""

import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any, get_args, get_origin

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model
from pydantic.json_schema import GenerateJsonSchema

from handrail.wire import to_json
from handrail.worker.context import Context


class Signature:
    """A function's `schema` and `description`.

    The constructor raises TypeError if a model couldn't call the function.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("it is a generator, and a tool has one result. Return a list")
        try:
            self._parameters = list(inspect.signature(function, eval_str=True).parameters.values())
        except NameError as error:
            raise TypeError(f"an annotation can't be resolved: {error}. Define it at the top of the module") from None
        offered = [parameter for parameter in self._parameters if not _takes_context(parameter)]
        for parameter in offered:
            _require_usable(parameter)
        self._arguments = _arguments_model(offered)
        self.schema = _schema_of(self._arguments)

        documented = function.func if isinstance(function, functools.partial) else function
        docstring = docstring_parser.parse(inspect.getdoc(documented) or "")
        self.description = (docstring.description or "").strip()
        for entry in docstring.params:
            if entry.description and entry.arg_name in self.schema["properties"]:
                self.schema["properties"][entry.arg_name].setdefault("description", entry.description)

    def bind(self, arguments: dict[str, Any], context: Context) -> tuple[list[Any], dict[str, Any]]:
        """Returns the positional and keyword arguments for a call. Raises pydantic's ValidationError."""
        # A strict pydantic model accepts a string for a date or an enum only when it validates JSON.
        validated = self._arguments.model_validate_json(to_json(arguments))
        named = {
            parameter.name: context if _takes_context(parameter) else getattr(validated, _field_name(parameter))
            for parameter in self._parameters
        }
        return [named.pop(p.name) for p in self._parameters if p.kind is Parameter.POSITIONAL_ONLY], named


class _WithoutTitles(GenerateJsonSchema):
    """Leaves out field titles. They only repeat the names, and would cost tokens in every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _takes_context(parameter: Parameter) -> bool:
    annotation = parameter.annotation
    if get_origin(annotation) is Annotated:
        annotation = get_args(annotation)[0]
    return annotation in (Context, Context | None)


def _require_usable(parameter: Parameter) -> None:
    if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        raise TypeError(f"a model can't fill in `{parameter}`. Name each parameter, or take a list or a dict")
    if parameter.annotation is Parameter.empty:
        raise TypeError(f"the parameter `{parameter.name}` needs a type annotation")
    try:
        _schema_of(_arguments_model([parameter]))
    except PydanticUserError as error:
        advice = "Use a type that pydantic can read from JSON"
        raise TypeError(f"the parameter `{parameter}` has no JSON Schema. {advice}") from error


def _field_name(parameter: Parameter) -> str:
    """Adds a prefix, because a parameter may be called `json` or `_id` and a pydantic field may not."""
    return f"argument_{parameter.name}"


def _arguments_model(parameters: list[Parameter]) -> type[BaseModel]:
    fields: dict[str, Any] = {
        _field_name(p): (Annotated[p.annotation, Field(alias=p.name)], ... if p.default is p.empty else p.default)
        for p in parameters
    }
    return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)


def _schema_of(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=_WithoutTitles)
    del schema["title"]
    return schema
