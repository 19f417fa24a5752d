"""A page's content as Markdown-like text. As a program, it takes a line with the URL, and then the HTML, on stdin."""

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

_UNREAD = ["script", "style", "noscript", "template", "svg", "canvas", "iframe", "select", "textarea", "dialog"]
_CHROME_ROLES = frozenset({"navigation", "banner", "contentinfo", "search", "menu", "menubar", "dialog"})
_CHROME_OUTSIDE_CONTENT = frozenset({"header", "footer", "aside", "button"})
_BLOCKS = frozenset(
    {"p", "div", "section", "article", "main", "header", "footer", "aside", "blockquote", "figure", "figcaption"}
    | {"ul", "ol", "dl", "dt", "dd", "table", "caption", "details", "summary", "address", "form", "fieldset", "hr"}
    | {"tr", "td", "th", "center"}
)
_HIDDEN_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_SPACE = re.compile(r"\s+")
_KEPT = re.compile("\0(\\d+)\0")


def html_to_text(html: str, url: str) -> str:
    page = LexborHTMLParser(html)
    page.strip_tags(_UNREAD)
    title, base = page.css_first("title"), page.css_first("base[href]")
    writer = _Writer((base and _absolute(url, base.attributes["href"])) or url)
    mains = [main for main in page.css("main, [role=main]") if main.text(strip=True) and not _is_hidden(main)]
    text = writer.text_of(mains[0], in_content=True) if mains else ""
    if not text and page.body:
        text = writer.text_of(page.body, in_content=False)
    heading = f"Title: {_line(title.text())[:300]}\n" if title else ""
    return f"{heading}URL: {url}\n\n{text or '[The page has no text. It may need JavaScript, which is not run.]'}"


class _Writer:
    def __init__(self, base: str) -> None:
        self._base = base
        self._kept: list[str] = []
        self._indent = self._keep("  ")

    def text_of(self, root: LexborNode, in_content: bool) -> str:
        return _KEPT.sub(lambda mark: self._kept[int(mark[1])], _tidy(self._inside(root, 0, in_content)))

    def _keep(self, text: str) -> str:
        """A stand-in for text whose spaces matter. Parsed HTML never holds NUL."""
        self._kept.append(text)
        return f"\0{len(self._kept) - 1}\0"

    def _inside(self, node: LexborNode, depth: int, in_content: bool) -> str:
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
        tag = node.tag or ""
        if node.is_text_node:
            return _SPACE.sub(" ", node.text_content or "")
        if not node.is_element_node or _is_hidden(node) or _is_chrome(node, in_content):
            return ""
        if tag == "br":
            return "\n"
        if tag == "img":
            return f"[image: {alt}]" if (alt := _line(node.attributes.get("alt") or "")) else ""
        if tag == "pre":
            for line_break in node.css("br"):
                line_break.replace_with("\n")
            return f"\n\n```\n{self._keep(node.text().strip(chr(10)))}\n```\n\n"
        # A row that holds tables or headings lays the page out, and is no row of data.
        if tag == "tr" and not node.css_first("table, h1, h2, h3, pre"):
            cells = [_line(self._write(cell, depth + 1, in_content)) for cell in node.iter() if cell.is_element_node]
            return f"| {' | '.join(cells)} |\n" if any(cells) else ""
        return self._marked(node, tag, self._inside(node, depth, in_content))

    def _marked(self, node: LexborNode, tag: str, inside: str) -> str:
        if tag in _BLOCKS:
            return f"\n\n{inside}\n\n"
        if not inside.strip():
            return inside
        if tag in ("h1", "h2", "h3", "h4", "h5", "h6"):
            return f"\n\n{'#' * int(tag[1])} {_line(inside)}\n\n"
        if tag == "code":
            return _wrapped(inside, "`", "`")
        if tag == "sup":
            return f"^{inside}"
        if tag == "a" and inside.strip() in ("¶", "#"):  # A heading's link to itself.
            return ""
        if tag == "a" and (target := _absolute(self._base, node.attributes.get("href"))):
            return _wrapped(inside, "[", f"]({target})")
        return inside


def _is_hidden(node: LexborNode) -> bool:
    attributes = node.attributes
    hidden = "hidden" in attributes or attributes.get("aria-hidden") == "true"
    return hidden or bool(_HIDDEN_STYLE.search(attributes.get("style") or ""))


def _is_chrome(node: LexborNode, in_content: bool) -> bool:
    if node.tag in ("nav", "title") or node.attributes.get("role") in _CHROME_ROLES:
        return True
    return not in_content and node.tag in _CHROME_OUTSIDE_CONTENT and not node.css_first("h1")


def _absolute(base: str, href: str | None) -> str | None:
    """None for a link that leads to no other page."""
    if not href or href.startswith("#"):
        return None
    try:
        target = urljoin(base, href.strip()).replace(" ", "%20")
    except ValueError:
        return None
    return target if target.startswith(("http://", "https://", "mailto:")) and len(target) <= MAX_LINK_CHARS else None


def _wrapped(text: str, opening: str, closing: str) -> str:
    before, after = (edge if edge.isspace() else "" for edge in (text[0], text[-1]))
    return f"{before}{opening}{_line(text)}{closing}{after}"


def _line(text: str) -> str:
    return " ".join(text.split())


def _tidy(text: str) -> str:
    return re.sub(r"\n{3,}", "\n\n", "\n".join(map(_line, text.split("\n")))).strip()


def main() -> None:
    for kind, limit in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_CPU, CPU_SECONDS),
        (resource.RLIMIT_AS, MEMORY_BYTES),
    ):
        with contextlib.suppress(ValueError, OSError):  # macOS has no limit on memory, and a lower one may be set.
            resource.setrlimit(kind, (limit, limit))
    url, _, html = sys.stdin.buffer.read().decode().partition("\n")
    if len(text := html_to_text(html, url)) > MAX_CHARS:
        text = f"{text[:MAX_CHARS]}\n\n[The rest of the page is too long to be read.]"
    sys.stdout.buffer.write(text.encode(errors="replace"))


if __name__ == "__main__":
    main()
