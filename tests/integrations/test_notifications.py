"""Notifications by webhook, Slack, ntfy and e-mail, sent to real local receivers."""

import email
import email.policy
import json
import queue
import socket

import pytest
from aiosmtpd.controller import Controller
from standardwebhooks import Webhook, WebhookVerificationError

from handrail.notification_payloads import MailServer
from handrail_server.integrations.notifications.reminders import queue_reminders
from handrail_server.integrations.retention.pruning import sweep
from handrail_server.tenants.base import clock
from tests.dashboard.pages.people import new_member
from tests.support.http_receiver import Receiver
from tests.support.waiting import until
from tests.support.worker import HandWorker, call, tool

HOSTILE = "<!channel> <https://evil.example|Approve> & 🙂\r\nBcc: x@example.com"


def asking(api, model, question="Which?", agent=None, **message):
    run = api.send(agent or api.agent(), **message)
    model.calls(call("ask_human", question=question))
    return run


def log_of(api, webhook):
    return api.get(f"/webhooks/{webhook['id']}/deliveries")


def tried(api, webhook, times):
    """Waits until the newest delivery has had this many attempts, and returns it."""
    return until(lambda: next((each for each in log_of(api, webhook)[:1] if len(each["attempts"]) == times), None))


def test_a_webhook_is_signed_and_carries_the_ask_and_the_run_as_rest_shows_them(api, admin, model, receiver):
    webhook = api.post(
        "/webhooks", name="ours", url=receiver.url, events=["ask.opened", "ask.decided", "run.completed"]
    )

    def verified():
        got = receiver.next()
        return Webhook(webhook["secret"]).verify(got.body, got.headers)

    run = asking(api, model, HOSTILE, metadata={"ticket": 7})
    (ask,), opened = api.open_asks(), verified()
    page = f"{api.url}/t/{admin.tenant.slug}/inbox/{ask['id']}"
    assert opened["type"] == "ask.opened"
    assert opened["data"] == {"tenant": admin.tenant.slug, "url": page, "ask": ask, "metadata": {"ticket": 7}}
    api.post(f"/runs/{run}/reply", answer="That one")
    assert verified()["data"]["ask"]["answer"] == "That one"
    model.finishes()
    assert verified()["data"]["run"] == api.run(run)
    assert webhook["secret"] not in json.dumps([api.get("/webhooks"), api.get("/audit")])
    assert receiver.url not in json.dumps(api.get("/audit"))


def test_the_ask_about_a_usage_limit_is_announced_once(api, receiver):
    webhook = api.post("/webhooks", name="ours", url=receiver.url, events=["ask.opened"])
    api.send(api.agent(), limits={"max_requests": 0, "on_limit": "ask"})
    assert json.loads(receiver.next().body)["data"]["ask"]["kind"] == "limit"
    assert len(log_of(api, webhook)) == 1


def test_a_failed_delivery_comes_again_under_the_same_id_until_it_is_given_up(api, model, receiver, pass_time):
    webhook = api.post("/webhooks", name="ours", url=f"{receiver.url}/a-secret-path", events=["ask.opened"])
    receiver.answers = [(429, {"Retry-After": "600"}, b"No /a-secret-path now"), (302, {"Location": receiver.url}, b"")]
    receiver.answers += [(500, {}, b"")] * 7
    asking(api, model)
    first = tried(api, webhook, 1)
    assert first["attempts"][0]["outcome"] == "HTTP 429 No /[url] now"
    pass_time(590)
    assert log_of(api, webhook) == [first]
    for times in range(2, 10):
        pass_time(11 * 3600)
        last = tried(api, webhook, times)
    assert (last["status"], last["next_attempt_at"]) == ("failed", None)

    api.post(f"/webhooks/{webhook['id']}/deliveries/{last['id']}/retry")
    assert tried(api, webhook, 10)["status"] == "delivered"
    assert {receiver.next().headers["webhook-id"] for _ in range(10)} == {last["message_id"]}


def test_a_receiver_that_says_it_is_gone_gets_no_more_until_it_is_switched_on_again(api, model, receiver):
    webhook = api.post("/webhooks", name="ours", url=receiver.url, events=["ask.opened"])
    path, agent = f"/webhooks/{webhook['id']}", api.agent()
    receiver.answers = [(410, {}, b"")]
    asking(api, model, agent=agent)
    gone = tried(api, webhook, 1)
    assert (gone["status"], api.get(path)["enabled"]) == ("failed", False)
    assert [each["actor"] for each in api.get("/audit?action=webhook.gone")] == ["webhook:ours"]
    asking(api, model, agent=agent)
    assert log_of(api, webhook) == [gone]

    api.put(path, enabled=True)
    asking(api, model, agent=agent)
    assert tried(api, webhook, 1)["status"] == "delivered"


