"""Reads the parts of a request that OpenAI's two APIs write alike."""

import base64
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, TypeVar

from django.conf import settings
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from handrail.text import deeper_than, read_json
from handrail_server.runs.completions.errors import unsupported
from handrail_server.runs.completions.request import FunctionTool, InlineFile, OutputFormat
from handrail_server.tenants.base.end_users import EndUser
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import StrictSchema, to_invalid

S = TypeVar("S", bound=BaseModel)

NO_PROBABILITIES = "Handrail doesn't pass on the probabilities of tokens."
NO_MODERATION = "The provider would run it, outside the agent's policy."
HINTS = ("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "safety_identifier", "service_tier")
"""These only tune OpenAI's own service, so they are accepted and not used."""

MaxTokens = Annotated[int, Field(ge=1, le=10_000_000)]
ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
_THINKING: dict[str, bool | str] = {"none": False, "xhigh": "high", "max": "high"}


class Body(StrictSchema):
    """The keys that both APIs have."""

    model: str = ""
    tools: list[dict[str, Any]] = []
    tool_choice: Any = "auto"
    stream: bool = False
    user: EndUser | None = None
    metadata: dict[str, Any] = {}
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    parallel_tool_calls: bool | None = None


class Lenient(BaseModel):
    """For the items of a history. Clients send them back with keys of their own, which are ignored."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, protected_namespaces=())


class Named(Lenient):
    name: str


class AllowedTools(Lenient):
    mode: Literal["auto", "required"]
    tools: list[dict[str, Any]]


class JsonSchema(Lenient):
    name: str = "output"
    description: str | None = None
    json_schema: Annotated[dict[str, Any] | None, Field(alias="schema")] = None
    strict: bool | None = None

    def to_output(self) -> OutputFormat:
        return OutputFormat(self.json_schema, self.name, self.description, self.strict)


class _Function(Lenient):
    name: Annotated[str, Field(min_length=1)]
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


def validated(schema: type[S], data: Any, param: str = "") -> S:
    """Raises Invalid, which names each bad field by its path from `param`."""
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        prefix = (param,) if param else ()
        raise to_invalid({**each, "loc": (*prefix, *each["loc"])} for each in error.errors()) from None


def usable_keys(body: Mapping[str, Any], refused: Mapping[str, str], ignored: Collection[str]) -> dict[str, Any]:
    """The body without the keys that are null or `ignored`. Raises for each key of `refused` that the body uses.

    Some clients send null, false or an empty value for what they don't use.
    """
    for key, why in refused.items():
        if body.get(key) not in (None, False, []) and (body[key] != {} or key.endswith("_options")):
            raise unsupported(key, why)
    given = {key: value for key, value in body.items() if value is not None and key not in (*refused, *ignored)}
    if given.get("user") == "":
        del given["user"]
    return given


def require_function(tool: Mapping[str, Any], param: str) -> None:
    if (kind := tool.get("type", "function")) != "function":
        raise unsupported(f"{param}.type", f"Policy can judge only a function, and not {str(kind)[:50]!r}.")


def function_tool(declaration: Any, param: str) -> FunctionTool:
    """`declaration` is the object that has the tool's name."""
    function = validated(_Function, declaration, param)
    parameters = function.parameters or {"type": "object", "properties": {}}
    return FunctionTool(function.name, function.description or "", parameters, function.strict)


def json_arguments(text: str) -> dict[str, Any]:
    """The arguments of a call in a history. Another provider's model may have written ones that are no JSON object."""
    try:
        arguments = read_json(text or "{}")
    except ValueError:
        arguments = None
    is_usable = isinstance(arguments, dict) and not deeper_than(arguments, settings.LIMITS.json_depth)
    return arguments if is_usable else {"INVALID_JSON": text}


def picture(url: str, param: str) -> InlineFile:
    """A web address is only noted. It is downloaded if the request turns out to need the content."""
    if url.startswith("data:"):
        return _from_data_url(url, param)
    if not url.lower().startswith(("http://", "https://")):
        raise Invalid.field(param, "must be an http or https URL, or a `data:` URL with content in base64")
    return InlineFile(b"", url.partition("#")[0].partition("?")[0].rpartition("/")[2], param, url=url)


def document(file_data: str, param: str, name: str | None) -> InlineFile:
    """`file_data` is a `data:` URL, or only its content in base64."""
    url = file_data if file_data.startswith("data:") else f"data:;base64,{file_data}"
    return _from_data_url(url, param, name or "")


def _from_data_url(url: str, param: str, name: str = "") -> InlineFile:
    header, _, encoded = url.partition(",")
    try:
        content = base64.b64decode("".join(encoded.split()), validate=True) if header.endswith(";base64") else b""
    except ValueError:
        content = b""
    if not content:
        raise Invalid.field(param, "must be a `data:` URL with content in base64")
    return InlineFile(content, name, param, header.removeprefix("data:").partition(";")[0].lower())


def model_settings(body: Body, effort: ReasoningEffort | None, **others: Any) -> dict[str, Any]:
    """The settings that the request gives, by pydantic-ai's names."""
    values = {
        "temperature": body.temperature,
        "top_p": body.top_p,
        **others,
        "parallel_tool_calls": body.parallel_tool_calls,
        "thinking": effort and _THINKING.get(effort, effort),
    }
    return {name: value for name, value in values.items() if value is not None}
