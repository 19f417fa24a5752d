"""The manual's pages, and the fenced blocks, links and anchors that Markdown finds in them."""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *ROOT.glob("sdk/README.md"), *sorted(ROOT.glob("docs/**/*.md"))]


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"

    def is_named(self, page, words):
        """Scenes and excuses name a block by its page and some of its words, because line numbers change."""
        return self.page == ROOT / page and words in self.text


@cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    fences = (token for token in _tokens(page) if token.type == "fence")
    return [Block(page, fence.map[0] + 1, fence.info, fence.content) for fence in fences]


def links(page):
    inline = (child for token in _tokens(page) for child in token.children or ())
    return [target for child in inline if (target := child.attrs.get("href") or child.attrs.get("src"))]


def anchors(page):
    """The anchors of the page's headings, as GitHub makes them."""
    tokens, seen, found = _tokens(page), Counter(), set()
    for heading in (tokens[index + 1] for index, token in enumerate(tokens) if token.type == "heading_open"):
        text = "".join(child.content for child in heading.children)
        slug = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
        found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
        seen[slug] += 1
    return found
