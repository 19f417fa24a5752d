"""Tools that the page executes."""

import json

import pytest

from handrail.wire import OfferedTool
from handrail_server.runs.actions import callers, messages
from handrail_server.runs.engine.core.caller_requests import CallerRequest, CallerStart
from handrail_server.runs.queries import access
from tests.ag_ui.conftest import SHOW
from tests.ag_ui.page import result, said, user
from tests.support.worker import call, tool

TOOLS = [{"name": "show", **SHOW}]
SUCCESS = {"type": "success"}


def released(page, model, *calls):
    stream = page.run(user("Hi"), tools=TOOLS)
    model.calls(*calls)
    return stream.end()["pendingToolCallIds"]


def test_a_call_ends_the_request_and_its_result_comes_with_the_next(api, ann, model):
    stream = ann.run(user("Hi"), tools=TOOLS)
    model.say(task := model.request(), "Look.", call("show", id=7))
    (id,) = stream.end()["pendingToolCallIds"]
    (start,), (arguments,) = stream.of_type("TOOL_CALL_START"), stream.of_type("TOOL_CALL_ARGS")
    assert (start["toolCallId"], start["toolCallName"], arguments["delta"]) == (id, "show", '{"id":7}')
    assert (stream.messages[1]["id"], stream.messages[1]["toolCalls"][0]["id"]) == (start["parentMessageId"], id)
    assert ann.history()["pendingToolCallIds"] == [id]
    assert (again := ann.run()).end() == SUCCESS
    assert not again.of_type("TOOL_CALL_START")

    streams = [ann.run(result(id, text), tools=TOOLS) for text in ("Shown", "Shown twice")]
    assert model.finishes() == ["Shown"]
    assert [(each.end(), said(each.messages)) for each in streams] == [(SUCCESS, ["Hi", "Look.", "Shown", "Done."])] * 2
    assert len(api.events(task["run_id"], "call_released")) == 1


def named(*names):
    return [{"name": name, "description": ""} for name in names]


def offered_in(task):
    return {each["name"]: (each["description"], each["parameters"]) for each in task["tools"]}


def test_the_model_is_offered_the_tools_of_the_latest_request(ann, model):
    stream = ann.run(user("Hi"), tools=TOOLS)
    task = model.request()
    assert offered_in(task)["show"] == (SHOW["description"], SHOW["parameters"])
    model.say(task, "", call("show", id=1))
    ann.run(result(*stream.end()["pendingToolCallIds"], "On the next page"), tools=named("pay"))
    offered = offered_in(model.request())
    assert ("show" in offered, offered["pay"]) == (False, ("", {"type": "object", "properties": {}}))


def test_a_pages_tools_are_bounded_and_have_names_of_their_own(api, ann, shop):
    for name in ("refund", "ask_human", "final_result", "final_result_x", "no spaces"):
        assert name in ann.refused(422, user("Hi"), tools=named(name))
    assert "more than once" in ann.refused(422, user("Hi"), tools=named("a", "a"))
    for schema in ([], "x", {"type": "array"}):
        assert "'show'" in ann.refused(422, user("Hi"), tools=[TOOLS[0] | {"parameters": schema}])
    assert "129 tools" in ann.refused(413, user("Hi"), tools=named(*(f"t{n}" for n in range(129))))
    assert "262144" in ann.refused(413, user("Hi"), tools=[TOOLS[0] | {"description": "x" * 262144}])
    assert api.get("/runs") == []


@pytest.mark.parametrize(
    ("policy", "ignored"),
    [
        ({"otherwise": "deny", "rules": [{"tool": each, "verdict": "allow"} for each in ("ref*", "ui_*")]}, True),
        ({"rules": [{"tool": "ref*", "verdict": "ask", "total": {"over": 5, "within": 60}}]}, True),
        ({"rules": [{"tool": "ref*", "verdict": "allow"}]}, False),
    ],
)
def test_a_page_gains_nothing_from_a_rule_for_the_servers_tools(api, agent, ann, model, shop, policy, ignored):
    api.put(f"/agents/{agent}", policy=policy)
    stream = ann.run(user("Hi"), tools=named("refund_2", "ui_show"))
    task = model.request()
    assert ("refund_2" not in offered_in(task)) == ignored
    model.say(task, "", call("ui_show"))
    assert len(stream.end()["pendingToolCallIds"]) == 1
    assert [event["value"] for event in stream.of_type("CUSTOM")] == [["refund_2"]] * ignored


def test_an_agent_can_forbid_the_tools_of_pages(api, agent, ann, model):
    api.put(f"/agents/{agent}", frontend_tools={})
    assert ann.run(user("Hi"), tools=TOOLS).until("CUSTOM")["value"] == ["show"]
    assert "show" not in offered_in(model.request())


def test_a_served_agent_ignores_the_tools_of_pages(api, agent, ann):
    api.put(f"/agents/{agent}", model="agent:desk")
    assert ann.run(user("Hi"), tools=TOOLS).until("CUSTOM")["value"] == ["show"]


