"""Deciding asks on a phone, with and without JavaScript."""

from playwright.sync_api import expect

from tests.dashboard.pages.people import PASSWORD, Person
from tests.support.browser import PHONE, live
from tests.support.worker import call, tool


def test_a_link_on_a_signed_out_phone_leads_to_the_approval_and_a_second_browser_sees_it_settled(
    admin, api, model, connect, node, browser, visit
):
    shop = connect(tools=[tool("refund", side_effect=True)])
    api.send(api.agent(policy={"rules": [{"tool": "refund", "verdict": "ask"}]}))
    model.calls(call("refund", order=1, amount=500))
    [ask] = api.open_asks()
    traveller = Person(admin, "operator")
    desk = visit(f"inbox/{ask['id']}")
    desk.evaluate("window.neverReloaded = true")
    expect(desk.get_by_role("button", name="Approve")).to_be_visible()

    phone = browser.page(node.url, viewport=PHONE, is_mobile=True, has_touch=True)
    phone.goto(traveller.url(f"inbox/{ask['id']}"))
    phone.get_by_label("E-mail").fill(traveller.email)
    phone.get_by_label("Password").fill(PASSWORD)
    phone.get_by_role("button", name="Sign in").tap()
    approve = live(phone).get_by_role("button", name="Approve")
    expect(approve).to_be_in_viewport(ratio=1)
    approve.tap()
    task = shop.tool_task()
    assert task["input"] == {"order": 1, "amount": 500}
    for page in (phone, desk):
        expect(page.locator(".outcome")).to_contain_text(f"Approved by {traveller.email}")
        expect(page.get_by_role("button", name="Approve")).to_be_hidden()

    shop.returns(task, "Refund 77 is on its way")
    for page in (phone, desk):
        expect(page.locator(".outcome").get_by_text("Refund 77 is on its way")).to_be_in_viewport()
    assert desk.evaluate("window.neverReloaded")


def test_a_phone_answers_from_a_link_with_no_script(api, model, visit):
    api.send(api.agent())
    model.calls(call("ask_human", question="A long question. " * 200, choices=["Yes", "No"]))
    ask_id = api.open_asks()[0]["id"]
    page = visit(f"inbox/{ask_id}", java_script_enabled=False, viewport=PHONE)
    send = page.get_by_role("button", name="Send reply")
    box = send.bounding_box()
    assert box["x"] + box["width"] <= 390
    assert box["y"] + box["height"] <= 700
    page.get_by_label("No", exact=True).check()
    send.click()
    assert model.finishes() == ["No"]
    expect(page.locator(".outcome")).to_contain_text("Answered")
