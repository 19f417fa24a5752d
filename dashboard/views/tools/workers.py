"""The tenant's workers: whether each is alive, and what it is doing."""

from django.core.paginator import Paginator

from handrail_server.dashboard.views.page import Page
from handrail_server.dashboard.views.visit import Visit
from handrail_server.workers import presence

_PER_PAGE = 50


def workers(visit: Visit) -> Page:
    context = {
        "tab": "workers",
        "rows": Paginator(presence.pulses(visit.actor), _PER_PAGE).get_page(visit.number("page") or 1),
        "hosted_is_up": presence.presence(visit.actor).hosted_is_up,
    }
    return Page("tools/workers.html", "Workers", "tools", context, ("tools/pulses.html",), every_tree=True)
