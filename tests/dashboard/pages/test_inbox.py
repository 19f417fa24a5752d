from tests.dashboard.pages.people import marked, words
from tests.support.worker import call, tool


def test_a_childs_question_shows_its_ancestry_deadline_and_last_turns(api, model, agent, operator):
    api.send(api.agent("planner"))
    model.calls(call("launch_agent", agent_name="helper", message="Book a room"))
    model.say(model.request(), "I need a date.", call("ask_human", question="Which day?", timeout_seconds=7500))
    page = operator.reads("inbox")
    for shown in ("planner helper", "Which day?", "Expires in 2h", "Book a room", "I need a date."):
        assert shown in page
    assert "<title>(1) Inbox" in operator.sees("inbox")


def test_a_reply_reaches_the_model_and_joins_the_past_decisions(model, ask, operator):
    path = f"inbox/{ask()['id']}"
    assert operator.submits(path, text="Teal,\r\nplease") == path
    assert model.finishes() == ["Teal,\nplease"]
    assert f"Answered by {operator.email}" in operator.reads(path)
    assert "Which colour?" in operator.reads("inbox?show=decided")
    assert "Nothing needs you" in operator.reads("inbox")


def test_a_question_with_choices_takes_one_of_them(model, ask, operator):
    path = f"inbox/{ask(choices=['Red', 'Sea green'])['id']}"
    assert "Pick one of the choices" in operator.is_refused(path, choice="3")
    operator.submits(path, choice="2")
    assert model.finishes() == ["Sea green"]


def test_an_empty_reply_is_marked_on_the_page_that_it_came_from(ask, operator):
    asked = ask()
    page = operator.is_refused(f"inbox/{asked['id']}", text="  ", run=asked["run_id"])
    assert marked(page) == ["text"]
    assert "Your reply must not be empty" in page
    assert 'id="run-tree"' in page


def test_moving_on_opens_the_next_ask_and_then_wraps_around(ask, operator):
    first, second, third = (f"inbox/{ask()['id']}" for _ in range(3))
    assert operator.submits(second, text="Red", then="next") == third
    assert operator.submits(third, text="Red", then="next") == first
    assert operator.submits(first, text="Red", then="next") == "inbox"


def test_the_slower_of_two_is_told_who_was_quicker_and_keeps_their_text(model, ask, boss, operator):
    asked = ask()
    boss.submits(f"inbox/{asked['id']}", text="Red")
    page = words(operator.is_refused(f"inbox/{asked['id']}", 409, text="My careful answer", run=asked["run_id"]))
    assert f"{boss.email} was quicker" in page
    assert "My careful answer" in page
    assert model.finishes() == ["Red"]


def test_a_double_click_is_no_conflict(ask, operator):
    path = f"inbox/{ask()['id']}"
    assert operator.submits(path, text="Red") == operator.submits(path, text="Red")


def test_a_lost_call_shows_its_arguments_and_its_result_once_run_again(lost_call, connect, operator):
    path = f"inbox/{lost_call['id']}"
    assert "refund 1 argument order 1042 What to do with the call Run it again" in operator.reads(path)
    assert "Choose what to do" in operator.is_refused(path)
    worker = connect(tools=[tool("refund", side_effect=True)])
    operator.submits(path, verdict="again")
    worker.returns(worker.tool_task(), "Refunded")
    assert "The call's result Refunded" in operator.reads(path)


def test_a_lost_calls_result_can_be_recorded(lost_call, model, operator):
    path = f"inbox/{lost_call['id']}"
    page = operator.is_refused(path, verdict="record")
    assert marked(page) == ["text"]
    assert 'value="record" checked' in page
    operator.submits(path, verdict="record", text="It went through")
    assert model.finishes() == ["It went through"]


def test_a_lost_call_can_be_failed_with_a_reason(lost_call, model, operator):
    operator.submits(f"inbox/{lost_call['id']}", verdict="fail", text="Too risky")
    assert "They said: Too risky" in model.finishes()[0]
