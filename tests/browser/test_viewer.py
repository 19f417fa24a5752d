"""What a viewer sees in place of the controls that they can't use."""

from playwright.sync_api import expect

from tests.dashboard.pages.people import Person
from tests.support.worker import call, tool

_SHOWN_ON_FOCUS = "button => getComputedStyle(button, '::after').content"
_USABLE = ":is(button:not([aria-disabled], [data-copies]), select, [type=checkbox], [type=radio]):enabled, :read-write"


def test_a_viewer_can_change_nothing_and_is_told_why(admin, api, model, connect, visit):
    shop = connect(tools=[tool("refund", side_effect=True)])
    api.post("/models", name="rehearsal", provider="scripted")
    agent = api.agent(policy={"rules": [{"tool": "refund", "verdict": "ask"}]})
    run_id = api.send(agent)
    model.calls(call("refund", amount=500))
    [ask] = api.open_asks()
    page = visit(f"inbox/{ask['id']}", viewer := Person(admin, "viewer"))
    log = api.get("/audit")

    expect(page.locator(".decide")).to_contain_text("The viewer role can't")
    for key in ("r", "Control+Enter"):
        page.keyboard.press(key)
    for path, label in [
        (f"runs/{run_id}", "Cancel run"),
        (f"agents/{agent}", "Remove"),
        (f"policies/agents/{agent}", "Add a rule"),
        ("vault", "Test"),
    ]:
        page.goto(viewer.url(path))
        control = page.get_by_role("button", name=label, exact=True)
        control.press("Enter")
        assert "The viewer role can't" in control.evaluate(_SHOWN_ON_FOCUS)
        expect(page.locator("main form[method=post]").locator(_USABLE)).to_have_count(0)
    assert (api.get("/audit"), api.open_asks(), shop.unread()) == (log, [ask], [])
