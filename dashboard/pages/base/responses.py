"""What views return, and how a page becomes HTML: whole for a request, or as its live fragments for a socket."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string

from handrail_server.dashboard.pages.base.forms.drafts import Draft
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.runs.engine.core import state as engine
from handrail_server.runs.queries import access
from handrail_server.runs.queries.status import RunStatus
from handrail_server.tenants.models import Member
from handrail_server.tenants.roles import Permission


@dataclass(frozen=True)
class StreamedCall:
    """The model call whose text a page shows as it arrives."""

    step: int
    attempt: int

    @classmethod
    def by(cls, live: engine.Run | None, outlook: RunStatus) -> "StreamedCall | None":
        if live and live.request and not live.request.summary and outlook.state == "running":
            return cls(live.step, live.request.attempt)
        return None


@dataclass(frozen=True)
class Page:
    template: str
    title: str
    section: str
    """The entry of the navigation that it belongs under."""
    context: Mapping[str, Any]
    fragments: tuple[str, ...] = ()
    """The templates that are kept live. Each draws one element, with an id and `hx-swap-oob="morph"`."""
    pinned: Mapping[str, object] = field(default_factory=dict)
    """Parameters that make the socket keep a choice that the page made by itself."""
    every_tree: bool = False
    tree: int | None = None
    """The root run whose changes the page shows, unless it shows those of every tree."""
    streamed_run: int | None = None
    writing: StreamedCall | None = None


@dataclass(frozen=True)
class Partial:
    """A piece of a page, for htmx to put in place."""

    template: str
    context: Mapping[str, Any]


@dataclass(frozen=True)
class Download:
    """A file to save. Refuse before returning it: by the time that `texts` is read, the answer has begun."""

    filename: str
    content_type: str
    texts: Iterable[str]
    """Read a little at a time, on changing threads. So query in batches, and hold no cursor (`QuerySet.iterator`)."""


@dataclass(frozen=True)
class Redirect:
    """The form did its work. Go on to `url`."""

    url: str
    notice: str = ""
    failed: bool = False


@dataclass(frozen=True)
class Redisplay:
    """The form was refused. Show the page at `url` with what was typed."""

    url: str
    draft: Draft


def render_page(request: HttpRequest, visit: Visit, page: Page) -> HttpResponse:
    memberships = Member.objects.filter(user_id=visit.actor.user_id or 0).order_by("tenant__slug")
    whole = {
        "tenants": memberships.values_list("tenant__slug", flat=True),
        "live_url": visit.here(**page.pinned),
    }
    return render(request, page.template, _context(visit, page) | whole, status=visit.draft.status)


def render_partial(request: HttpRequest, visit: Visit, part: Partial) -> HttpResponse:
    return render(request, part.template, {"visit": visit, **part.context})


def render_fragments(visit: Visit, page: Page, csrf_token: str) -> dict[str, str]:
    context = _context(visit, page) | {"csrf_token": csrf_token}
    return {name: render_to_string(name, context) for name in ("shell/inbox_count.html", *page.fragments)}


def _context(visit: Visit, page: Page) -> dict[str, Any]:
    actor = visit.actor
    return {
        "visit": visit,
        "page": page,
        "draft": visit.draft,
        "cannot": {each.name.lower(): "" if actor.may(each) else actor.why_not(each) for each in Permission},
        "inbox_count": access.list_asks(visit.tenant, "open").count(),
        **page.context,
    }
