"""A view decorator that does for the API what middleware does for pages.

The server does not run `settings.MIDDLEWARE` for the API. The API uses no cookies, so it needs neither sessions nor
CSRF protection.
"""

from collections.abc import Callable
from typing import Any

from csp.utils import build_policy
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed
from django.views.decorators.csrf import csrf_exempt

from handrail.text import clean_json
from handrail_server.dashboard.api.conventions.errors import MethodNotAllowed, error_response

View = Callable[..., HttpResponse]


def with_api_middleware(view: View) -> View:
    """Clean the arguments in the path, turn a 405 into a JSON error, and set the headers of every response."""

    @csrf_exempt
    def wrapper(request: HttpRequest, **path_arguments: Any) -> HttpResponse:
        response = view(request, **clean_json(path_arguments))
        if isinstance(response, HttpResponseNotAllowed):
            allowed = ", ".join(sorted(response["Allow"].split(", ")))
            response = error_response(MethodNotAllowed(f"This route takes {allowed}, not {request.method}."))
            response["Allow"] = allowed
        if response.status_code == 200 and (etag := getattr(request, "response_etag", None)):
            response["ETag"] = etag
        if not response.streaming:
            response["Content-Length"] = len(response.content)
        if response.get("Content-Type", "").startswith("text/html"):  # The page at /api/v1/docs.
            response["Content-Security-Policy"] = build_policy()
        response["Cache-Control"] = "no-store"
        response["X-Content-Type-Options"] = "nosniff"
        return response

    return wrapper
