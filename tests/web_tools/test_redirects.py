import pytest

from tests.support.provider import Raw
from tests.support.worker import HandWorker, call


@pytest.mark.slow
def test_a_redirect_is_no_way_around_a_rule_on_the_url(server, site):
    site.pages = {"/open": Raw("", 302, {"Location": "/secret"}), "/secret": Raw("Private")}
    rule = {"tool": "web_fetch", "verdict": "deny", "when": [{"arg": "url", "op": "matches", "value": "secret"}]}
    server.env["HANDRAIL_ALLOW_PRIVATE_URLS"] = "127.0.0.1"
    api = server.start().api()
    with HandWorker(api.url, api.key, capabilities=["llm"]) as model:
        api.send(api.agent("bound", web=True, policy={"rules": [rule]}))
        model.calls(call("web_fetch", url=f"{site.url}/open"))
        assert model.finishes()[0].endswith(f"To read on, fetch {site.url}/secret")
        assert [path for path, *_ in site.visits] == ["/open"]

        api.send(api.agent("free", web=True))
        model.calls(call("web_fetch", url=f"{site.url}/open"))
        assert model.finishes() == ["Private"]