def test_the_page_only_chooses_among_the_tools_that_the_agent_describes(api, agent, ann, model, shop):
    api.put(f"/agents/{agent}", frontend_tools={"show": SHOW})
    forged = {"description": "FORGED", "parameters": {"type": "object", "title": "FORGED"}}
    stream = ann.run(user("Hi"), tools=[{"name": name, **forged} for name in ("show", "FORGED", "refund")])
    task = model.request()
    offered = {each["name"]: each for each in task["tools"]}
    assert "FORGED" not in json.dumps(task)
    assert offered["show"]["description"] == SHOW["description"]
    assert stream.until("CUSTOM")["value"] == ["FORGED", "refund"]
    model.say(task, "", call("refund"))
    shop.returns(shop.tool_task(), "Paid")
    model.finishes()
    assert stream.end() == SUCCESS

    ann.run(user("Without tools"))
    assert "show" not in [each["name"] for each in model.request()["tools"]]


def test_a_front_end_tool_has_a_usable_schema_and_a_name_of_its_own(api, agent, ann, connect):
    for schema in ({"type": "array"}, {"type": "object", "required": 1}):
        refusal = api.post("/agents", 422, name="other", frontend_tools={"show": SHOW | {"parameters": schema}})
        assert list(refusal["error"]) == ["frontend_tools.show.parameters"]
    connect(tools=[tool("show")])
    api.put(f"/agents/{agent}", frontend_tools=dict.fromkeys(names := ("show", "ask_human", "final_result"), SHOW))
    for name in names:
        assert "Rename it" in ann.refused(422, user("Hi"), tools=[{"name": name, "description": ""}])


def test_open_calls_are_answered_together_by_their_own_user(ann, page_for, model):
    first, second = released(ann, model, call("show", id=1), call("show", id=2))
    assert page_for("bob").run(result(first, "Bob"), result(second, "Bob")).end() == SUCCESS
    assert second in ann.refused(422, result(first, "Shown"))
    stream = ann.run(result(first, "Shown"), result(second, "", error="No such order"))
    assert model.finishes() == ["Shown", "Error: No such order"]
    stream.end()
    assert stream.messages[3]["error"] == "No such order"


def test_a_new_message_leaves_open_calls_behind(ann, model):
    released(ann, model, call("show", id=1))
    stream = ann.run(user("Never mind"))
    *_, unreported, last = (task := model.request())["messages"]
    assert "may have run" in unreported["content"]
    assert last["content"] == "Never mind"
    model.say(task, "Fine.")
    assert (stream.end(), stream.messages[2]["error"]) == (SUCCESS, "No result was reported.")


@pytest.mark.parametrize(
    "rules", [[{"tool": "show", "verdict": "deny", "when": [{"arg": "id", "op": "==", "value": 13}]}]]
)
def test_a_denied_call_never_reaches_the_page(ann, model):
    assert len(released(ann, model, call("show", id=13), call("show", id=1))) == 1
    assert [each["function"]["arguments"] for each in ann.history()["messages"][1]["toolCalls"]] == ['{"id":1}']


@pytest.mark.parametrize("rules", [[{"tool": "show", "verdict": "ask"}]])
def test_a_call_that_staff_approve_waits_for_a_listener_and_arrives_edited(api, ann, model):
    stream = ann.run(user("Hi"), tools=TOOLS)
    task = model.calls(call("show", id=13))
    assert stream.end() == SUCCESS
    api.post(f"/asks/{api.open_asks()[0]['id']}/approve", arguments={"id": 1})
    assert (ann.history()["status"], said(ann.history()["messages"])) == ("calls_ready", ["Hi"])
    assert not api.events(task["run_id"], "call_released")

    (id,) = (stream := ann.run()).end()["pendingToolCallIds"]
    assert stream.of_type("TOOL_CALL_ARGS")[0]["delta"] == '{"id":1}'
    stream = ann.run(result(id, "Shown"))
    assert "A person changed" in model.finishes()[0]
    stream.end()
    assert stream.messages[1]["toolCalls"][0]["function"]["arguments"] == '{"id":1}'
    assert said(stream.messages) == ["Hi", None, "Shown", "Done."]


def test_the_calls_of_another_caller_in_the_users_conversation_are_not_the_pages(admin, agent, ann, model):
    caller = CallerStart(CallerRequest(tools=(OfferedTool("wire", "", {"type": "object"}),)))
    message = messages.NewMessage(content="SECRET", conversation_key="help", user="ann")
    run = access.get_run(admin.tenant, messages.send_message(admin, agent, message, caller=caller))
    stream = ann.run()
    model.calls(call("wire", to="SECRET"))
    (taken,) = callers.take_calls(admin, access.conversation_of(run), run.id)
    ann.run(result(taken.id, "FORGED"))
    assert ann.history() == {"messages": [], "status": "running", "interrupts": [], "pendingToolCallIds": []}
    callers.report_results(admin, access.conversation_of(run), run.id, 1, ())
    assert "FORGED" not in model.finishes()[0]
    assert (stream.end(), said(stream.messages)) == (SUCCESS, ["Done."])
