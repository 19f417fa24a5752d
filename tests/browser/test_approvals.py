from playwright.sync_api import expect

from tests.support.browser import live
from tests.support.worker import call, tool


def test_an_operator_edits_approves_and_denies_and_no_stray_key_approves(api, model, connect, visit):
    shop = connect(tools=[tool("refund", side_effect=True)])
    agent = api.agent(policy={"rules": [{"tool": "refund", "verdict": "ask"}]})
    for order in (1, 2):
        api.send(agent)
        model.calls(call("refund", order=order, amount=500))
    first, second = api.open_asks(2)
    page = visit(f"inbox/{first['id']}")

    page.get_by_text("Edit…").click()
    page.get_by_label("Arguments").fill('{"order": 1, "amount": 50}')
    expect(page.get_by_role("button", name="Approve")).to_be_hidden()
    page.get_by_text("Back", exact=True).filter(visible=True).click()
    expect(page.get_by_role("button", name="Approve unedited")).to_be_visible()
    page.get_by_text("Edit…").click()
    page.get_by_label("Arguments").press("Control+Enter")
    expect(page.locator(".review del")).to_have_text("Was 500")
    expect(live(page).locator(".review ins")).to_have_text("Now 50")
    assert shop.unread() == []
    page.keyboard.press("Control+Enter")
    assert shop.tool_task()["input"] == {"order": 1, "amount": 50}

    page.wait_for_url(f"**/inbox/{second['id']}")
    for key in ("Control+Enter", "r", "Space", "Enter"):
        live(page).keyboard.press(key)
    page.set_viewport_size({"width": 390, "height": 500})
    expect(page.get_by_role("button", name="Approve")).to_be_in_viewport(ratio=1)
    page.get_by_text("Deny…").click()
    page.get_by_label("Reason").fill("Refunded already")
    page.keyboard.press("Control+Enter")
    assert "They said: Refunded already" in model.finishes()[0]
    assert shop.unread() == []
