"""What comes in: the bearer, the JSON body and the query."""

import functools
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.utils.datastructures import MultiValueDict
from ninja.parser import Parser
from pydantic import BaseModel, BeforeValidator, create_model

from handrail.text import clean_json, clean_text, deeper_than, read_json
from handrail_server.tenants.base.errors import Invalid, RequestError
from handrail_server.tenants.base.schemas import suggest


class CleanParser(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        return json_body(request)

    def parse_querydict(self, data: MultiValueDict[str, Any], list_fields: list[str], request: HttpRequest) -> Any:
        return clean_json(super().parse_querydict(data, list_fields, request))


def json_body(request: HttpRequest, *, exact: bool = False) -> dict[str, Any]:
    """Whatever the Content-Type says, since `curl -d` calls everything a form. No body reads as `{}`."""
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
    """For a body that goes to its action as a dict: OpenAPI shows `schema`, and the action does the checking."""
    return BeforeValidator(lambda body: body, json_schema_input_type=schema)


def partial_schema(schema: type[BaseModel]) -> type[BaseModel]:
    """To document a PUT: no key is required, and none has a default, since what is left out stays as it is."""
    fields: dict[str, Any] = {name: (field.rebuild_annotation(), None) for name, field in schema.model_fields.items()}
    return create_model(f"{schema.__name__}Change", **fields)


def reject_unknown_input(route: Callable[..., Any]) -> Callable[..., Any]:
    """Refuse what the route would ignore: an unknown or repeated query parameter, or a body where it takes none.

    A mistyped filter would otherwise return everything, and look as if it had worked.
    """
    operation = route._ninja_operation  # type: ignore[attr-defined]
    queries = [model for model in operation.models if model.__ninja_param_source__ == "query"]
    known = [name for model in queries for name in model.__ninja_flatten_map__]
    lists = [name for model in queries for name in getattr(model, "__ninja_collection_fields__", ())]
    sources = {model.__ninja_param_source__ for model in operation.models}
    takes_body = "body" in sources or "requestBody" in (operation.openapi_extra or {})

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
