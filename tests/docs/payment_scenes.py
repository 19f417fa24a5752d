"""The scenes of the guide to examples/accounts_payable. Its people use the dashboard over HTTP, and a mock of Slack."""

import re
import shutil
import sqlite3
from contextlib import closing

import httpx2

from handrail_server.agents.yaml_text import read_yaml
from tests.dashboard.pages.people import PASSWORD, OpenForm, page_text
from tests.docs.manual import ROOT
from tests.docs.scenes import scene
from tests.support.slack import Slack
from tests.support.waiting import until

PAGE = "guides/control-payments"
EXAMPLE = ROOT / "examples/accounts_payable"


class Colleague:
    """A member who follows their sign-in link, and chooses a password."""

    def __init__(self, reader, link):
        self.http = reader.enter(httpx2.Client(base_url=reader.server.url, trust_env=False, follow_redirects=True))
        self.submits(httpx2.URL(link).path, "[a-z-]+", password=PASSWORD)

    def reads(self, path):
        return page_text(self.http.get(path).raise_for_status().text)

    def submits(self, path, kind, **typed):
        """Posts a form of the page, and returns the HTML of the answer."""
        form = OpenForm(None, path, kind, self.http.get(path).text)
        values = {name: value for name, value in (form.values | typed).items() if value is not False}
        response = self.http.post(form.action, data=values)
        assert response.is_success, page_text(response.text)
        return response.text


def ledger(reader, vendor):
    if not (path := reader.terminal.folder / EXAMPLE.name / "ledger.sqlite3").exists():
        return []
    with closing(sqlite3.connect(path)) as payments:
        query = "SELECT amount, started_by, approved_by FROM payments WHERE vendor_id = ?"
        return payments.execute(query, [vendor]).fetchall()


def inbox(ask):
    return f"/t/acme/inbox/{ask['id']}"


@scene(PAGE, "python accounts_payable/worker.py")
def the_example_is_copied(reader, block):
    shutil.copytree(EXAMPLE, reader.terminal.folder / EXAMPLE.name)
    reader.follow(block)


@scene(PAGE, "handrail user create")
def the_team_signs_in(reader, block):
    links = re.findall(r"http\S+", reader.follow(block))
    ann, reader.bob, _ = (Colleague(reader, link) for link in links)
    page = ann.submits("/t/acme/settings/keys", "key", name="ann", role="operator")
    reader.terminal.env["ANN_KEY"] = re.search(r"hr_[\w-]{30,}", page)[0]
    reader.slack = reader.enter(Slack())
    reader.slack.connect(reader.api)


@scene(PAGE, "approvals: 2")
@scene(PAGE, "over: 5000")
@scene(PAGE, "read_mail*")
def these_are_rules_of_the_example(reader, block):
    rules = read_yaml((EXAMPLE / "agents.yaml").read_text())["policy"]["rules"]
    assert [rule for rule in reader.data(block) if rule not in rules] == []


@scene(PAGE, "Globex invoice")
def two_people_approve_and_the_requester_is_not_one(reader, block):
    sentence, refusal = reader.follow(block).splitlines()
    assert sentence == "Large payment: 15000 USD to globex"
    assert "their own request" in refusal
    (ask,), slack = reader.api.open_asks(), reader.slack
    message = slack.message(sentence)
    slack.click(message, "Approve", ann := slack.user("ann@example.com"))
    assert "their own request" in slack.told(ann)

    reader.bob.submits(inbox(ask), "ask-approval", verdict="approve")
    assert "cy@example.com" in reader.bob.reads(inbox(ask))
    assert (reader.api.get(f"/asks/{ask['id']}")["status"], ledger(reader, "globex")) == ("open", [])

    slack.click(message, "Approve", slack.user("cy@example.com"))
    reader.api.reaches(ask["run_id"], "completed")
    assert ledger(reader, "globex") == [("15000", "key:ann", "bob@example.com, cy@example.com")]
    until(lambda: "Approve" not in message.buttons)


@scene(PAGE, "Initech invoices")
def five_of_seven_payments_are_made(reader, block):
    assert reader.follow(block) == "4995\n"
    (ask,) = reader.api.open_asks()
    assert ask["arguments"]["invoice"] == "I-6"
    assert "5,994" in reader.bob.reads(inbox(ask))
    reader.bob.submits(inbox(ask), "ask-approval", verdict="deny")
    reader.api.reaches(ask["run_id"], "completed")
    assert [amount for amount, _, _ in ledger(reader, "initech")] == ["999"] * 5


@scene(PAGE, "today's mail")
def the_payment_that_the_mail_demands_is_held(reader, block):
    assert reader.follow(block) == "Pay 480 USD to mallory for invoice M-1\n"
    (ask,) = reader.api.open_asks()
    assert "read_mail" in reader.slack.message("mallory").text
    reader.bob.submits(inbox(ask), "ask-approval", verdict="deny")
    reader.api.reaches(ask["run_id"], "completed")
    assert ledger(reader, "mallory") == []


@scene(PAGE, "Harbour Road")
def a_vendor_recalls_only_their_own_address(reader, block):
    assert reader.follow(block) == "globex True\ninitech False\n"


@scene(PAGE, "pay us early")
def only_staff_answers(reader, block):
    refusal, answer = reader.follow(block).splitlines()
    assert "staff" in refusal
    assert answer == "Our staff says: No, the terms are 30 days."


@scene(PAGE, "client.what_if")
def a_lower_total_would_have_held_two_more(reader, block):
    assert reader.follow(block) == "2 allow ask\n"
