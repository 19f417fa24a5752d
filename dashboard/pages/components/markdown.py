"""Renders a model's Markdown as HTML that can't run script or load anything."""

from functools import lru_cache

import nh3
from django.utils.safestring import SafeString, mark_safe
from markdown_it import MarkdownIt

PROSE_CHARS = 12_000
"""How much of a message comes with the page. The rest is loaded when someone opens it."""

# Images are shown as links. Loading one would send its host whatever data the model put in the URL.
_parser = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"]).disable("image")
_TAGS = "a blockquote br code em h1 h2 h3 h4 h5 h6 hr li ol p pre s strong table tbody td th thead tr ul"
_cleaner = nh3.Cleaner(
    tags=set(_TAGS.split()),
    attributes={"a": {"href"}, "ol": {"start"}},
    url_schemes={"http", "https", "mailto"},
    url_relative="deny",
    link_rel="noopener noreferrer nofollow",
    set_tag_attribute_values={"a": {"target": "_blank"}},
)


def render(text: str) -> SafeString:
    return mark_safe(_cleaner.clean(_parser.render(text)))


render_stored = lru_cache(maxsize=512)(render)
"""`render` with a cache, for stored text. A live page renders the same messages several times a second."""
