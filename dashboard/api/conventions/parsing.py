"""Reads the JSON body and the query string of a request, and rejects what a route would ignore."""

import functools
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.utils.datastructures import MultiValueDict
from ninja.parser import Parser
from pydantic import BaseModel, BeforeValidator, create_model

from handrail.text import clean_json, clean_text, deeper_than, read_json
from handrail_server.dashboard.api.conventions.ninja_internals import Route, declared_input
from handrail_server.tenants.base.errors import Invalid, RequestError
from handrail_server.tenants.base.schemas import suggest


class CleanParser(Parser):
    """Replaces characters that a database can't store, and enforces the limits on a JSON body."""

    def parse_body(self, request: HttpRequest) -> Any:
        return json_body(request)

    def parse_querydict(self, data: MultiValueDict[str, Any], list_fields: list[str], request: HttpRequest) -> Any:
        return clean_json(super().parse_querydict(data, list_fields, request))


def json_body(request: HttpRequest, *, exact: bool = False) -> dict[str, Any]:
    """Parse the body as a JSON object. An empty body gives `{}`.

    The Content-Type is ignored, because `curl -d` labels every body as a form. With `exact`, a number that a float
    would round becomes a `Decimal`.
    """
    try:
        settings.LIMITS.require_few_items("body", text := request.body.decode("utf-8-sig"))
        body = read_json(text or "{}", exact=exact)
    except UnicodeDecodeError as error:
        raise RequestError(f"The body is not UTF-8, at byte {error.start}.") from None
    except ValueError as error:
        raise RequestError(f"The body is not valid JSON: {error}") from None
    if deeper_than(body, settings.LIMITS.json_depth):
        raise RequestError(f"The body is nested too deeply ({settings.LIMITS.describe('json_depth')}).")
    if not isinstance(body, dict):
        raise Invalid.field("body", "must be a JSON object")
    return body


def documented_as(schema: type[BaseModel]) -> BeforeValidator:
    """Show `schema` in OpenAPI for a body that the route passes on as a dict. The action validates the dict."""
    return BeforeValidator(lambda body: body, json_schema_input_type=schema)


def partial_schema(schema: type[BaseModel]) -> type[BaseModel]:
    """A copy of `schema` for documenting a PUT.

    No key is required or has a default, since an omitted key keeps its value.
    """
    fields: dict[str, Any] = {name: (field.rebuild_annotation(), None) for name, field in schema.model_fields.items()}
    return create_model(f"{schema.__name__}Change", **fields)


def reject_unknown_input(route: Route) -> Route:
    """Decorates every route. Rejects unknown or repeated query parameters, and a body where the route takes none.

    Otherwise a mistyped filter would return everything, and look as if it had worked.
    """
    known, lists, takes_body = declared_input(route)

    @functools.wraps(route)
    def checked(request: HttpRequest, **arguments: Any) -> Any:
        if unknown := [clean_text(name[:100]) for name in request.GET if name not in known]:
            raise Invalid({name: [f"unknown query parameter. {suggest(name, known)}"] for name in unknown[:20]})
        if repeated := [name for name, values in request.GET.lists() if len(set(values)) > 1 and name not in lists]:
            raise Invalid({name: ["takes one value, and was given several"] for name in repeated})
        if not takes_body and request.body and (keys := list(json_body(request))):
            raise Invalid({key[:100]: ["unknown key. This route takes no body."] for key in keys[:20]})
        return route(request, **arguments)

    return checked
