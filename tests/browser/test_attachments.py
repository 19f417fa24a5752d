from playwright.sync_api import expect

from tests.support.browser import live
from tests.support.files import picture

GIVE_FILE = """(element, [type, name, size]) => {
  const data = new DataTransfer();
  data.items.add(new File(["x".repeat(size)], name));
  const options = { bubbles: true, cancelable: true, dataTransfer: data };
  // Firefox ignores the files that are given to a ClipboardEvent's constructor.
  const paste = Object.assign(new Event(type, options), { clipboardData: data });
  element.dispatchEvent(type === "paste" ? paste : new DragEvent(type, options));
}"""


def test_files_are_picked_dropped_and_pasted_and_outlast_a_refusal_and_a_reload(api, model, visit, browser):
    browser.expects_error("status of (400|409)")
    page = visit(f"agents/{api.agent()}")
    message, attached = page.get_by_label("Message", exact=True), page.locator(".attachment[data-id] > .clip")
    message.fill("Read these")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Attach files").click()
    picked = {"photo.png": picture(), "blank.txt": b"", "unwanted.txt": b"1"}
    chooser.value.set_files([{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in picked.items()])
    message.evaluate(GIVE_FILE, ["paste", "huge.txt", 32 * 2**20 + 1])
    message.evaluate(GIVE_FILE, ["drop", "dropped.txt", 3])
    expect(attached).to_have_text(["photo.png", "unwanted.txt", "dropped.txt"])
    expect(page.locator(".attachment.refused")).to_contain_text(["'blank.txt' is empty", "huge.txt was not attached"])
    page.get_by_role("button", name="Remove unwanted.txt").click()

    page.reload()
    expect(attached).to_have_text(["photo.png", "dropped.txt"])
    expect(message).to_have_value("Read these")

    # Sending waits for an upload that is under way.
    held = []
    live(page).route("**/files", lambda route: held.append(route), times=1)
    with page.expect_request("**/files"):
        message.evaluate(GIVE_FILE, ["paste", "late.txt", 1])
    message.press("Enter")
    message.press("Enter")
    held[0].continue_()
    expect(page.locator(".turn .file-head > .clip")).to_have_text(["photo.png", "dropped.txt", "late.txt"])
    expect(page.locator(".attachment")).to_have_count(0)
    expect(page.get_by_alt_text("photo.png")).to_have_js_property("naturalWidth", 40)
    page.get_by_text("Preview").first.click()
    expect(page.locator(".file-text")).to_have_text("xxx")

    message.evaluate(GIVE_FILE, ["drop", "alone.txt", 1])
    expect(attached).to_have_text(["alone.txt"])
    message.press("Enter")
    expect(page.locator("#composer")).to_contain_text("The conversation is busy")
    model.finishes()
    message.press("Enter")
    expect(page.locator(".turn .file-head > .clip").last).to_have_text("alone.txt")
    assert len(api.get("/runs")) == 2
