"""The pickers and the line numbers of an agent's editor, and its drafts."""

from playwright.sync_api import expect

from tests.dashboard.pages.people import Person
from tests.support.worker import tool


def test_tools_are_picked_from_a_long_list_by_keyboard_and_by_mouse(admin, api, connect, visit):
    connect(tools=[tool("refund", description="Pays <b>money</b> back"), *(tool(f"crm_{n}") for n in range(300))])
    agent = api.agent()
    page = visit(f"agents/{agent}", Person(admin, "admin"))
    tools, options = page.get_by_role("combobox", name="Tools", exact=True), page.locator(".picker-menu:visible > div")

    tools.click()
    expect(options).to_have_count(60)
    tools.press("Backspace")
    tools.press_sequentially("money")
    expect(options.first).to_contain_text("Pays <b>money</b> back")
    tools.press("Enter")
    tools.press_sequentially("crm_2?,")
    tools.press_sequentially("crm_29*")
    expect(options).to_have_count(12)
    tools.press("ArrowDown")
    tools.press("Enter")
    options.filter(has_text="@read_only").click()
    tools.press_sequentially("never mind")
    tools.press("Escape")
    page.get_by_role("button", name="Remove crm_2?").click()
    model = page.get_by_role("combobox", name="Model", exact=True)
    model.fill("served-elsewhere")
    tools.fill("wait")
    tools.press("Control+Enter")

    expect(page.locator(".toast.success")).to_be_visible()
    saved = api.get(f"/agents/{agent}")
    assert (saved["tools"], saved["model"]) == (["refund", "crm_29", "@read_only", "wait"], "served-elsewhere")


def test_what_is_typed_before_the_scripts_have_loaded_is_kept(admin, api, visit):
    page, held = visit(f"agents/{api.agent()}", Person(admin, "admin")), []
    page.route("**/drafts*.js", lambda route: held.append(route), times=1)
    with page.expect_request("**/drafts*.js"):
        page.get_by_role("link", name="YAML").click()
    yaml = page.get_by_label("Definition as YAML")
    yaml.fill(text := f"{yaml.input_value()}max_steps: 9\n")
    held[0].continue_()
    page.wait_for_load_state()

    page.get_by_role("link", name="Settings").last.click()
    page.get_by_role("link", name="YAML").click()
    expect(yaml).to_have_value(text)


def test_changing_tabs_keeps_both_edits_and_never_hides_a_clash(admin, api, browser, visit):
    browser.expects_error("status of 409")
    agent = api.agent()
    page = visit(f"agents/{agent}", Person(admin, "admin"))
    save, prompt = page.get_by_role("button", name="Save"), page.get_by_label("System prompt")
    prompt.fill("Mine")
    api.put(f"/agents/{agent}", system_prompt="Theirs")
    save.click()
    expect(page.locator(".clash")).to_contain_text("Theirs")

    page.get_by_role("link", name="YAML").click()
    yaml = page.get_by_label("Definition as YAML")
    yaml.fill(text := f"{yaml.input_value()}max_steps: 9\n")
    expect(page.locator(".code-lines > div")).to_have_text(text.split("\n"))
    page.get_by_role("link", name="Settings").last.click()
    expect(prompt).to_have_value("Mine")
    save.click()
    expect(page.locator(".clash")).to_contain_text("Theirs")
    save.click()
    expect(page.locator(".toast.success")).to_be_visible()

    page.get_by_role("link", name="YAML").click()
    expect(page.locator(".code-lines > div")).to_have_text(text.split("\n"))
    save.click()
    expect(page.locator(".toast.success")).to_be_visible()
    saved = api.get(f"/agents/{agent}")
    assert (saved["system_prompt"], saved["max_steps"]) == ("Mine", 9)