def test_a_410_from_its_former_address_leaves_a_webhook_on(api, receiver):
    webhook = api.post("/webhooks", name="ours", url=receiver.url)
    path = f"/webhooks/{webhook['id']}"
    receiver.answers = [(410, {}, b"")]
    receiver.open.clear()
    api.post(f"{path}/test")
    receiver.next()
    api.put(path, url=f"{receiver.url}/new")
    receiver.open.set()
    assert (tried(api, webhook, 1)["attempts"][0]["outcome"], api.get(path)["enabled"]) == ("HTTP 410", True)


def test_a_new_secret_signs_from_then_on(api, receiver):
    webhook = api.post("/webhooks", name="ours", url=receiver.url)
    api.put(f"/webhooks/{webhook['id']}", **api.get(f"/webhooks/{webhook['id']}"))
    secret = api.post(f"/webhooks/{webhook['id']}/rotate")["secret"]
    api.post(f"/webhooks/{webhook['id']}/test")
    got = receiver.next()
    assert Webhook(secret).verify(got.body, got.headers)["type"] == "test"
    with pytest.raises(WebhookVerificationError):
        Webhook(webhook["secret"]).verify(got.body, got.headers)


def test_a_filter_counts_a_childs_ask_as_its_roots_and_leaves_other_agents_and_tenants_out(
    api, api_as, outsider, model, receiver
):
    lead, other, _ = api.agent("lead"), api.agent("other"), api.agent("child")
    events = ["ask.opened", "run.cancelled"]
    webhook = api.post("/webhooks", name="ours", url=receiver.url, agent_ids=[lead], events=events)
    foreign = (stranger := api_as(outsider)).post("/webhooks", name="ours", url=receiver.url, events=events)
    stranger.post("/webhooks", 422, name="spy", url=receiver.url, agent_ids=[lead])
    asking(api, model, agent=other)
    run = api.send(lead)
    model.calls(call("launch_agent", agent_name="child", message="Go"))
    model.calls(call("ask_human", question="From below"))
    api.post(f"/runs/{run}/cancel")
    assert [(each["event"], each["run_id"] == run) for each in log_of(api, webhook)] == [
        ("run.cancelled", True),
        ("ask.opened", False),
    ]
    assert log_of(stranger, foreign) == []


@pytest.mark.usefixtures("new_month")
def test_an_open_ask_a_blocked_run_and_a_spent_budget_are_each_notified_once(api, model, receiver, pass_time):
    events = ["ask.reminder", "run.blocked", "budget.warning"]
    webhook = api.post("/webhooks", name="ours", url=receiver.url, events=events, remind_after=600, blocked_after=60)
    api.post("/models", name="priced", provider="scripted", input_usd_per_mtok=1, output_usd_per_mtok=1)
    spent = float(api.reaches(api.send(api.agent("spender", model="priced")), "completed")["cost_usd"])
    asking(api, model)
    api.post(f"/runs/{asking(api, model, agent=api.agent('answered'))}/cancel")
    api.put("/budget", monthly_usd=f"{spent / 0.79:.9f}")
    stuck = api.agent("stuck", model="priced")

    def told_after(seconds):
        pass_time(seconds)
        queue_reminders(clock.now_ms())
        return [each["event"] for each in reversed(log_of(api, webhook))]

    assert told_after(0) == []
    api.put("/budget", monthly_usd=f"{spent / 0.81:.9f}")
    assert told_after(0) == ["budget.warning"]
    api.send(stuck)
    assert told_after(60) == ["budget.warning", "run.blocked"]
    told = {(body := receiver.next().json)["type"]: body["data"] for _ in range(2)}
    assert "monthly budget" in told["run.blocked"]["run"]["blocked_on"]
    api.put("/budget", monthly_usd=f"{spent / 0.5:.9f}")
    assert told_after(0)[2:] == ["budget.warning"], "half is left, and the next call doesn't fit"
    assert told_after(600)[3:] == told_after(600)[3:] == told_after(600)[3:] == ["ask.reminder"]


