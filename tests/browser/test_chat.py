from playwright.sync_api import expect

from handrail.wire import frame
from tests.dashboard.pages.people import Person
from tests.support.browser import skip_in_firefox
from tests.support.worker import call


def writes(model, task, text):
    model.socket.send(frame("text_delta", {"task_id": task["task_id"], "offset": 0, "text": text}))


def test_chatting_and_editing_lose_nothing_of_each_other(api, admin, model, visit, browser):
    skip_in_firefox("can't pass on the body of a request that it has intercepted")
    browser.expects_error("status of 409")
    page = visit(f"agents/{api.agent()}", Person(admin, "admin"))
    message, description = page.get_by_label("Message", exact=True), page.get_by_label("Description", exact=True)
    page.evaluate("window.wasNeverLeft = true")
    description.fill("Not saved yet")

    # The page can't act on the answer to its message until the model has begun to write.
    def answer_late(route):
        response = route.fetch(max_redirects=0)
        tasks.append(model.request())
        writes(model, tasks[0], "The very beginning")
        route.fulfill(response=response)

    tasks = []
    page.route("**/chat?*", answer_late, times=1)
    message.fill("Hello")
    message.press("Enter")
    expect(page.locator("#run-stream .prose")).to_have_text("The very beginning")
    expect(message).to_have_value("")
    model.say(tasks[0], "", call("ask_human", question="Which colour?"))

    message.fill("My next thought")
    message.press("Enter")
    expect(page.locator("#composer")).to_contain_text("The conversation is busy")
    page.get_by_label("Your reply").fill("Teal")
    page.get_by_role("button", name="Send reply").click()
    expect(page.locator(".ask-card, #composer .callout")).to_have_count(0)
    model.finishes("Teal it is.")
    expect(page.locator("#chat-status")).to_contain_text("Completed")

    expect(description).to_have_value("Not saved yet")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#agent-head")).to_contain_text("v2")
    expect(message).to_have_value("My next thought")

    message.press("Enter")
    writes(model, model.request(), "A second reply")
    expect(page.locator("#run-stream .prose")).to_have_text("A second reply")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#chat-status")).to_contain_text("Cancelled")
    assert page.evaluate("window.wasNeverLeft")

    description.fill("Another edit")
    page.get_by_role("link", name="New chat").click()
    expect(page.get_by_text("Try it out")).to_be_visible()
    expect(description).to_have_value("Another edit")
