"""An admin tries an edit on past runs, saves it, and rolls it back."""

from playwright.sync_api import expect

from tests.dashboard.pages.people import Person
from tests.runs.evals.desk import Desk
from tests.support.browser import live
from tests.support.worker import call, tool


def test_an_edit_is_tried_saved_and_rolled_back(admin, api, model, connect, visit):
    desk = Desk(api, model, connect(tools=[tool("refund", side_effect=True)]))
    desk.record([call("refund", order="A-1", cents=900)], message="My lamp broke.")
    page = visit(f"agents/{desk.agent}", Person(admin, "admin"))
    prompt, unsaved = page.get_by_label("System prompt"), page.get_by_text("Not saved yet.", exact=False).first

    def press(name):
        page.get_by_role("button", name=name).click()

    expect(unsaved).to_be_hidden()
    prompt.fill("Refund half.")
    press("Try on past runs")
    expect(page.locator(".estimate")).to_contain_text("for 1 run and 2 model calls")
    press("Back to the draft")
    expect(prompt).to_have_value("Refund half.")
    press("Try on past runs")
    page.get_by_label("Also replay the current version").check()
    expect(page.get_by_role("button", name="Start the eval")).to_be_hidden()
    page.get_by_label("Also replay the current version").uncheck()
    press("Estimate")
    press("Start the eval")

    expect(page.get_by_role("heading", name="Replaying 1 run")).to_be_visible()
    page.go_back()
    expect(prompt).to_have_value("Refund half.")
    page.on("dialog", lambda dialog: dialog.accept())
    page.go_forward()
    live(page)
    tasks = desk.replies([call("refund", order="A-1", cents=450)], "Done.")
    assert all("Refund half." in task["system_prompt"] for task in tasks)
    expect(page.get_by_role("heading", name="1 of 1 case changed", exact=True)).to_be_visible()
    page.get_by_role("link", name="My lamp broke.").click()
    expect(page.locator("mark")).to_have_text(["900", "450"])
    page.go_back()

    press("Save as v2")
    expect(page.locator(".toast.success")).to_contain_text("Saved support as version 2.")
    assert api.get(f"/agents/{desk.agent}")["system_prompt"] == "Refund half."
    expect(unsaved).to_be_hidden()
    page.get_by_role("link", name="Versions").click()
    page.get_by_role("link", name="Created").click()
    press("Roll back to v1")
    expect(page.locator(".toast.success")).to_contain_text("as version 3")
    page.get_by_role("link", name="Settings").last.click()
    expect(live(page).get_by_label("System prompt")).to_have_value("Be kind.")
    expect(unsaved).to_be_hidden()
