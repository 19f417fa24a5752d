"""Error pages. They read nothing from the database, which may be what failed."""

from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string

from handrail_server.tenants.base.errors import RequestError

_TITLES = {
    400: "That request made no sense",
    403: "You can't do that",
    404: "Nothing here",
    405: "Not a page",
    429: "Not right now",
    500: "Something broke",
    503: "Not right now",
}


def error_page(request: HttpRequest, refusal: RequestError) -> HttpResponse:
    return _error(request, refusal.status, refusal.message)


def wrong_method(request: HttpRequest, allowed: list[str]) -> HttpResponse:
    response = _error(request, 405, f"This address takes {' or '.join(allowed)} requests only.")
    response["Allow"] = ", ".join(allowed)
    return response


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    advice = "If you reach Handrail under a name of your own, set `HANDRAIL_PUBLIC_URL`."
    return _error(request, 400, f"It was too large, malformed, or meant for another host. {advice}")


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _error(request, 403, "Your account has no access to this page.")


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _error(request, 404, "There is no page at this address.")


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    text = "Nothing was changed. Go back, reload the page and send it again. Handrail needs cookies to be allowed."
    return _error(request, 403, text, "That form has expired")


def server_error(request: HttpRequest) -> HttpResponse:
    return _error(request, 500, "The fault is Handrail's, and the server's log has the details.")


def _error(request: HttpRequest, status: int, text: str, title: str = "") -> HttpResponse:
    context = {"request": request, "status": status, "title": title or _TITLES.get(status, "Refused"), "text": text}
    return HttpResponse(render_to_string("error.html", context), status=status)