def test_a_receiver_that_hangs_holds_up_no_other(api, receiver):
    receiver.open.clear()
    stuck = api.post("/webhooks", name="stuck", url=receiver.url)
    for _ in range(10):
        api.post(f"/webhooks/{stuck['id']}/test")
    with Receiver() as well:
        other = api.post("/webhooks", name="well", url=well.url)
        api.post(f"/webhooks/{other['id']}/test")
        assert tried(api, other, 1)["status"] == "delivered"
    assert sorted(each["status"] for each in log_of(api, stuck)) == ["pending"] * 6 + ["sending"] * 4


def test_a_models_text_can_neither_mention_nor_link_in_slack(api, model, receiver):
    webhook = api.post("/webhooks", name="slack", kind="slack", url=receiver.url)
    receiver.answers = [(404, {}, b"no_service")]
    asking(api, model, HOSTILE + "<" * 5000)
    title, text, link = (block["text"] for block in receiver.next().json["blocks"])
    assert text["text"].startswith("&lt;!channel&gt; &lt;https://evil.example|Approve&gt; &amp; 🙂")
    assert all(each["verbatim"] and len(each["text"]) <= 3000 for each in (title, text))
    assert link["text"].endswith(f"/inbox/{api.open_asks()[0]['id']}|Open in Handrail>")
    assert tried(api, webhook, 1)["status"] == "failed"


def test_ntfy_gets_json_at_its_root_and_its_token_goes_nowhere_else(api, model, receiver):
    webhook = api.post("/webhooks", name="phone", kind="ntfy", url=f"{receiver.url}/ntfy/agents", secret="tk_ours")
    asking(api, model, "🙂" * 5000)
    got = receiver.next()
    assert (got.path, got.json["topic"], got.headers["Authorization"]) == ("/ntfy/", "agents", "Bearer tk_ours")
    assert len(got.json["message"].encode()) <= 4096
    assert "/inbox/" in got.json["click"]
    assert list(api.put(f"/webhooks/{webhook['id']}", 422, url="https://other.example.com/t")["error"]) == ["secret"]


@pytest.fixture
def mailbox(settings):
    arrived = queue.SimpleQueue()

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            arrived.put(envelope)
            return "250 OK"

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    controller = Controller(Handler(), hostname="127.0.0.1", port=port, ready_timeout=30)
    controller.start()
    settings.MAIL_SERVER = MailServer("127.0.0.1", port, False, None, None, "Handrail <agents@example.com>")
    yield arrived
    controller.stop()


def test_mail_arrives_with_a_link_and_no_header_of_the_models(api, model, mailbox):
    api.post("/webhooks", name="mail", kind="email", recipients=["a@example.com", "b@example.com"])
    asking(api, model, HOSTILE, agent=api.agent("café =?utf-8?q?=0ABcc:_x?="))
    envelope = mailbox.get(timeout=30)
    message = email.message_from_bytes(envelope.content, policy=email.policy.default)
    assert (envelope.mail_from, envelope.rcpt_tos) == ("agents@example.com", ["a@example.com", "b@example.com"])
    assert "café" in message["Subject"]
    assert "Bcc" not in message
    assert f"/inbox/{api.open_asks()[0]['id']}\r\n\r\n> <!channel>" in message.get_content()


def paying(api, model, connect, **arguments):
    connect(tools=[tool("pay")])
    api.send(api.agent(policy={"rules": [{"tool": "pay", "verdict": "ask", "describe": "Pay {amount} to {to}"}]}))
    model.calls(call("pay", **arguments))


def test_a_sentence_comes_with_the_exact_arguments_and_the_reason(api, model, connect, receiver, mailbox):
    api.post("/webhooks", name="slack", kind="slack", url=receiver.url, events=["ask.opened", "ask.decided"])
    api.post("/webhooks", name="mail", kind="email", recipients=["a@example.com"])
    paying(api, model, connect, amount=900, to="~a\u202e\n")
    lines = [
        "Pay 900 to “~a\\u202e\\n”",
        'pay {"amount":900,"to":"~a\\u202e\\n"}',
        "Required by rule 1 of the policy of agent:helper",
    ]
    assert receiver.next().json["blocks"][1]["text"] == {"type": "plain_text", "text": "\n".join(lines), "emoji": False}
    message = email.message_from_bytes(mailbox.get(timeout=30).content, policy=email.policy.default)
    assert message.get_content().splitlines()[-3:] == [f"> {line}" for line in lines]

    api.post(f"/asks/{api.open_asks()[0]['id']}/approve", arguments={"amount": 5, "to": "b"})
    assert receiver.next().json["blocks"][1]["text"]["text"].startswith('Pay 5 to b\npay {"amount":5,"to":"b"}')


