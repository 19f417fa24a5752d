"""Pictures that a request gives by their web address."""

from dataclasses import replace

import pytest

from handrail_server.dashboard.protocols.openai import pictures
from handrail_server.runs.models import File, Run
from tests.openai_api.program import error_of, text_of, user, with_results
from tests.support.files import picture
from tests.support.http_receiver import Receiver
from tests.support.provider import Call, MockProvider, Reply
from tests.support.vault import Vault

PNG = picture()


@pytest.fixture
def site(monkeypatch):
    """A web server that counts as public by its address, and as what it really is by the name `localhost`."""
    guard = pictures._public_only
    monkeypatch.setattr(
        pictures, "_public_only", lambda host, *more: None if host == "127.0.0.1" else guard(host, *more)
    )
    with Receiver() as receiver:
        yield receiver


def showing(url):
    return user([{"type": "image_url", "image_url": {"url": url}}])


def test_the_model_gets_the_content_in_both_apis_and_a_run_downloads_it_once(api, admin, program_with, site):
    site.answers += [(302, {"Location": "/moved"}, b""), (200, {}, PNG), (200, {}, PNG)]
    with MockProvider() as provider:
        Vault(api, provider).add("eyes", Reply(calls=[Call("read", {})]), "A square.", reads=["images"])
        api.agent("helper", model="eyes")
        program, history = program_with(), [showing(f"{site.url}/cat.png?signature=a%2Fb")]
        assert text_of(program.asks(*history, *with_results(program.asks(*history), "Nothing"))) == "A square."
        input = [user([{"type": "input_image", "image_url": f"{site.url}/dog.png"}])]
        assert program.client.responses.create(model="helper", input=input).output_text == "A square."

    assert [len(request.media) for request in provider.requests] == [1, 1, 1]
    assert [site.next().path for _ in range(3)] == ["/cat.png?signature=a%2Fb", "/moved", "/dog.png"]
    assert site.requests.empty()
    stored = File.objects.filter(tenant_id=admin.tenant.id).values_list("name", "size")
    assert sorted(stored) == [("cat.png", len(PNG)), ("dog.png", len(PNG))]


def refusal(program, url):
    asked = program.asks(showing(url))
    assert error_of(asked) == (400, "invalid_request")
    assert asked.exception().param == "messages.0.content.0.image_url.url"
    return asked.exception().body["message"]


@pytest.mark.parametrize("allowed", [True, ("localhost",)])
def test_no_setting_and_no_redirect_leads_to_a_private_address(program, site, settings, allowed):
    settings.ALLOW_PRIVATE_URLS = allowed
    private = site.url.replace("127.0.0.1", "localhost")
    site.answers.append((302, {"Location": f"{private}/secret.png"}, b""))
    assert "localhost is not a public address" in refusal(program, f"{private}/secret.png")
    assert "localhost is not a public address" in refusal(program, f"{site.url}/open.png")
    assert site.next().path == "/open.png"
    assert site.requests.empty()


def test_a_download_that_fails_says_why_and_starts_no_run(admin, program, site, settings, monkeypatch):
    settings.LIMITS = replace(settings.LIMITS, body_bytes=100_000)
    for status, body, words in (
        (404, b"", "404 Not Found"),
        (200, b"<html>Sign in</html>", "is no picture"),
        (200, b"", "empty"),
        (200, PNG + bytes(100_000), "larger than the limit"),
    ):
        site.answers.append((status, {"Content-Type": "image/png"}, body))
        assert words in refusal(program, f"{site.url}/cat.png")

    site.open.clear()
    monkeypatch.setattr(pictures, "_SECONDS", 0.05)
    assert "within 0.05 seconds" in refusal(program, f"{site.url}/cat.png")
    assert not Run.objects.filter(tenant=admin.tenant)
