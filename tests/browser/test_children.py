"""The page of a child run, in the browser."""

from playwright.sync_api import expect

from handrail.wire import frame
from tests.runs.family import Family, background
from tests.support.worker import call


def test_a_childs_page_streams_its_own_text_and_keeps_what_is_typed(api, model, visit):
    family = Family(api, model).start()
    family.does("Lead", background())
    lead, child = family.next("Lead"), family.next("Your part")
    page = visit(f"runs/{child['run_id']}")
    page.get_by_label("Steer this run").fill("Be brief")
    for task, text in [(lead, "The lead writes"), (child, "The child writes")]:
        model.socket.send(frame("text_delta", {"task_id": task["task_id"], "offset": 0, "text": text}))
    expect(page.locator("#run-stream .prose")).to_have_text("The child writes")

    model.say(child, "", call("ask_parent", question="Which year?"))
    page.get_by_label("Your answer").fill("1999")
    expect(page.get_by_label("Steer this run")).to_have_value("Be brief")
    model.say(lead, "I have yet to read the question.")
    family.does("Lead", call("answer_agent", child_id=family.id(), answer="2001"))
    expect(page.get_by_role("button", name="Answer")).to_be_hidden()
    expect(page.get_by_label("Your answer")).to_have_value("1999")
    page.get_by_role("button", name="Steer").click()
    expect(page.locator("#run-turns .turn").last).to_contain_text("Be brief")
