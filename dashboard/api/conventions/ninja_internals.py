"""The only module that reads django-ninja's undocumented attributes.

Three rules of the API need facts for which ninja has no public hook. This module was checked against ninja 1.8, and
pyproject.toml allows no other minor version. Run tests/dashboard/api before raising that bound.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ninja import Router
from ninja.errors import ValidationErrorContext

Route = Callable[..., Any]
ErrorLocation = tuple[int | str, ...]


class DeclaredInput(NamedTuple):
    """What a route reads from a request."""

    query_parameters: list[str]
    list_parameters: list[str]
    """The query parameters that may be given more than once."""
    takes_body: bool


def declared_input(route: Route) -> DeclaredInput:
    """For the rule that a route rejects any input that it would ignore."""
    operation = route._ninja_operation  # type: ignore[attr-defined]
    queries = [model for model in operation.models if model.__ninja_param_source__ == "query"]
    has_body_argument = any(model.__ninja_param_source__ == "body" for model in operation.models)
    return DeclaredInput(
        query_parameters=[name for model in queries for name in model.__ninja_flatten_map__],
        list_parameters=[name for model in queries for name in getattr(model, "__ninja_collection_fields__", ())],
        takes_body=has_body_argument or "requestBody" in (operation.openapi_extra or {}),
    )


def routes_of_each_path(routers: Iterable[Router]) -> Iterator[dict[str, Route]]:
    """Each path's routes, by HTTP method. For the rule that a PUT or DELETE checks the ETag of its path's GET."""
    for router in routers:
        for path in router.path_operations.values():
            yield {operation.methods[0]: operation.view_func for operation in path.operations}


def location_in_request(context: ValidationErrorContext[Any], location: ErrorLocation) -> ErrorLocation:
    """Where a validation error is in the request. An empty location means the body as a whole.

    This is for the rule that errors name fields as the client wrote them. Ninja's own location starts with the name of
    the route function's argument, which the client never sees.
    """
    if context.model.__ninja_param_source__ == "body":
        return location[1:]
    parameter: ErrorLocation = context.model.__ninja_flatten_map_reverse__.get(location, location)
    return parameter
