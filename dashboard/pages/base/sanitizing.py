"""Text from a browser is cleaned once, here, before any of it can reach the database."""

from collections import defaultdict

from django.contrib.sessions.backends.db import SessionStore
from django.http import HttpRequest, QueryDict

from handrail.text import clean_text
from handrail_server.dashboard.pages.base.forms.drafts import Form


def clean_request(request: HttpRequest) -> None:
    """In place, since django-axes stores what it finds in the request."""
    request.GET, request.POST = _cleaned(request.GET), _cleaned(request.POST)  # type: ignore[assignment]
    request.session = session_for(request.session.session_key)


def session_for(key: str | None) -> SessionStore:
    return SessionStore(key if key and key.isascii() and key.isalnum() else None)


def read_query(query: QueryDict) -> dict[str, str]:
    return {clean_text(key): clean_text(values[-1]) for key, values in query.lists()}


def read_form(request: HttpRequest) -> Form:
    """Browsers send every line break as CR LF, which nobody typed."""
    return defaultdict(str, {key: text.replace("\r\n", "\n") for key, text in read_query(request.POST).items()})


def _cleaned(query: QueryDict) -> QueryDict:
    cleaned = QueryDict(mutable=True)
    cleaned.update(read_query(query))
    return cleaned
