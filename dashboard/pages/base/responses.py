"""What a view can return, and how a `Page` is rendered: in full for a request, or as live fragments for a socket."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string

from handrail_server.dashboard.pages.base.forms.form import Form
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.runs.engine.core import state as engine
from handrail_server.runs.queries import access
from handrail_server.runs.queries.status import RunStatus
from handrail_server.tenants.models import Member

_ON_EVERY_PAGE = ("base/inbox_count.html", "pauses/banner.html")


@dataclass(frozen=True)
class StreamedCall:
    """The model call whose text a page shows while it arrives."""

    step: int
    attempt: int

    @classmethod
    def of(cls, live: engine.Run | None, run_status: RunStatus) -> "StreamedCall | None":
        """The call that the run is waiting for, if any. A compaction's summary is not streamed."""
        if live and live.request and not live.request.summary and run_status.state == "running":
            return cls(live.step, live.request.attempt)
        return None


@dataclass(frozen=True)
class Page:
    """A full page, and what its socket needs in order to keep it up to date."""

    template: str
    title: str
    section: str
    """The entry of the navigation to highlight."""
    context: Mapping[str, Any]
    fragments: tuple[str, ...] = ()
    """The templates that are kept live. Each renders one element, with an id and `hx-swap-oob="morph"`."""
    pinned: Mapping[str, object] = field(default_factory=dict)
    """Query parameters to add to the socket's URL, so that updates keep a choice that the view made by itself."""
    every_tree: bool = False
    """Whether a change to any of the tenant's runs updates the page."""
    tree: int | None = None
    """Otherwise, the id of the root run whose tree the page shows."""
    evals: bool = False
    """Whether a change to any of the tenant's evals updates the page."""
    streamed_run: int | None = None
    """The id of the run whose streamed text the socket subscribes to."""
    writing: StreamedCall | None = None
    """That run's current model call, if the page is to show its text now."""


@dataclass(frozen=True)
class Partial:
    """A part of a page, which htmx loads and puts in place."""

    template: str
    context: Mapping[str, Any]


@dataclass(frozen=True)
class Download:
    """A file to save. Raise any error before returning it, because the response has begun when `texts` is read."""

    filename: str
    content_type: str
    texts: Iterable[str]
    """The content, which is read piece by piece and not always on the same thread. So query in batches, and don't hold
    a database cursor as `QuerySet.iterator` does.
    """


@dataclass(frozen=True)
class Redirect:
    """Sends the browser to `url`, which shows `notice` as a toast. The toast is red if `failed` is set."""

    url: str
    notice: str = ""
    failed: bool = False


@dataclass(frozen=True)
class Redisplay:
    """Answers a POST with the page at `url`, whose view finds the form and the result in its `Visit`."""

    url: str
    form: Form | None = None
    result: object = None
    """What an accepted form shows once in its own response, such as a new secret, which no URL or cookie may hold."""


def render_page(request: HttpRequest, visit: Visit, page: Page) -> HttpResponse:
    memberships = Member.objects.filter(user_id=visit.actor.user_id or 0).order_by("tenant__slug")
    layout_context = {
        "tenants": memberships.values_list("tenant__slug", flat=True),
        "live_url": visit.here(**page.pinned),
    }
    status = visit.submitted.status if visit.submitted else 200
    return render(request, page.template, _context(visit, page) | layout_context, status=status)


def render_partial(request: HttpRequest, visit: Visit, partial: Partial) -> HttpResponse:
    return render(request, partial.template, {"visit": visit, **partial.context})


def render_fragments(visit: Visit, page: Page, csrf_token: str) -> dict[str, str]:
    """The HTML of the page's live fragments, by template name."""
    context = _context(visit, page) | {"csrf_token": csrf_token}
    return {name: render_to_string(name, context) for name in (*_ON_EVERY_PAGE, *page.fragments)}


def _context(visit: Visit, page: Page) -> dict[str, Any]:
    """What every template has. `cannot.administer`, for example, says why the member lacks that permission."""
    open_count, inbox_count = access.count_open_asks(visit.tenant)
    return {
        "visit": visit,
        "page": page,
        "cannot": visit.disabled_reasons(),
        "open_count": open_count,
        "inbox_count": inbox_count,
        **page.context,
    }
