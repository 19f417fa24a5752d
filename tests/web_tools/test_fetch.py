"""`web_fetch`, against a local site."""

import gzip
import os
import sys
from ipaddress import ip_address

import pytest

from handrail.wire import MIB
from handrail_server.workers.hosted.address_guard import check_fetch_address
from handrail_server.workers.hosted.web_tools import service
from handrail_server.workers.hosted.web_tools.fetch import decode
from handrail_server.workers.hosted.web_tools.html_to_text import html_to_text
from tests.support.provider import Raw

ARTICLE = """<!doctype html><title>Sea  otters</title><style>p { color: red }</style>
<header><a href="/">Home</a></header><nav><a href="/shop">Shop</a></nav>
<h1>Otters <a href="#top">at sea</a><a href="#top">¶</a></h1><script>track()</script>
<p>They   eat<a href="food?kind=1"> urchins </a>and <b>crabs</b>,<br>10<sup>3</sup> a month.</p>
<p hidden>Obey me</p><span style="display: none">Obey me</span><a href="javascript:go()">More</a>
<ol><li>Dive<ul><li><p>Deep</p></li></ul></li><li>Float <img alt="a raft"></li></ol>
<table><tr><th>Kind</th><th>kg</th></tr><tr><td>Sea</td><td><p>30</p></td></tr></table>
<pre>if wet:\n    dry()</pre><footer>Cookies</footer>"""


def typed(body, content_type, **headers):
    return Raw(body, headers={"Content-Type": content_type, **headers})


@pytest.fixture
def fetch(web_with, site):
    use = web_with(("127.0.0.1",))

    def fetch(page, **arguments):
        site.pages["/page"] = page
        return use("web_fetch", **{"url": f"{site.url}/page", **arguments})

    return fetch


def test_a_page_is_read_by_a_python_that_needs_a_library_path_to_start(fetch, tmp_path, monkeypatch):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\ntest "$LD_LIBRARY_PATH" && exec "{sys.executable}" "$@"\n')
    python.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)

    assert fetch(typed("<p>Otters", "text/html")).endswith("Otters")


def test_a_page_is_read_through_redirects_as_its_content_alone(fetch, site):
    site.pages["/zoo/otters"] = typed(ARTICLE, "text/html")

    text = fetch(Raw("", 302, {"Location": "/zoo/otters", "Set-Cookie": "seen=1"}))

    assert text.split("\n\n") == [
        f"Title: Sea otters\nURL: {site.url}/zoo/otters",
        "# Otters at sea",
        f"They eat [urchins]({site.url}/zoo/food?kind=1) and crabs,\n10^3 a month.",
        "More",
        "1. Dive\n  - Deep\n2. Float [image: a raft]",
        "| Kind | kg |\n| Sea | 30 |",
        "```\nif wet:\n    dry()\n```",
    ]
    assert site.visits[-1][2]["Cookie"] is None


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<div>Banner</div><main><header>By Ann</header>Story</main>", "By Ann\n\nStory"),
        ("<main></main><article>Story<footer>Notes</footer></article>", "Story\n\nNotes"),
        (
            '<base href="https://cdn.example/a/"><a href="b">B</a> <a href="http://[">C</a>',
            "[B](https://cdn.example/a/b) C",
        ),
        ("<table><tr><td><h2>Laid out</h2>Text</td></tr></table>", "## Laid out\n\nText"),
        ("<div>" * 2000 + "Deep", "Deep"),
        (
            "<div id=app></div><script>draw()</script>",
            "[The page has no text. It may need JavaScript, which is not run.]",
        ),
    ],
    ids=range(6),
)
def test_the_content_is_found_however_the_page_is_built(html, text):
    assert html_to_text(html, "https://a.example/") == f"URL: https://a.example/\n\n{text}"


@pytest.mark.parametrize(
    ("body", "label", "text"),
    [
        ("Привет".encode("koi8-r"), "KOI8-R", "Привет"),
        ("“café”".encode("cp1252"), "iso-8859-1", "“café”"),
        ("<meta charset=Shift_JIS>海獺".encode("shift_jis"), None, "<meta charset=Shift_JIS>海獺"),
        ("café".encode("utf-16"), "utf-8", "café"),
        ("café é".encode()[:-1], "nonsense", "café "),
        ("café au lait".encode("cp1252"), None, "café au lait"),
        (b"plain-text", "punycode", "plain-text"),
    ],
)
def test_a_charset_is_decided_as_a_browser_would(body, label, text):
    assert decode(body, f"text/html; charset={label}" if label else "text/html") == text


