"""Extracts the content of a web page as Markdown-like text.

`fetch` runs this module as a program, with CPU and memory limits. Its stdin has the URL on the first line, and then the
HTML.
"""

import contextlib
import re
import resource
import sys
from urllib.parse import urljoin

from selectolax.lexbor import LexborHTMLParser, LexborNode

CPU_SECONDS = 10
MEMORY_BYTES = 2**30
MAX_CHARS = 5_000_000
MAX_LINK_CHARS = 2000
MAX_DEPTH = 150

_SKIPPED_TAGS = ["script", "style", "noscript", "template", "svg", "canvas", "iframe", "select", "textarea", "dialog"]
_BOILERPLATE_ROLES = frozenset({"navigation", "banner", "contentinfo", "search", "menu", "menubar", "dialog"})
_BOILERPLATE_OUTSIDE_CONTENT = frozenset({"header", "footer", "aside", "button"})
_BLOCKS = frozenset(
    {"p", "div", "section", "article", "main", "header", "footer", "aside", "blockquote", "figure", "figcaption"}
    | {"ul", "ol", "dl", "dt", "dd", "table", "caption", "details", "summary", "address", "form", "fieldset", "hr"}
    | {"tr", "td", "th", "center"}
)
_HIDDEN_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_SPACE = re.compile(r"\s+")
_PLACEHOLDER = re.compile("\0(\\d+)\0")


def html_to_text(html: str, url: str) -> str:
    page = LexborHTMLParser(html)
    page.strip_tags(_SKIPPED_TAGS)
    title, base = page.css_first("title"), page.css_first("base[href]")
    writer = _Writer((base and _absolute_url(url, base.attributes["href"])) or url)
    mains = [main for main in page.css("main, [role=main]") if main.text(strip=True) and not _is_hidden(main)]
    text = writer.text_of(mains[0], in_content=True) if mains else ""
    if not text and page.body:
        text = writer.text_of(page.body, in_content=False)
    heading = f"Title: {_one_line(title.text())[:300]}\n" if title else ""
    return f"{heading}URL: {url}\n\n{text or '[The page has no text. It may need JavaScript, which is not run.]'}"


class _Writer:
    def __init__(self, base: str) -> None:
        self._base = base
        self._protected: list[str] = []
        self._indent = self._protect("  ")

    def text_of(self, root: LexborNode, in_content: bool) -> str:
        return _PLACEHOLDER.sub(
            lambda mark: self._protected[int(mark[1])], _tidy(self._write_children(root, 0, in_content))
        )

    def _protect(self, text: str) -> str:
        """Protect `text` from the collapsing of whitespace, by returning a placeholder that `text_of` replaces.

        Placeholders are marked with NUL, which parsed HTML never contains.
        """
        self._protected.append(text)
        return f"\0{len(self._protected) - 1}\0"

    def _write_children(self, node: LexborNode, depth: int, in_content: bool) -> str:
        if depth > MAX_DEPTH:
            return _SPACE.sub(" ", node.text(separator=" "))
        pieces, number = [], 0
        for child in node.iter(include_text=True):
            piece = self._write(child, depth + 1, in_content or child.tag == "article")
            if child.tag == "li" and (lines := [line for line in _tidy(piece).split("\n") if line]):
                number += 1
                bullet = f"{number}." if node.tag == "ol" else "-"
                piece = f"{'' if number > 1 else chr(10)}{bullet} " + f"\n{self._indent}".join(lines) + "\n"
            pieces.append(piece)
        return "".join(pieces)

    def _write(self, node: LexborNode, depth: int, in_content: bool) -> str:
        """`in_content` is true inside `<main>` and `<article>`, where headers and footers are content too."""
        tag = node.tag or ""
        if node.is_text_node:
            return _SPACE.sub(" ", node.text_content or "")
        if not node.is_element_node or _is_hidden(node) or _is_boilerplate(node, in_content):
            return ""
        if tag == "br":
            return "\n"
        if tag == "img":
            return f"[image: {alt}]" if (alt := _one_line(node.attributes.get("alt") or "")) else ""
        if tag == "pre":
            for line_break in node.css("br"):
                line_break.replace_with("\n")
            return f"\n\n```\n{self._protect(node.text().strip(chr(10)))}\n```\n\n"
        # A row that contains tables or headings is page layout, not data.
        if tag == "tr" and not node.css_first("table, h1, h2, h3, pre"):
            cells = [
                _one_line(self._write(cell, depth + 1, in_content)) for cell in node.iter() if cell.is_element_node
            ]
            return f"| {' | '.join(cells)} |\n" if any(cells) else ""
        return self._add_markup(node, tag, self._write_children(node, depth, in_content))

    def _add_markup(self, node: LexborNode, tag: str, inside: str) -> str:
        if tag in _BLOCKS:
            return f"\n\n{inside}\n\n"
        if not inside.strip():
            return inside
        if tag in ("h1", "h2", "h3", "h4", "h5", "h6"):
            return f"\n\n{'#' * int(tag[1])} {_one_line(inside)}\n\n"
        if tag == "code":
            return _wrapped(inside, "`", "`")
        if tag == "sup":
            return f"^{inside}"
        if tag == "a" and inside.strip() in ("¶", "#"):  # A heading's link to itself.
            return ""
        if tag == "a" and (target := _absolute_url(self._base, node.attributes.get("href"))):
            return _wrapped(inside, "[", f"]({target})")
        return inside


def _is_hidden(node: LexborNode) -> bool:
    attributes = node.attributes
    hidden = "hidden" in attributes or attributes.get("aria-hidden") == "true"
    return hidden or bool(_HIDDEN_STYLE.search(attributes.get("style") or ""))


def _is_boilerplate(node: LexborNode, in_content: bool) -> bool:
    """Whether the node is navigation or decoration, as opposed to content."""
    if node.tag in ("nav", "title") or node.attributes.get("role") in _BOILERPLATE_ROLES:
        return True
    return not in_content and node.tag in _BOILERPLATE_OUTSIDE_CONTENT and not node.css_first("h1")


def _absolute_url(base: str, href: str | None) -> str | None:
    """The link's absolute URL, or None if the link leads to no other page."""
    if not href or href.startswith("#"):
        return None
    try:
        target = urljoin(base, href.strip()).replace(" ", "%20")
    except ValueError:
        return None
    return target if target.startswith(("http://", "https://", "mailto:")) and len(target) <= MAX_LINK_CHARS else None


def _wrapped(text: str, opening: str, closing: str) -> str:
    before, after = (edge if edge.isspace() else "" for edge in (text[0], text[-1]))
    return f"{before}{opening}{_one_line(text)}{closing}{after}"


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _tidy(text: str) -> str:
    return re.sub(r"\n{3,}", "\n\n", "\n".join(map(_one_line, text.split("\n")))).strip()


def main() -> None:
    for kind, limit in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_CPU, CPU_SECONDS),
        (resource.RLIMIT_AS, MEMORY_BYTES),
    ):
        # This fails for the memory limit on macOS, and wherever a lower limit is already set.
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(kind, (limit, limit))
    url, _, html = sys.stdin.buffer.read().decode().partition("\n")
    if len(text := html_to_text(html, url)) > MAX_CHARS:
        text = f"{text[:MAX_CHARS]}\n\n[The rest of the page is too long to be read.]"
    sys.stdout.buffer.write(text.encode(errors="replace"))


if __name__ == "__main__":
    main()
