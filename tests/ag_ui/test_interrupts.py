"""Questions and confirmations as interrupts, and the asks that are for staff."""

import json
import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.ag_ui.page import cancelled, resolved, said, user
from tests.support.concurrently import together
from tests.support.worker import call, tool

GUIDE = Path(__file__).parents[2] / "docs/guides/chat-on-while-staff-decide.md"
SUCCESS, YES = {"type": "success"}, {"approved": True}
WAITING = "handrail.waiting_for_staff"
BY_USER = {"tool": "refund", "verdict": "ask", "approvers": ["user"]}
BY_STAFF = {"tool": "refund", "verdict": "ask"}


def question(text="Which day?", audience="user", **more):
    return call("ask_human", question=text, audience=audience, **more)


def interrupts_after(page, model, *calls):
    stream = page.run(user("Hi"))
    model.calls(*calls)
    return stream.end()["interrupts"]


def test_a_question_is_an_interrupt_whose_answer_is_safe_to_repeat(ann, model):
    (asked,) = interrupts_after(ann, model, question(choices=["Mon", "Fri"]))
    assert (asked["reason"], asked["message"]) == ("input_required", "Which day?")
    assert asked["responseSchema"] == {"type": "string", "enum": ["Mon", "Fri"]}
    assert ann.history()["interrupts"] == ann.run().end()["interrupts"] == [asked]
    assert ann.run(user("Hello?")).end()["code"] == "interrupts_open"
    assert ann.run(resume=[resolved(asked, "Sun")]).end()["code"] == "invalid_resume"

    streams = together(*[lambda: ann.run(resume=[resolved(asked, "Fri")])] * 3)
    assert model.finishes() == ["Fri"]
    for stream in (*streams, ann.run(resume=[resolved(asked, "Fri")])):
        assert (stream.end(), said(stream.messages)) == (SUCCESS, ["Hi", "Which day?", "Fri", "Done."])
    assert ann.run(resume=[resolved(asked, "Mon")]).end()["code"] == "interrupt_closed"


@pytest.mark.parametrize("rules", [[BY_USER]])
def test_cancelled_interrupts_let_the_model_go_on_with_a_new_message(api, ann, model, shop):
    asked = interrupts_after(ann, model, question(choices=["Mon"]), call("refund"))
    request = {"resume": list(map(cancelled, asked))}
    stream = ann.run(message := user("Never mind"), **request)
    *_, skipped, declined, last = (task := model.request())["messages"]
    assert ("chose not to answer" in skipped["content"], declined["is_error"]) == (True, True)
    assert last["content"] == "Never mind"
    model.say(task, "Fine.")
    for each in (stream, ann.run(message, **request)):
        assert (each.end(), said(each.messages)) == (SUCCESS, ["Hi", "Which day?", "Never mind", "Fine."])
    assert len(api.get("/audit", action="ask.skip")) == 1


@pytest.mark.parametrize("rules", [[BY_USER]])
def test_only_its_own_user_confirms_a_call_once_and_as_it_is(ann, page_for, model, shop):
    (asked,) = interrupts_after(ann, model, call("refund", euros=5))
    assert (asked["reason"], asked["metadata"]) == ("confirmation", {"tool": "refund", "arguments": {"euros": 5}})
    for other in (page_for("bob"), page_for("ann", thread="other")):
        stream = other.run(user("Hi"))
        model.finishes()
        stream.end()
        assert other.run(resume=[resolved(asked, YES)]).end()["code"] == "unknown_interrupt"
    for payload in ("yes", {"approved": 1}, None, {**YES, "editedArgs": {"euros": 1}}):
        assert ann.run(resume=[resolved(asked, payload)]).end()["code"] == "invalid_resume"

    streams = [ann.run(resume=[resolved(asked, YES)]) for _ in range(2)]
    shop.returns(shop.tool_task(), "Paid")
    assert model.finishes() == ["Paid"]
    assert [stream.end() for stream in streams] == [SUCCESS] * 2
    assert ann.run(resume=[resolved(asked, False)]).end()["code"] == "interrupt_closed"
    assert not shop.unread()