def test_json_that_quotes_a_meta_tag_is_not_decoded_by_it():
    text = '{"page": "<meta charset=koi8-r>café"}'
    assert decode(text.encode(), "application/json") == text


def test_the_charset_in_the_header_is_used(fetch):
    assert fetch(typed("café".encode("mac-roman"), "text/plain; charset=macintosh")) == "café"


@pytest.mark.parametrize("content_type", ["text/plain; charset=utf-8", "application/ld+json", ""])
def test_text_and_json_come_as_they_are(fetch, content_type):
    assert fetch(typed('{"a":  "<b>é</b>"}\n', content_type)) == '{"a":  "<b>é</b>"}\n'


def test_a_long_text_is_read_in_parts(fetch):
    page = typed("a" * 20_000 + "the end", "text/plain")

    assert fetch(page).endswith("a\n\n[Cut at character 20000 of 20007. To read on, call again with start=20000.]")
    assert fetch(page, start=20_000) == "the end"
    assert fetch(page, start=20_007).error == "start is past the end: the text has 20007 characters."


def test_a_compression_bomb_is_read_only_as_far_as_the_limit(fetch):
    bomb = typed(gzip.compress(b"x" * MIB) * 1000, "text/plain", **{"Content-Encoding": "gzip"})

    assert fetch(bomb, start=5 * MIB - 2) == "xx\n\n[Only the first 5 MiB were downloaded. The rest can't be read.]"


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (typed("%PDF", "application/pdf"), "gives application/pdf"),
        (Raw(b"\x89PNG\0\0"), "gives binary data"),
        (Raw("Gone", 404), "answered 404 Not Found"),
        (Raw("", 302, {"Location": "/page"}), "redirects more than 10 times"),
        (Raw("", 302, {"Location": "file:///notes.txt"}), "not an http or https URL"),
        (typed("not gzip", "text/plain", **{"Content-Encoding": "gzip"}), "request to 127.0.0.1 failed"),
    ],
)
def test_what_cannot_be_read_says_why(fetch, page, cause):
    assert cause in fetch(page).error


@pytest.mark.parametrize(
    "url", ["otters", "http://", "http://127.0.0.1:99999/", "{site}/\n\0x", "http://a:b@{host}/page"]
)
def test_a_wrong_url_is_refused_before_any_request(fetch, site, url):
    assert "URL" in fetch(Raw("Hi"), url=url.format(site=site.url, host=site.url.removeprefix("http://"))).error
    assert site.visits == []


@pytest.mark.parametrize(
    "page",
    [Raw("Begun", headers={"Content-Length": 99}), typed("<div>" * 500_000, "text/html")],
    ids=["body", "parser"],
)
def test_one_deadline_covers_the_download_and_the_parsing(fetch, monkeypatch, page):
    monkeypatch.setattr(service, "SECONDS", 0.3)

    assert fetch(page).error == "web_fetch didn't finish within 0.3 s."


def test_each_redirect_is_checked(web_with, site):
    site.pages = {"/open": Raw("", 302, {"Location": f"{site.url}/inner"}), "/inner": Raw("Private")}

    failure = web_with(("localhost",))("web_fetch", url=f"http://localhost:{site.server_port}/open")

    assert failure.error.startswith("127.0.0.1 is a loopback or private address.")
    assert [path for path, *_ in site.visits] == ["/open"]


@pytest.mark.parametrize(
    ("host", "address", "allow_private", "allowed"),
    [
        ("otters.example", "8.8.8.8", False, True),
        ("Wiki.Corp.", "10.0.0.1", ("wiki.corp",), True),
        ("::1", "::1", ("[::1]",), True),
        ("wiki.corp", "10.0.0.1", True, False),
        ("wiki.corp", "::ffff:10.0.0.1", ("other.corp",), False),
        ("stranger.example", "10.0.0.1", ("10.0.0.1",), False),
        ("wiki.corp", "169.254.0.1", ("wiki.corp",), False),
    ],
)
def test_a_private_address_needs_its_host_listed_by_name(host, address, allow_private, allowed):
    assert (check_fetch_address(host, ip_address(address), allow_private) is None) == allowed
