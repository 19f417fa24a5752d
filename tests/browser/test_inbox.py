"""What only a browser shows of the inbox: edits beside their review, late decisions, and the list's place."""

import pytest
from django.conf import settings
from playwright.sync_api import expect

from tests.dashboard.pages.inbox.refunds import ask_for_refund
from tests.dashboard.pages.people import Person
from tests.support.browser import DESK, PHONE, live, skip_in_firefox
from tests.support.worker import call


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press(page, summary):
    page.locator("summary").get_by_text(summary, exact=True).filter(visible=True).click()


def edit_amount(page, amount):
    press(page, "Edit…")
    page.get_by_label("Amount").fill(amount)


@pytest.mark.parametrize("has_script", [True, False])
def test_an_amount_that_was_reviewed_and_then_edited_again_is_never_paid(api, model, connect, visit, has_script):
    shop, ask = ask_for_refund(api, model, connect)
    page = visit(f"inbox/{ask['id']}", java_script_enabled=has_script)
    edit_amount(page, "900")
    page.get_by_label("Amount").press("Enter")
    expect(page.locator(".review ins")).to_have_text("Now 900")
    edit_amount(page, "90")
    press(page, "Back")
    if has_script:
        expect(button(page, "Approve with changes")).to_be_hidden()
        expect(page.locator(".review")).to_be_hidden()
        page.get_by_role("link", name="Open run").click()
        expect(page.locator(".ask-card").get_by_label("Amount")).to_have_value("90")
        page.go_back()
        expect(page.get_by_label("Amount")).to_have_value("90")
        press(page, "Back")
        expect(page.get_by_role("button", name="Approve")).to_be_hidden()
    button(page, "Review changes" if has_script else "Approve with changes").click()
    expect(page.locator(".review ins")).to_have_text("Now 90")
    assert shop.unread() == []
    button(page, "Approve with changes").click()
    assert shop.tool_task()["input"]["amount"] == 90


def test_a_card_is_edited_in_place_and_says_who_decided_first(api, model, connect, browser, visit):
    _, ask = ask_for_refund(api, model, connect)
    browser.expects_error("status of 409")
    page = visit(f"runs/{ask['run_id']}?tab=events")
    edit_amount(page, "900")
    page.get_by_role("link", name="Discard").click()
    expect(button(page, "Approve")).to_be_visible()
    live(page).evaluate("document.addEventListener('htmx:wsBeforeMessage', (event) => event.preventDefault())")
    edit_amount(page, "90")
    page.get_by_role("group", name="Tags").get_by_role("button", name="Add an item").click()
    expect(page.get_by_label("Tags 3", exact=True)).to_be_focused()
    page.keyboard.type("mine")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".review")).to_contain_text("mine")

    api.post(f"/asks/{ask['id']}/deny")
    button(page, "Approve with changes").click()
    expect(page.locator(".ask-card")).to_contain_text("key:admin decided first, so your decision was not sent")
    assert '"mine"' in page.get_by_label("Your edit").input_value()
    assert page.url.endswith("tab=events")
    page.goto(page.get_by_role("link", name="Open in inbox").get_attribute("href"))
    assert "tags.2: mine" in page.get_by_label("What you typed").input_value()


def test_a_long_inbox_keeps_its_place_and_a_phone_keeps_twelve_choices_and_send_in_reach(api, model, visit):
    skip_in_firefox("scrolls the page before every click")
    api.send(api.agent())
    choices = [f"Room {number}" for number in range(1, 13)]
    for _ in range(3):
        model.calls(*(call("ask_human", question="Which room?", choices=choices) for _ in range(6)))
        api.send(api.get("/agents")[0]["id"])
    for viewport in (DESK, PHONE):
        page = visit("inbox", viewport=viewport)
        row = page.locator(".ask-row").nth(9)
        row.evaluate("row => row.scrollIntoView({block: 'center'})")
        neighbour = page.locator(".ask-row").nth(8)
        place = neighbour.bounding_box()["y"]
        row.click()
        page.wait_for_url("**/inbox/*")
        live(page).get_by_label("Room 12").check()
        for shown in (page.locator(".question"), page.get_by_label("Room 12"), button(page, "Send reply")):
            expect(shown).to_be_in_viewport(ratio=1)
        button(page, "Send reply").click()
        expect(page.locator(".outcome")).to_contain_text("Room 12")
        if viewport == PHONE:
            page.get_by_label("Back to the inbox").click()
        expect(neighbour).to_be_visible()
        live(page)
        assert abs(neighbour.bounding_box()["y"] - place) < 2


def test_signing_in_again_leads_back_to_the_ask_whose_reply_was_not_sent(api, model, browser, visit):
    api.send(api.agent())
    model.calls(call("ask_human", question="Which colour?"))
    browser.expects_error("status of 401")
    page = visit("inbox")
    page.get_by_label("Your reply").fill("Teal")
    page.context.clear_cookies(name=settings.SESSION_COOKIE_NAME)
    button(page, "Send reply").click()
    link = page.get_by_role("alert").get_by_role("link", name="Sign in")
    assert link.get_attribute("href").endswith(f"inbox%2F{api.open_asks()[0]['id']}")


def test_a_second_approver_sees_the_first_approval_arrive_on_a_card(api, admin, model, visit, operator):
    other = Person(admin, "operator")
    api.send(api.agent(policy={"rules": [{"tool": "list_agents", "verdict": "ask", "approvals": 2}]}))
    model.calls(call("list_agents"))
    (ask,) = api.open_asks()
    first, second = (visit(f"runs/{ask['run_id']}", person) for person in (operator, other))
    button(first, "Approve").click()
    expect(first.get_by_text("You have approved this call")).to_be_visible()
    expect(button(first, "Approve")).to_be_hidden()
    expect(second.locator(".quorum")).to_contain_text(f"by {operator.email}")
    first.mouse.move(0, 0)  # A card under the pointer would stay.
    button(second, "Approve").click()
    expect(first.locator(".ask-card")).to_be_hidden()
    assert api.get(f"/asks/{ask['id']}")["status"] == "approved"
