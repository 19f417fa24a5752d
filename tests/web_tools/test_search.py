"""`web_search`, against mocks of SearXNG and Brave, and the settings that it needs."""

import pytest

from handrail.wire import SearchEndpoint
from tests.support.provider import Raw
from tests.support.worker import call
from tests.web_tools.engines import KEY, brave, searxng

TWO_OTTERS = (
    "1. Otters 0 (2026-03-01)\nhttps://otters.example/0\nThey hold hands & nap.\n\n"
    "2. Otters 1\nhttps://otters.example/1\nThey hold hands & nap."
)


@pytest.fixture
def search(web_with, site):
    use = web_with(True)

    def search(provider, engine, secret=KEY, query="otters", **arguments):
        site.pages["/search"] = engine
        return use("web_search", SearchEndpoint(provider, f"{site.url}/search", secret), query=query, **arguments)

    return search


@pytest.mark.parametrize(
    ("provider", "engine", "recent"),
    [("searxng", searxng, {"time_range": "year"}), ("brave", brave, {"freshness": "py"})],
)
def test_both_providers_give_the_same_list(search, site, provider, engine, recent):
    assert search(provider, engine, query="otters & co #1", count=2, within="year") == TWO_OTTERS
    assert site.visits[0][1].items() >= {"q": "otters & co #1", **recent}.items()


def test_finding_nothing_is_no_error(search):
    assert search("brave", brave, query="yetis").startswith("No results.")


def test_a_secret_that_is_echoed_is_not_passed_on(search):
    assert "The token [redacted] is invalid" in search("brave", brave, secret="BSA-wrong-key-0123456789").error

    def echo(query, headers):
        return Raw({"results": [7, {"url": None}, {"url": "https://a.example", "title": headers["Authorization"]}]})

    assert search("searxng", echo) == "1. Bearer [redacted]\nhttps://a.example"

    def echo_where_it_is_cut(query, headers):
        return Raw({"results": [{"url": "https://a.example", "publishedDate": KEY, "content": "x" * 590 + KEY}]})

    assert KEY[:10] not in search("searxng", echo_where_it_is_cut)


def test_a_rate_limit_that_lifts_at_once_is_waited_out(search, site):
    def busy(query, headers):
        return Raw("", 429, {"X-RateLimit-Reset": "0, 86400"}) if len(site.visits) < 3 else brave(query, headers)

    assert search("brave", busy, count=2) == TWO_OTTERS


@pytest.mark.parametrize(
    ("provider", "answer", "cause"),
    [
        ("searxng", Raw("Forbidden", 403), "must list json under search.formats"),
        ("searxng", Raw({"results": [], "unresponsive_engines": [["google", "CAPTCHA"]]}), "CAPTCHA"),
        ("searxng", Raw("<html>Sign in</html>"), "not a list of results"),
        ("brave", Raw({"results": []}), "not a list of results"),
        ("brave", Raw("Slow down", 429, {"Retry-After": "60"}), "429 Too Many Requests: Slow down"),
        ("brave", Raw("", 307, {"Location": "/search"}), "Redirects are not followed"),
    ],
)
def test_a_failed_search_says_why(search, site, provider, answer, cause):
    assert cause in search(provider, answer).error
    assert len(site.visits) == 1


def test_an_agent_searches_once_an_admin_has_set_it_up(api, model, site):
    site.pages = {"/web/search": brave, "/inner": Raw("Private")}
    agent = api.agent(web=True)
    api.send(agent)
    model.say(before := model.request(), "Done.")
    api.post("/credentials", name="brave", secret=KEY)
    api.put("/search", provider="brave", url=f"{site.url}/web/search", credential="brave")

    run = api.send(agent)
    model.calls(
        call("web_search", query="otters", count=2),
        call("web_search", query="otters", count=99),
        call("web_fetch", url=f"{site.url}/inner"),
    )
    found, too_many, fetched = model.finishes()

    assert {tool["name"] for tool in before["tools"]} & {"web_fetch", "web_search"} == {"web_fetch"}
    assert found == TWO_OTTERS
    assert "count" in too_many
    # This node allows every private URL. That covers URLs that admins set, but not those that a model chooses.
    assert "lists that host in HANDRAIL_ALLOW_PRIVATE_URLS" in fetched
    assert [path for path, *_ in site.visits] == ["/web/search"]
    api.reaches(run, "completed")
    assert KEY not in str(api.get(f"/runs/{run}/events"))


def test_the_endpoint_is_an_admins_to_set_and_keeps_its_credential_bound(api, api_as, admin, outsider):
    credential = api.post("/credentials", name="key", secret=KEY)["id"]
    assert api.get("/search") is None

    saved = api.put("/search", provider="brave", credential="key")

    assert saved["url"] == "https://api.search.brave.com/res/v1/web/search"
    assert api.put("/search", **saved)["id"] == saved["id"]
    assert api_as(outsider).get("/search") is None
    api_as(outsider).delete("/search", 404)
    api_as(outsider).put("/search", 422, provider="brave", credential="key")
    operator = api_as(admin, "operator")
    operator.put("/search", 403, provider="brave", credential="key")
    operator.delete("/search", 403)
    api_as(admin, "client").get("/search", 403)

    elsewhere = {"provider": "searxng", "url": "https://searx.example", "credential": "key"}
    assert "enter it again first" in str(api.put("/search", 422, **elsewhere))
    assert "Web search uses" in api.delete(f"/credentials/{credential}", 409)["error"]
    api.put(f"/credentials/{credential}", secret=KEY)
    assert "for web search" in str(
        api.post("/models", 422, name="m", provider="openai", model_id="m", credential="key")
    )
    assert api.get("/search")["provider"] == "brave"
    api.put("/search", **elsewhere)
    assert api.get(f"/credentials/{credential}")["origin"] == "https://searx.example"

    api.delete("/search")
    api.delete(f"/credentials/{credential}")
    actions = {entry["action"] for entry in api.get("/audit")}
    assert actions >= {"search.create", "search.update", "search.delete"}


def test_a_wrong_endpoint_is_refused_and_nothing_is_stored(api):
    for written, cause in [
        ({"provider": "searx"}, "Did you mean 'searxng'?"),
        ({"provider": "searxng"}, "is required for SearXNG"),
        ({"provider": "searxng", "url": "searx.example"}, "must be an http or https URL"),
        ({"provider": "searxng", "url": "https://searx.example/?q="}, "can't hold a query"),
        ({"provider": "brave"}, "is required for Brave"),
        ({"provider": "brave", "credential": KEY}, "must be the name of a stored credential"),
    ]:
        assert cause in api.http.put("/search", json=written).text
    assert api.get("/search") is None
