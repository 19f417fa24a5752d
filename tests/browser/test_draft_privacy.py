"""What one person types never reaches the next person who uses the browser."""

from playwright.sync_api import expect

from tests.dashboard.pages.people import PASSWORD, Person
from tests.support.browser import skip_in_firefox
from tests.support.waiting import until


def stored(page):
    return page.evaluate("JSON.stringify([sessionStorage, localStorage])")


def sign_in(page, person):
    page.get_by_label("E-mail").fill(person.email)
    page.get_by_label("Password").fill(PASSWORD)
    assert person.email not in stored(page)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_label(f"Account: {person.email}")).to_be_visible()


def test_drafts_end_with_signing_out_and_are_never_sent_as_someone_else(admin, visit, browser):
    ada, bob = Person(admin, "admin"), Person(admin, "admin")
    browser.expects_error("status of 40[149]")
    still_open = visit("settings/keys", ada)
    away, leaving = (still_open.context.new_page() for _ in range(2))
    for page in (away, leaving):
        page.goto(ada.url("settings/keys"))
    for page in (still_open, away, leaving):
        page.get_by_label("Name").fill("private")
        assert "private" in stored(page)
    away.goto("/healthz")

    leaving.get_by_label("Account:").click()
    leaving.get_by_role("button", name="Sign out").click()
    leaving.wait_for_url("**/sign-in")
    away.goto("/sign-in")
    still_open.wait_for_function("!JSON.stringify(sessionStorage).includes('private')")
    assert "private" not in stored(leaving) + stored(away)

    # Sending the form that is still on the screen keeps its text for Ada's next sign-in, and for nobody else's.
    still_open.get_by_role("button", name="Create key").click()
    expect(still_open.get_by_role("alert")).to_contain_text("You are signed out")
    assert "private" in stored(still_open)
    sign_in(leaving, bob)
    still_open.get_by_role("button", name="Create key").click()
    expect(still_open.get_by_role("alert")).to_contain_text("Someone else has signed in")
    still_open.reload()
    expect(still_open.get_by_text("No keys yet")).to_be_visible()
    expect(still_open.get_by_label("Name")).to_be_empty()
    assert "private" not in stored(still_open)


def test_a_button_whose_answer_was_lost_acts_again_after_a_reload(admin, api, visit, browser):
    skip_in_firefox("can't pass on the body of a request that it has intercepted")
    boss, other = Person(admin, "admin"), Person(admin, "viewer").member.id
    browser.expects_error("net::ERR_FAILED")
    page = visit("settings/members", boss)

    def promote():
        page.locator(f"#member-{other} summary.role").click()
        page.locator(f"#member-{other}").get_by_role("button", name="Operator").click()

    page.route("**/role", lambda route: (route.fetch(), route.abort()), times=1)
    promote()
    expect(page.get_by_role("alert")).to_contain_text("didn't answer")
    api.put(f"/members/{other}", role="viewer")
    page.reload()
    promote()
    until(lambda: api.get(f"/members/{other}")["role"] == "operator")
