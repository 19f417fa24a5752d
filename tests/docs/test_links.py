"""Checks the manual's links within the repository. Links to other hosts are not followed."""

from urllib.parse import unquote, urlsplit

from tests.docs.manual import PAGES, ROOT, anchors, links


def targets(page):
    for link in links(page):
        if not (parts := urlsplit(link)).scheme:
            yield link, (page.parent / unquote(parts.path)).resolve() if parts.path else page, parts.fragment


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.relative_to(ROOT)}: {link}"
        for page in (*PAGES, ROOT / "CHANGELOG.md")
        for link, file, anchor in targets(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index, *(file for _, file, _ in targets(index))}
    assert {page.resolve() for page in ROOT.glob("docs/**/*.md")} - listed == set()
