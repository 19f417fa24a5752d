from playwright.sync_api import expect

from handrail.wire import frame
from tests.support.worker import call, tool


def test_updates_leave_typing_focus_and_opened_payloads_alone(api, model, connect, visit):
    worker = connect(tools=[tool("look")])
    run_id = api.send(api.agent())
    model.calls(call("look", at="all"), call("look", at="more"), call("ask_human", question="Which colour?"))
    first, second = worker.tool_task(), worker.tool_task()
    worker.returns(first, "x " * 2000 + "the very end")
    page = visit(f"runs/{run_id}")
    inbox = visit("inbox")
    page.locator(".payload summary").click()
    expect(page.get_by_text("the very end")).to_be_visible()
    inbox.get_by_label("Your reply").fill("Another thought")
    page.get_by_label("Your reply").fill("Half a th")

    worker.returns(second, "A later result")
    expect(page.get_by_text("A later result")).to_be_visible()
    page.keyboard.type("ought")
    expect(page.get_by_label("Your reply")).to_have_value("Half a thought")
    expect(page.get_by_text("the very end")).to_be_visible()

    api.post(f"/runs/{run_id}/reply", answer="Teal")
    for tab, typed in [(page, "Half a thought"), (inbox, "Another thought")]:
        expect(tab.locator(".outcome")).to_contain_text("by key:admin")
        expect(tab.get_by_label("Your reply")).to_have_value(typed)
        expect(tab.get_by_role("button", name="Send reply")).to_be_hidden()
        # `to_be_focused` also needs the window to be active, which in Firefox only one is.
        assert tab.get_by_label("Your reply").evaluate("box => box === document.activeElement")

    task = model.request()
    expect(page.locator("#run-stream")).to_contain_text("Writing")
    model.socket.send(frame("text_delta", {"task_id": task["task_id"], "offset": 0, "text": "Teal it **is**"}))
    expect(page.locator("#run-stream .prose strong")).to_have_text("is")


def test_rows_hold_still_under_the_pointer_until_the_new_ones_are_asked_for(api, model, operator, visit):
    agent = api.agent()
    api.send(agent, "The first")
    page = visit("runs")
    rows = page.locator("[data-row]")
    rows.first.hover()
    place = rows.first.bounding_box()
    for _ in range(3):
        api.send(agent, "A later one")
    expect(page.get_by_role("button", name="3 new")).to_be_visible()
    model.finishes()
    expect(rows).to_contain_text(["Completed"])
    assert (rows.count(), rows.first.bounding_box()) == (1, place)
    page.get_by_role("button", name="3 new").click()
    expect(rows).to_have_count(4)

    page.mouse.move(0, 0)
    api.send(agent, "The last")
    expect(rows.first).to_contain_text("The last")

    api.delete(f"/members/{operator.member.id}")
    expect(page.get_by_text("your access to it has changed")).to_be_visible()


def test_an_empty_graph_fills_when_the_first_agent_is_made(api, visit):
    page = visit("policies/graph")
    expect(page.get_by_text("No agents yet")).to_be_visible()
    api.agent("pioneer")
    expect(page.locator("#launch-picture")).to_contain_text("pioneer")
