import re

from playwright.sync_api import expect

from tests.support.browser import live
from tests.support.worker import call


def asking(api, model, agent, question, **arguments):
    run_id = api.send(agent, f"About {question}")
    model.calls(call("ask_human", question=question, **arguments))
    return run_id


def test_an_operator_works_by_keyboard_alone(api, model, visit):
    agent = api.agent()
    first, second = asking(api, model, agent, "Colour?", choices=["Red", "Teal"]), asking(api, model, agent, "Size?")
    page = visit("agents", timezone_id="Asia/Tokyo", locale="en-US")

    def press(*keys, arriving_at=None):
        for key in keys:
            page.keyboard.press(key)
        if arriving_at:
            page.wait_for_url(re.compile(arriving_at))
            live(page)

    press("g", "i", arriving_at="/inbox$")
    press("j", "Enter", arriving_at=r"/inbox/\d+$")
    press("r", "j", "k", "Control+Enter")
    assert model.finishes() == ["jk"]
    expect(page.locator(".question")).to_have_text("Colour?")
    live(page)
    press("r", "ArrowDown", "Control+Enter", arriving_at="/inbox$")
    assert model.finishes() == ["Teal"]

    press("?")
    expect(page.get_by_role("dialog", name="Keyboard shortcuts")).to_be_visible()
    press("Escape", "Control+k", *f"#{first}", "Enter", arriving_at=f"/runs/{first}$")
    page.locator(".facts time").hover()
    expect(page.locator(".facts time")).to_have_attribute("title", re.compile(r"GMT\+9"))
    press("Escape", arriving_at="/runs$")
    press("/", *"Size", "Enter", arriving_at="q=Size")
    press("j", "Enter", arriving_at=f"/runs/{second}$")


def test_a_phone_answers_from_a_link_with_no_script(api, model, visit):
    asking(api, model, api.agent(), "A long question. " * 200, choices=["Yes", "No"])
    ask_id = api.open_asks()[0]["id"]
    page = visit(f"inbox/{ask_id}", java_script_enabled=False, viewport={"width": 390, "height": 700})
    send = page.get_by_role("button", name="Send reply")
    box = send.bounding_box()
    assert box["x"] + box["width"] <= 390
    assert box["y"] + box["height"] <= 700
    page.get_by_label("No", exact=True).check()
    send.click()
    assert model.finishes() == ["No"]
    expect(page.locator(".outcome")).to_contain_text("Answered")


def test_ticked_runs_are_cancelled_by_their_button_and_by_no_stray_key(api, model, visit):
    agent = api.agent()
    first, second = asking(api, model, agent, "Colour?"), asking(api, model, agent, "Size?")
    page = visit("runs")
    page.get_by_label(f"Select run {second}").check()
    for key in ("Enter", "Control+Enter", "x", "j", "x"):
        page.keyboard.press(key)
    page.get_by_text("Cancel…").click()
    page.get_by_role("button", name="Cancel the selected runs").click()
    expect(page.locator(".batch-account")).to_contain_text(f"Cancelled 1 run: #{first}")
    assert api.run(second)["state"] == "waiting"