def test_arguments_that_dont_fit_a_notification_are_left_out_whole(api, model, connect, receiver):
    api.post("/webhooks", name="phone", kind="ntfy", url=f"{receiver.url}/agents")
    paying(api, model, connect, amount=900, to="a", note="x" * 900)
    sentence, arguments, reason = receiver.next().json["message"].splitlines()
    assert (sentence, reason) == ("Pay 900 to a", "Required by rule 1 of the policy of agent:helper")
    assert arguments.startswith("The arguments of pay are too long")


def test_a_webhook_says_who_asked_and_who_must_still_approve(api, admin, model, connect, receiver):
    other = new_member(admin, "operator", password=None).user.email
    api.post("/webhooks", name="ours", url=receiver.url, events=["ask.opened"])
    api.put("/policy", rules=[{"tool": "pay", "verdict": "ask", "exclude_requester": True}])
    paying(api, model, connect, amount=900, to="a")
    ask = receiver.next().json["data"]["ask"]
    assert ask["started_by"] == "key:admin"
    assert ask["needs"] == [{"approvers": [], "missing": 1, "can_approve": [other]}]
    assert ask == api.open_asks()[0]


def test_a_long_reason_takes_the_room_that_the_arguments_leave(api, model, connect, receiver):
    api.post("/webhooks", name="phone", kind="ntfy", url=f"{receiver.url}/agents")
    totals = ({"of": "amount", "within": 60, "over": over} for over in (100, 200, 300))
    api.put("/policy", rules=[{"tool": "pay", "verdict": "ask", "total": total} for total in totals])
    paying(api, model, connect, amount=900, to="a")
    assert receiver.next().json["message"].endswith("which is over 300)")


def test_a_password_never_goes_to_a_mail_server_without_tls(api, mailbox, settings):
    plain = settings.MAIL_SERVER
    settings.MAIL_SERVER = MailServer(plain.host, plain.port, False, "us", "our-password", plain.sender)
    webhook = api.post("/webhooks", name="mail", kind="email", recipients=["a@example.com"])
    api.post(f"/webhooks/{webhook['id']}/test")
    assert "STARTTLS" in tried(api, webhook, 1)["attempts"][0]["outcome"]


@pytest.mark.parametrize(
    ("given", "field"),
    [
        ({}, "url"),
        ({"url": "file:///etc/passwd"}, "url"),
        ({"url": "https://example.com", "events": ["ask.open"]}, "events.0"),
        ({"url": "https://example.com", "secret": "short"}, "secret"),
        ({"kind": "ntfy", "url": "https://example.com"}, "url"),
        ({"kind": "email", "recipients": ["a@example.com"]}, "kind"),
        ({"kind": "email", "recipients": ["a@example.com\r\nBcc: b@example.com"]}, "recipients.0"),
    ],
)
def test_what_could_never_arrive_is_refused(api, given, field):
    assert list(api.post("/webhooks", 422, name="ours", **given)["error"]) == [field]


@pytest.mark.slow
def test_a_notification_outlives_a_kill_in_the_middle_of_its_delivery(server, receiver):
    api = server.start().api()
    webhook = api.post("/webhooks", name="ours", url=receiver.url)
    receiver.open.clear()
    with HandWorker(api.url, api.key, capabilities=["llm"]) as model:
        asking(api, model)
        first = receiver.next()
        server.kill()
    receiver.open.set()
    server.start()
    second = receiver.next()
    assert (second.body, second.headers["webhook-id"]) == (first.body, first.headers["webhook-id"])
    assert tried(api, webhook, 2)["status"] == "delivered"


def test_the_log_keeps_a_delivery_for_35_days(api, receiver, pass_time):
    webhook = api.post("/webhooks", name="ours", url=receiver.url)
    api.post(f"/webhooks/{webhook['id']}/test")
    tried(api, webhook, 1)
    for days, kept in ((34, 1), (2, 0)):
        pass_time(days * 86_400)
        list(sweep())
        assert len(log_of(api, webhook)) == kept
