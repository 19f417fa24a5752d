"""What the editors of schedules, notifications and skills do only in a browser."""

from playwright.sync_api import expect

from tests.agents.test_skills import REFUNDS
from tests.dashboard.pages.people import Person
from tests.support.browser import skip_in_firefox


def test_a_new_schedule_has_the_browsers_time_zone_which_is_no_draft(admin, api, visit):
    skip_in_firefox("can't set a time zone by its old name")
    id = api.post("/triggers", name="d", agent_id=api.agent(), cron="@yearly", message="Go", enabled=False)["id"]
    boss = Person(admin, "admin")
    page = visit("settings/schedules/new", boss, timezone_id="Asia/Calcutta")
    page.on("dialog", lambda dialog: dialog.accept())
    zone = page.get_by_label("Time zone", exact=True)
    expect(zone).to_have_value("Asia/Kolkata")
    assert not [key for key in page.evaluate("Object.keys(sessionStorage)") if key.startswith("draft")]

    zone.fill("UTC")
    page.reload()
    expect(page.locator(".restored")).to_be_visible()
    expect(zone).to_have_value("UTC")

    page.goto(boss.url(f"settings/schedules/{id}"))
    expect(zone).to_have_value("UTC")


def test_picking_another_kind_of_notification_keeps_what_was_typed(admin, api, visit):
    page = visit("settings/notifications/new?kind=ntfy", Person(admin, "admin"))
    typed = {"Name": "phones", "URL": "https://ntfy.example.com/agents", "Access token": "tk_ours"}
    for label, text in typed.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_label("Switched on").uncheck()

    for kind in ("E-mail", "ntfy"):
        page.get_by_role("link", name=kind).click()
        expect(page.locator(".presets [aria-current]")).to_contain_text(kind)
    for label, text in typed.items():
        expect(page.get_by_label(label, exact=True)).to_have_value(text)

    page.get_by_role("link", name="Webhook").click()
    expect(page.get_by_label("Access token")).to_be_hidden()
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#secret")).to_contain_text("whsec_")
    assert [(each["kind"], each["enabled"]) for each in api.get("/webhooks")] == [("webhook", False)]


def test_a_refused_folder_is_corrected_and_uploaded_again(admin, visit, browser, tmp_path):
    skip_in_firefox("can't choose a folder")
    (tmp_path / "notes.md").write_text("Fourteen days.")
    (tmp_path / "SKILL.md").write_text("No front matter")
    page = visit("skills/new", Person(admin, "admin"))
    browser.expects_error("status of 422")
    page.get_by_label("Or a folder").set_input_files(tmp_path)
    page.get_by_role("button", name="Upload").click()
    expect(page.get_by_role("alert")).to_contain_text("SKILL.md, line 1")
    expect(page.get_by_label("Or a folder")).to_have_value("")

    (tmp_path / "SKILL.md").write_text(REFUNDS)
    page.get_by_label("Or a folder").set_input_files(tmp_path)
    page.get_by_role("button", name="Upload").click()
    expect(page.get_by_role("link", name="notes.md")).to_be_visible()
