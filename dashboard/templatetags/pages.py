"""The tags and filters that all pages use. They are built in, so a template needs no `{% load %}`."""

import re
from datetime import datetime
from functools import cache
from typing import Any

from django import template
from django.core.paginator import Page
from django.template import Context
from django.utils import timezone
from django.utils.html import conditional_escape, format_html
from django.utils.safestring import SafeString, mark_safe

from handrail_server.dashboard.pages.components.badges import badge_for
from handrail_server.dashboard.pages.components.formatting import SECONDS_PER_UNIT, duration_between, short_number
from handrail_server.dashboard.pages.components.invisible_characters import escape_invisible

register = template.Library()
register.filter(escape_invisible)
register.filter(short_number)
register.filter("duration_until", duration_between)


@register.simple_tag(takes_context=True)
def tenant_url(context: Context, name: str, /, *arguments: object, **query: object) -> str:
    """Like `{% url %}`, for a route of the current tenant. Keyword arguments become query parameters."""
    return str(context["visit"].url(name, *arguments, **query))


@register.simple_tag(takes_context=True)
def here(context: Context, /, **changes: object) -> str:
    """The current URL with some query parameters changed."""
    return str(context["visit"].here(**changes))


@register.simple_tag
@cache
def icon(name: str) -> SafeString:
    return format_html('<svg class="icon icon-{0}" aria-hidden="true"><use href="#i-{0}"/></svg>', name)


@register.simple_tag
@cache
def state_badge(name: str, style: str = "") -> SafeString:
    badge = badge_for(name)
    return format_html(
        '<span class="state {} {}">{}<span>{}</span></span>', badge.colour, style, icon(badge.icon), badge.word
    )


@register.simple_tag(takes_context=True)
def scripted_tag(context: Context, model: str | None) -> str:
    """Labels a scripted model, so that nobody takes its output for the work of a real one."""
    return scripted_label() if model in context["visit"].scripted_models else ""


@register.simple_tag
def scripted_label() -> SafeString:
    return mark_safe('<span class="tag" title="This model plays a script, and calls no provider.">Scripted</span>')


@register.simple_tag
def disabled_button(label: str, why: str, style: str = "") -> SafeString:
    """A button that the member can't use. It takes the focus, so that keyboards and phones show the reason too."""
    html = '<button type="button" class="button {}" aria-disabled="true" aria-description="{}">{}</button>'
    return format_html(html, style, why, label)


@register.inclusion_tag("components/pager.html", takes_context=True)
def pager(context: Context, rows: "Page[Any]", parameter: str = "page", **labels: str) -> dict[str, Any]:
    """Previous and Next buttons for a page of Django's paginator."""
    if not rows:
        return {}
    here = context["visit"].here
    previous_url = rows.has_previous() and here(**{parameter: rows.number - 1})
    return {
        **labels,
        "previous_url": previous_url,
        "next_url": rows.has_next() and here(**{parameter: rows.number + 1}),
    }


@register.filter
def relative_time(moment: datetime) -> SafeString:
    """Such as "5m ago". The tooltip has the exact time, which `controls.js` changes to the local time zone."""
    seconds = (timezone.now() - moment).total_seconds()
    if abs(seconds) < 60:
        text = "just now" if seconds > -1 else "in under a minute"
    elif abs(seconds) >= 30 * 86_400:
        text = f"{moment.day} {moment:%b %Y}"
    else:
        span = next(f"{int(abs(seconds) // size)}{unit}" for unit, size in SECONDS_PER_UNIT if abs(seconds) >= size)
        text = f"{span} ago" if seconds > 0 else f"in {span}"
    exact = f"{moment:%Y-%m-%d %H:%M:%S} UTC"
    return format_html('<time datetime="{}" title="{}">{}</time>', moment.isoformat(), exact, text)


@register.filter
def ask_kind_label(kind: str) -> str:
    return kind.replace("_", " ").capitalize()


@register.filter
def inline_code(text: str) -> SafeString:
    """Renders text between backticks as code. Error messages mark commands and settings that way."""
    return mark_safe(re.sub(r"`([^`]+)`", r"<code>\1</code>", conditional_escape(text)))
