"""The pieces that every page is made of. Templates have them without `load`."""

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
from django.utils.text import capfirst

from handrail_server.dashboard.pages.components.badges import badge_for
from handrail_server.dashboard.pages.components.invisible_characters import escape_invisible

register = template.Library()
register.filter("revealed", escape_invisible)

_UNITS = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))


@register.simple_tag(takes_context=True)
def to(context: Context, name: str, /, *arguments: object, **query: object) -> str:
    """The address of a page of this tenant."""
    return str(context["visit"].url(name, *arguments, **query))


@register.simple_tag(takes_context=True)
def here(context: Context, /, **changes: object) -> str:
    return str(context["visit"].here(**changes))


@register.simple_tag
@cache
def icon(name: str) -> SafeString:
    return format_html('<svg class="icon icon-{0}" aria-hidden="true"><use href="#i-{0}"/></svg>', name)


@register.simple_tag
@cache
def state(name: str, style: str = "") -> SafeString:
    look = badge_for(name)
    return format_html(
        '<span class="state {} {}">{}<span>{}</span></span>', look.colour, style, icon(look.icon), look.word
    )


@register.simple_tag(takes_context=True)
def scripted(context: Context, model: str | None) -> str:
    """The label that keeps a rehearsal from being taken for a real model's work."""
    if model not in context["visit"].scripted_models:
        return ""
    return mark_safe('<span class="tag" title="This model plays a script, and calls no provider.">Scripted</span>')


@register.simple_tag
def barred(label: str, why: str, style: str = "") -> SafeString:
    """A control that the role can't use. It can still be focused, so that keyboards and phones get the reason too."""
    html = '<button type="button" class="button {}" aria-disabled="true" aria-description="{}">{}</button>'
    return format_html(html, style, why, label)


@register.inclusion_tag("parts/pager.html", takes_context=True)
def pager(context: Context, rows: "Page[Any]", parameter: str = "page", **labels: str) -> dict[str, Any]:
    """For a page of Django's paginator. Without one there is nothing to turn."""
    if not rows:
        return {}
    here = context["visit"].here
    back_url = rows.has_previous() and here(**{parameter: rows.number - 1})
    return {**labels, "back_url": back_url, "on_url": rows.has_next() and here(**{parameter: rows.number + 1})}


@register.inclusion_tag("parts/field.html", takes_context=True)
def field(context: Context, name: str, label: str, **options: Any) -> dict[str, Any]:
    """A labelled control, with what was typed and what is wrong with it. parts/field.html lists the options."""
    draft = options.get("draft") or context["draft"]
    error = draft.errors.get(name, "")
    return {
        **options,
        "id": f"{draft.form if options.get('draft') else 'field'}-{name}",
        "name": name,
        "label": label,
        "value": draft.values.get(name, ""),
        "error": _as_sentence(label, error),
        "autofocus": next(iter(draft.errors)) == name if draft.errors else options.get("autofocus"),
    }


def _as_sentence(label: str, error: str) -> str:
    if re.match(r"(must|is|can't|would) ", error):
        return f"{label} {error}"
    # A schema's fault begins with a key, whose case matters.
    return f"At {error}" if re.match(r"[\w.-]+: ", error) else capfirst(error)


@register.filter
def when(moment: datetime) -> SafeString:
    """The page's script turns the title into local time."""
    seconds = (timezone.now() - moment).total_seconds()
    if abs(seconds) < 60:
        text = "just now" if seconds > -1 else "in under a minute"
    elif abs(seconds) >= 30 * 86_400:
        text = f"{moment.day} {moment:%b %Y}"
    else:
        span = next(f"{int(abs(seconds) // size)}{unit}" for unit, size in _UNITS if abs(seconds) >= size)
        text = f"{span} ago" if seconds > 0 else f"in {span}"
    exact = f"{moment:%Y-%m-%d %H:%M:%S} UTC"
    return format_html('<time datetime="{}" title="{}">{}</time>', moment.isoformat(), exact, text)


@register.filter
def lasted(start: datetime, end: datetime) -> str:
    seconds = max((end - start).total_seconds(), 0)
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 10:
        return f"{seconds:.1f}s"
    parts: list[str] = []
    rest = int(seconds)
    for unit, size in _UNITS:
        count, rest = divmod(rest, size)
        if count or parts:
            parts.append(f"{count}{unit}")
    return " ".join(parts[:2])


@register.filter
def kind_of_ask(kind: str) -> str:
    return kind.replace("_", " ").capitalize()


@register.filter
def brief(number: int) -> str:
    for suffix, size in (("M", 1_000_000), ("k", 1000)):
        if number >= size:
            return f"{number / size:.1f}".removesuffix(".0") + suffix
    return str(number)


@register.filter
def ticks(text: str) -> SafeString:
    """Refusals put commands and settings in backticks."""
    return mark_safe(re.sub(r"`([^`]+)`", r"<code>\1</code>", conditional_escape(text)))
