from playwright.sync_api import expect

from tests.dashboard.pages.people import Person


def test_a_thumb_in_the_chat_counts_for_the_version_and_keeps_an_unsaved_edit(api, admin, model, visit):
    page = visit(f"agents/{api.agent()}", Person(admin, "admin"))
    page.get_by_label("Description", exact=True).fill("Not saved yet")
    page.get_by_label("Message", exact=True).fill("Hello")
    page.keyboard.press("Enter")
    model.finishes()
    page.get_by_role("button", name="Bad answer").click()
    expect(page.get_by_role("button", name="Bad answer")).to_have_attribute("aria-pressed", "true")
    page.get_by_text("Add a comment").click()
    page.get_by_label("Your comment").fill("Too short")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".feedback summary")).to_have_text("Too short")
    expect(page.get_by_label("Description", exact=True)).to_have_value("Not saved yet")

    page.get_by_role("button", name="Save", exact=False).first.click()
    expect(page.locator("#agent-head")).to_contain_text("v2")
    page.get_by_role("link", name="Versions").click()
    expect(page.locator(".version").last).to_contain_text("0 up, 1 down")

    page.goto(page.url.partition("agents/")[0] + "runs")
    filters = [page.get_by_label(label, exact=True) for label in ("Feedback", "End user")]
    assert filters[0].bounding_box()["height"] == filters[1].bounding_box()["height"]
    page.get_by_label("Feedback", exact=True).select_option("up")
    expect(page.get_by_text("Hello")).to_have_count(0)
