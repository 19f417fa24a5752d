"""Inbound hooks: signatures, repeated deliveries, and how a body becomes a message."""

import hmac
import json
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import httpx2
import pytest

from handrail_server.integrations.retention.pruning import sweep
from tests.support.worker import call

SECRET = "our-signing-secret"


def mac(text, secret=SECRET):
    return hmac.new(secret.encode(), text.encode(), "sha256").hexdigest()


def github(body, secret=SECRET, at=None, id="d-1"):
    return {"X-Hub-Signature-256": f"sha256={mac(body, secret)}", "X-GitHub-Delivery": id}


def stripe(body, secret=SECRET, at=None):
    at = at or int(time.time())
    return {"Stripe-Signature": f"t={at},v1={'0' * 64},v1={mac(f'{at}.{body}', secret)},v0=x"}


def slack(body, secret=SECRET, at=None):
    at = at or int(time.time())
    return {"X-Slack-Request-Timestamp": str(at), "X-Slack-Signature": f"v0={mac(f'v0:{at}:{body}', secret)}"}


@pytest.fixture
def hook(api):
    """Returns a function that creates a hook. That gives a function that posts to the hook, without an API key."""
    with httpx2.Client(base_url=api.url, trust_env=False, verify=False) as http:

        def create(sign=None, **settings):
            signed = {"signature_type": sign.__name__, "signing_secret": SECRET} if sign else {}
            made = api.post("/hooks", 201, agent_id=api.agent(), name="in", **signed, **settings)

            def post(body, headers=None):
                return http.post(made["path"], content=body, headers=headers)

            post.id, post.path = made["id"], f"/hooks/{made['id']}"
            return post

        yield create


@pytest.mark.parametrize("sign", [github, stripe, slack])
def test_a_delivery_that_comes_many_times_at_once_and_again_next_week_starts_one_run(api, hook, pass_time, sign):
    post, body = hook(sign, message_path="items.0.text"), '{"id": "e", "event_id": "e",  "items": [{"text": "Héllo"}]}'
    with ThreadPoolExecutor(6) as senders:
        replies = list(senders.map(lambda _: post(body, sign(body)), range(6)))
    pass_time(7 * 86_400)
    replies.append(post(body, sign(body)))
    (run,) = api.get("/runs")
    assert {(reply.status_code, reply.json()["run_id"]) for reply in replies} == {
        (200 if sign is slack else 202, run["id"])
    }
    assert (run["input"]["user_message"], run["trigger_type"]) == ("Héllo", "webhook")
    assert run["started_by"] == f"hook:{api.get('/hooks')[0]['name']}"

    other = body.replace('"e"', '"f"')
    assert post(other, sign(other) | {"X-GitHub-Delivery": "d-2"}).json()["run_id"] != run["id"]
    assert SECRET not in json.dumps([api.get("/hooks"), api.get("/audit")])


@pytest.mark.parametrize("sign", [github, stripe, slack])
def test_a_wrong_missing_or_old_signature_starts_nothing_and_the_hook_says_why(api, hook, sign):
    post, old = hook(sign), [] if sign is github else [sign("{}", at=int(time.time()) - 400)]
    for headers in (None, sign("{ }"), *old, sign("{}", "another")):
        assert post("{}", headers).status_code == 401
    assert api.get("/runs") == []
    assert "doesn't match" in api.get(post.path)["last_error"]


def test_senders_that_check_the_address_start_nothing(api, hook):
    post, body = hook(slack), '{"type": "url_verification", "challenge": "abc"}'
    assert post(body, slack(body)).json()["challenge"] == "abc"
    limited = '{"type": "app_rate_limited", "minute_rate_limited": 1518467820}'
    assert post(limited, slack(limited)).status_code == 200
    assert post("ssl_check=1&token=x", {"Content-Type": "application/x-www-form-urlencoded"}).status_code == 200
    assert post('{"text": "&ssl_check=1&"}', {"Content-Type": "application/json"}).status_code == 401
    api.put(post.path, signature_type="github")
    assert post("{}", github("{}") | {"X-GitHub-Event": "ping"}).status_code == 200
    assert api.get("/runs") == []


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (urlencode({"payload": '{"text": "From GitHub"}'}), "From GitHub"),
        ("command=%2Fask&text=From+Slack%00", "From Slack\ufffd"),
        ('{"text": 5}', "5"),
        ('{"other": "é"}', '{\n  "other": "é"\n}'),
        ("Plain words", "Plain words"),
    ],
)
def test_json_forms_and_text_all_become_a_message(api, hook, body, message):
    reply = hook(message_path="text")(body, {"Content-Type": "application/x-www-form-urlencoded"})
    assert api.run(reply.json()["run_id"])["input"]["user_message"] == message


def test_a_delivery_waits_behind_a_question_and_reaches_only_the_hooks_own_conversations(api, hook, model):
    post = hook(conversation_key_path="issue")
    post('{"issue": 7}')
    model.calls(call("ask_human", question="Which?"))
    assert api.run(post('{"issue": 7}').json()["run_id"])["state"] == "queued"
    (conversation,) = api.get(f"/agents/{api.get(post.path)['agent_id']}/conversations")
    assert (conversation["key"], len(api.open_asks())) == (f"hook_{post.id}_7", 1)


def test_an_address_that_is_off_or_replaced_looks_like_an_unknown_one(api, hook):
    post = hook(enabled=False)
    off = post("{}")
    api.put(post.path, enabled=True)
    assert post("{", {"Content-Type": "application/json"}).status_code == 400
    api.post(f"{post.path}/rotate")
    assert (off.status_code, off.json()) == (404, post("{}").json())


@pytest.mark.parametrize("half", [{"signature_type": "stripe"}, {"signing_secret": SECRET}])
def test_a_signature_type_and_a_secret_need_each_other(api, half):
    assert list(api.post("/hooks", 422, agent_id=api.agent(), name="in", **half)["error"]) == ["signing_secret"]


@pytest.mark.database
def test_a_delivery_is_forgotten_after_35_days(hook, pass_time):
    post, runs = hook(github), []
    for days in (0, 34, 2):
        pass_time(days * 86_400)
        list(sweep())
        runs.append(post("Hi", github("Hi")).json()["run_id"])
    assert runs[0] == runs[1] != runs[2]
