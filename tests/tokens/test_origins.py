"""CORS, and the tenant's list of origins."""

import secrets

import pytest
from django.conf import settings

from handrail import Client
from handrail_server.dashboard.server.request_threads import RequestThreads
from handrail_server.tenants.base.errors import Unavailable
from tests.dashboard.pages.people import Person

ALLOW = "Access-Control-Allow-Origin"


@pytest.fixture
def site(api):
    return api.put("/cors", origins=[f"https://{secrets.token_hex(4)}.example.com"])["origins"][0]


def test_only_a_tokens_routes_pass_a_preflight_and_only_from_a_listed_origin(api, site):
    def allowed(path, origin):
        headers = {"Authorization": "", "Origin": origin, "Access-Control-Request-Method": "POST"}
        return api.http.options(path, headers=headers).headers.get(ALLOW)

    assert allowed("/files", site) == site
    assert [allowed("/files", origin) for origin in (f"{site}.evil.example", "null", f"{site}:8443")] == [None] * 3
    headers = {"Authorization": "", "Origin": site, "Access-Control-Request-Method": "POST"}
    assert api.http.options("/keys", headers=headers).status_code == 403
    names = api.http.options("/files", headers=headers).headers["Access-Control-Allow-Headers"].split(", ")
    assert {"Authorization", "*"} <= set(names)


def test_a_page_can_read_a_tokens_replies_and_errors_but_not_a_keys(api, ann, site):
    replies = [ann.http.get(path, headers={"Origin": site}) for path in ("/agents", "/runs/0", "/keys")]
    replies.append(ann.http.get("/agents", headers={"Origin": site, "Authorization": "Bearer hrt_old"}))
    assert [(each.status_code, each.headers[ALLOW]) for each in replies] == [(n, site) for n in (200, 404, 403, 401)]
    assert ALLOW not in api.http.get("/agents", headers={"Origin": site}).headers


def test_a_page_can_read_a_refusal_that_comes_before_the_token_is_read(api, ann, monkeypatch):
    for client, allowed in ((ann, "*"), (api, None)):
        reply = client.http.post("/agents/1/messages", content=b" " * (settings.LIMITS.body_bytes + 1))
        assert (reply.status_code, reply.headers.get(ALLOW)) == (413, allowed)

    def overloaded(*_):
        raise Unavailable("The node is overloaded.")

    monkeypatch.setattr(RequestThreads, "lease", overloaded)
    for client, allowed in ((ann, "*"), (api, None)):
        reply = client.http.get("/agents")
        assert (reply.status_code, reply.headers.get(ALLOW)) == (503, allowed)


def test_another_tenants_origin_does_nothing(api, api_as, outsider, agent, ann):
    (theirs,) = api_as(outsider).put("/cors", origins=["https://theirs.example.com"])["origins"]
    reply = ann.http.post(f"/agents/{agent}/messages", json={"content": "Hi"}, headers={"Origin": theirs})
    assert (reply.status_code, ALLOW in reply.headers, api.get("/runs")) == (403, False, [])
    ann.send(agent, headers={"Origin": api.url, "Sec-Fetch-Site": "same-origin"})


@pytest.mark.parametrize("origin", ["*", "null", "a.com", "https://*.a.com", "https://a.com/x", "http://a.com:99999"])
def test_what_is_no_origin_is_refused(api, origin):
    assert "is not an origin" in str(api.put("/cors", 422, origins=[origin])["error"])


def test_the_sdk_and_the_page_keep_origins_as_browsers_send_them(api, admin, agent):
    with Client(url=api.url, key=api.key) as client:
        assert client.set_origins(["HTTPS://A.example.com:443/", "https://a.example.com"]) == ["https://a.example.com"]
        assert "https://a.example.com" in Person(admin, "admin").sees("settings/origins")
        assert client.list_origins() == api.get("/audit", action="cors.update")[0]["details"]["origins"]
        token = client.create_token("ann", ["desk"])
    assert (token.agent_ids, token.token in repr(token)) == ([agent], False)