def test_an_expired_interrupt_can_only_be_cancelled(ann, model, pass_time):
    (asked,) = interrupts_after(ann, model, question(timeout_seconds=60))
    assert asked["expiresAt"]
    pass_time(61)
    model.finishes()
    assert "has expired" in ann.run(resume=[resolved(asked, "Fri")]).end()["message"]
    assert ann.run(resume=[cancelled(asked)]).end() == SUCCESS


@pytest.mark.parametrize("rules", [[BY_STAFF]])
def test_the_page_learns_that_staff_decide_and_waits_for_the_outcome_but_has_no_say(api, ann, model, shop):
    stream = ann.run(user("Hi"))
    model.calls(call("refund", why="SECRET"), question("SECRET?", "staff"))
    assert (stream.end(), said(stream.messages)) == (SUCCESS, ["Hi", WAITING])
    assert ann.history()["status"] == "waiting_for_staff"
    asks = {ask["kind"]: ask["id"] for ask in api.open_asks(2)}
    for ask in ({"id": str(id)} for id in asks.values()):
        for entry in (resolved(ask, YES), resolved(ask, "Yes"), cancelled(ask)):
            assert ann.run(resume=[entry]).end()["code"] == "unknown_interrupt"

    watching = ann.run()
    api.post(f"/asks/{asks['question']}/answer", answer="SECRET")
    api.post(f"/asks/{asks['approval']}/approve")
    shop.returns(shop.tool_task(), "Paid")
    model.finishes("Refunded.")
    assert (watching.end(), said(watching.messages)) == (SUCCESS, ["Hi", "Refunded."])
    assert "SECRET" not in json.dumps([stream.events, watching.events])


@pytest.mark.parametrize("rules", [[BY_USER, BY_STAFF]])
def test_a_confirmation_does_not_stand_in_for_staff(api, ann, model, shop):
    (asked,) = interrupts_after(ann, model, call("refund"))
    for _ in range(2):
        stream = ann.run(resume=[resolved(asked, YES)])
        assert (stream.end(), said(stream.messages)) == (SUCCESS, ["Hi", WAITING])
    assert api.open_asks()
    assert not shop.unread()


def test_a_customer_chats_on_while_staff_decide_as_in_the_guide(api, page_for, model, connect):
    shop = connect(tools=[tool("refund", side_effect=True)])
    document = YAML(typ="safe").load(re.search(r"```yaml\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1])
    api.post("/apply", agents=[each | {"model": "by-hand"} for each in document["agents"]])
    page = page_for(secret=api.post("/tokens", user="ann", agents=["front-desk"])["token"], agent="front-desk")

    stream = page.run(user("Refund my desk"))
    model.calls(call("launch_agent", agent_name="refunds", message="Refund A-1002", mode="background"))
    tasks = model.requests(2)
    model.say(tasks["Refund A-1002"], "", call("refund", order_id="A-1002"))
    model.say(tasks["Refund my desk"], "A colleague is looking at it.")
    assert (stream.end(), said(stream.messages)[-1]) == (SUCCESS, WAITING)

    stream = page.run(user("When are you open?"))
    model.finishes("Until six.")
    assert (stream.end(), said(stream.messages)[-3:]) == (SUCCESS, ["When are you open?", "Until six.", WAITING])

    stream = page.run()
    api.post(f"/asks/{api.open_asks()[0]['id']}/approve")
    shop.returns(shop.tool_task(), "Paid")
    model.finishes("A-1002 is refunded.")
    task = model.request()
    assert "A-1002 is refunded." in task["messages"][-1]["content"]
    model.say(task, "Your money is on its way.")
    assert (stream.end(), said(stream.messages)[-2:]) == (SUCCESS, ["Until six.", "Your money is on its way."])


def test_a_sub_agents_question_reaches_the_page(api, ann, model):
    api.agent("planner")
    stream = ann.run(user("Hi"))
    model.calls(call("launch_agent", agent_name="planner", message="Plan"))
    model.calls(question())
    (asked,) = stream.end()["interrupts"]
    stream = ann.run(resume=[resolved(asked, "Fri")])
    assert model.finishes("SECRET plan") == ["Fri"]
    model.finishes()
    assert (stream.end(), said(stream.messages)) == (SUCCESS, ["Hi", "Which day?", "Fri", "Done."])
