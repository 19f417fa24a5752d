"""Calls to Vertex AI with a service account's key file."""

import asyncio
import json
import time
from types import SimpleNamespace

import pytest

from handrail.providers import service_accounts
from handrail.wire import ModelReply, Usage
from handrail_server.workers.hosted.models import access_tokens
from tests.support.provider import HttpError, MockProvider, Raw
from tests.support.provider.google_accounts import key_file

both_makers = pytest.mark.parametrize("kind", ["vertex-gemini", "vertex-claude"])


@pytest.fixture(autouse=True)
def google(provider, monkeypatch):
    monkeypatch.setattr(service_accounts, "TOKEN_URL", provider.google_accounts.url)
    return provider.google_accounts


def account(*name, **changes):
    return {"api_key": key_file(*name, **changes), "project": None, "is_access_token": False}


@both_makers
def test_the_call_carries_a_token_and_goes_to_the_files_project_or_the_models(hosted, provider, google, kind):
    assert isinstance(hosted.call(kind, endpoint=account()), ModelReply)
    hosted.call(kind, endpoint=account() | {"project": "other", "region": "europe-west4"})

    first, second = provider.requests
    assert google.issued == {first.key: "agents@acme-prod.iam.gserviceaccount.com"}
    assert "/projects/acme-prod/locations/global/" in first.path
    assert "/projects/other/locations/europe-west4/" in second.path


def test_the_token_uri_of_the_file_is_never_used(hosted, google):
    with MockProvider() as elsewhere:
        asked = []
        elsewhere.google_accounts.respond = lambda assertion: asked.append(assertion) or Raw({}, 400)

        hosted.call("vertex-gemini", endpoint=account(token_uri=elsewhere.google_accounts.url))

    assert (asked, len(google.issued)) == ([], 1)


def test_calls_at_once_share_one_token_for_each_account(hosted, provider, google):
    async def all_at_once():
        await asyncio.gather(
            *(hosted.start("vertex-gemini", endpoint=account(name)) for name in ["agents", "other"] * 3)
        )

    hosted.run(all_at_once())

    assert len(google.issued) == 2
    assert sorted(request.key for request in provider.requests) == sorted([*google.issued] * 3)


def test_a_file_with_the_same_address_but_another_key_gets_no_cached_token(hosted, provider):
    hosted.call("vertex-gemini", endpoint=account())

    failure = hosted.call("vertex-gemini", endpoint=account(signer="other"))

    assert failure.error == (
        "Google answered 400 when agents@acme-prod.iam.gserviceaccount.com asked for an access token: "
        "invalid_grant: Invalid JWT Signature."
    )
    assert (failure.usage, len(provider.requests)) == (Usage(), 1)


def test_a_token_is_renewed_shortly_before_it_expires(hosted, google, monkeypatch):
    now, counts = time.time(), []
    for age in (3400, 200, 0):
        monkeypatch.setattr(access_tokens, "time", SimpleNamespace(time=lambda age=age: now - age))
        hosted.call("vertex-gemini", endpoint=account())
        counts.append(len(google.issued))

    assert counts == [1, 1, 2]


@both_makers
def test_a_refused_token_is_redacted_and_not_used_again(hosted, provider, google, kind):
    provider.respond = lambda request: HttpError(401, f"{request.key} of acme-prod.iam.gserviceaccount.com is revoked")

    errors = {hosted.call(kind, endpoint=account()).error for _ in range(2)}

    assert errors == {"The provider answered 401: [redacted] of acme-prod.iam.gserviceaccount.com is revoked"}
    assert len(google.issued) == 2


def test_a_token_that_the_model_repeats_is_redacted(hosted, provider):
    provider.respond = lambda request: f"Yours is {request.key}"

    assert hosted.call("vertex-gemini", endpoint=account()).content == "Yours is [redacted]"


@pytest.mark.parametrize(
    ("respond", "expected", "ending"),
    [
        (lambda signed: Raw({"error": "invalid_grant", "error_description": signed}, 400), ("http", 400), "[redacted]"),
        (lambda signed: Raw("<html>", 503), ("http", 503), "no reason given"),
        (lambda signed: Raw({"access_token": "a\nb", "expires_in": 60}), ("empty", None), "no usable access token."),
        (lambda signed: Raw("x" * 100_000), ("refused", None), "limit of 65536 bytes."),
    ],
)
def test_a_failed_exchange_is_free_and_is_tried_again_by_the_next_call(hosted, google, respond, expected, ending):
    google.respond = respond

    failure = hosted.call("vertex-gemini", endpoint=account())

    assert (failure.error_type, failure.http_status, failure.usage) == (*expected, Usage())
    assert failure.error.endswith(ending)
    google.respond = None
    assert isinstance(hosted.call("vertex-gemini", endpoint=account()), ModelReply)


def test_the_exchange_passes_the_address_check(hosted_with, google):
    failure = hosted_with(allow_private=False).call("vertex-gemini", endpoint=account())

    assert (failure.error_type, google.issued) == ("refused", {})
    assert "No access token could be fetched" in failure.error


def test_a_damaged_key_is_named(hosted):
    cut = json.loads(key_file())["private_key"][:500]

    assert "private_key" in hosted.call("vertex-gemini", endpoint=account(private_key=cut)).error


def test_a_key_file_is_sent_to_no_other_provider(hosted, provider):
    failure = hosted.call("openai", endpoint={"api_key": json.dumps(json.loads(key_file()))})

    assert ("only the provider 'vertex'" in failure.error, provider.requests) == (True, [])
