"""Questions, answers and messages between a parent and its children."""

import pytest

from handrail_server.runs.models import Conversation
from tests.runs.family import background, fed, launch, offered, results
from tests.support.worker import call

PART = "Your part"
ASK = call("ask_parent", question="Which year?")
MUST_FINISH = {"as_child": {"completion": "finish"}}


def test_a_question_ends_the_parents_waits_and_an_answer_waits_for_the_child_again(family):
    family.start().does("Lead", launch(), launch("Other"), call("wait", seconds=999))
    family.does(PART, ASK)
    assert family.child()["state"] == "awaiting_parent"
    asked, other, timer = results(family.does("Lead", call("answer_agent", child_id=family.id(), answer="1999")))
    assert (asked["question"], other["status"], "ended early" in timer) == ("Which year?", "running", True)

    assert family.state == "awaiting_children"
    assert results(family.does(PART, says="It was 1999.")) == ["1999"]
    assert results(family.does("Lead", says="Waiting."))[0]["output"] == "It was 1999."
    family.does("Other", says="Me too.")
    assert fed(family.next("Lead"))[0]["output"] == "Me too."


def test_waiting_for_a_child_that_waits_for_you_returns_its_question_and_ending_the_turn_answers_it(family):
    family.start().does("Lead", background())
    family.does(PART, ASK)
    family.does("Lead", says="I had not read it yet.")
    assert family.child()["state"] == "awaiting_parent"
    assert fed(family.does("Lead", call("wait_agents", child_ids=[family.id()])))[0]["question"] == "Which year?"
    assert results(family.does("Lead", says="No idea."))[0]["children"][0]["question"] == "Which year?"
    assert results(family.next(PART)) == ["no answer; use your judgement"]


def test_a_message_is_no_answer_but_a_reply_by_rest_is(family):
    family.start().does("Lead", launch())
    family.does(PART, ASK)
    family.does("Lead", call("send", to=family.id(), message="Be quick"))
    assert family.child()["state"] == "awaiting_parent"
    family.api.post(f"/runs/{family.child()['id']}/reply", answer="1999")
    task = family.next(PART)
    assert (results(task), task["messages"][-1]["content"]) == (["1999"], "Message from your parent:\nBe quick")


def test_the_timeout_stands_still_while_the_parent_waits_for_a_person(family, pass_time):
    family.start({"as_child": {"ask_timeout_seconds": 100}}).does("Lead", launch())
    family.does(PART, ASK)
    family.does("Lead", call("ask_human", question="Which year?"))
    pass_time(10_000)
    family.api.post(f"/runs/{family.root}/reply", answer="I don't know")
    assert family.child()["state"] == "awaiting_parent"
    pass_time(100)
    assert results(family.next(PART)) == ["no answer; use your judgement"]


def test_the_timeout_also_stands_still_for_a_question_that_was_passed_up(family):
    family.start().does("Lead", launch())
    family.does(PART, launch("Grandchild"))
    family.does("Grandchild", ASK)
    family.does(PART, ASK)
    family.does("Lead", call("ask_human", question="Which year?"))
    ids = [family.id(), family.id("Grandchild")]
    assert [conversation.wake_at for conversation in Conversation.objects.filter(id__in=ids)] == [None, None]


def test_an_answer_never_lands_on_a_question_that_the_parent_has_not_read(family, pass_time):
    family.start().does("Lead", launch())
    family.does(PART, ASK)
    thinking = family.next("Lead")
    pass_time(300)
    family.does(PART, call("ask_parent", question="May I drop the table?"))
    family.model.say(thinking, "", call("answer_agent", child_id=family.id(), answer="Yes"))
    task = family.next("Lead")
    assert ("asked something else" in results(task)[0], fed(task)[0]["question"]) == (True, "May I drop the table?")
    assert family.child()["state"] == "awaiting_parent"


def test_a_child_can_finish_under_a_policy_that_denies_all_else_and_cannot_ask_a_parent_that_cannot_answer(family):
    family.start(
        MUST_FINISH,
        policy={
            "otherwise": "deny",
            "rules": [{"tool": "launch_agent", "verdict": "allow"}, {"tool": "ask_parent", "verdict": "allow"}],
        },
    )
    family.does("Lead", launch())
    assert offered(family.does(PART, call("finish", result=[1, 2]))) == {"launch_agent", "finish"}
    assert results(family.next("Lead"))[0]["output"] == "[1,2]"


def test_past_max_questions_asking_returns_at_once(family):
    family.start({"as_child": {"max_questions": 1}}).does("Lead", launch())
    family.does(PART, ASK, ASK)
    family.does("Lead", call("answer_agent", child_id=family.id(), answer="1999"))
    assert "one question at a time" in results(family.does(PART, ASK))[1]
    assert "no questions left" in results(family.does(PART, says="Done."))[0]

    family.does("Lead", launch("More", child_id=family.id()))
    family.does(PART, ASK)
    assert family.child()["state"] == "awaiting_parent", "each assignment has questions of its own"


def test_only_children_get_a_childs_tools_and_can_ask_parent_removes_one(family):
    root = family.start({"as_child": {"can_ask_parent": False}}).does("Lead", launch())
    childs = {"send", "ask_parent", "finish"}
    assert (offered(root) & childs, offered(family.next(PART)) & childs) == (set(), {"send", "finish"})


def test_a_message_lands_after_the_results_and_no_run_completes_with_it_unread(family):
    family.start().does("Lead", background())
    thinking = family.next("Lead")
    family.does(PART, call("send", to="parent", message="Half way"))
    family.model.say(thinking, "", call("list_agents"))
    task = family.next("Lead")
    assert [message["role"] for message in task["messages"][-3:]] == ["assistant", "tool", "user"]
    assert task["messages"][-1]["content"].endswith("Half way")

    family.api.post(f"/runs/{family.child()['id']}/steer", message="Stop at ten")
    family.does(PART, says="Done, I thought.")
    assert family.next(PART)["messages"][-1]["content"] == "Stop at ten"


def test_plain_text_leaves_a_finishing_child_idle_until_a_message_wakes_it(family):
    family.start(MUST_FINISH).does("Lead", launch(name="scout"))
    family.does(PART, says="Thinking aloud.")
    assert (family.child()["state"], family.child()["status"]) == ("idle", "completed")
    (notice,) = results(family.does("Lead", call("send", to=str(family.id()), message="Go on")))
    assert notice.keys() == {"child_id", "run_id", "name", "status"}

    family.does("Lead", says="Waiting.")
    assert len(family.does(PART, call("finish", result="42"))["messages"]) == 3
    task = family.does("Lead", launch(child_id=family.id()), call("send", to=family.id(), message="More"))
    assert (fed(task)[0]["output"], fed(task)[0]["name"]) == ("42", "scout")
    assert all("finished for good" in result for result in results(family.next("Lead")))


def test_finish_must_stand_alone_and_waits_for_the_childs_own_children(family):
    finish = call("finish", result="42")
    family.start(MUST_FINISH).does("Lead", launch())
    family.does(PART, finish, background("Grandchild"))
    assert "only call" in results(family.does(PART, finish))[0]
    assert "still at work" in results(family.next(PART))[0]


def test_a_later_run_continues_a_child_with_its_history_but_never_a_busy_one(family):
    family.start().does("Lead", launch())
    family.does(PART, says="First.")
    family.does("Lead", says="Done.")
    later, id = family.api.send(family.agent, "More", conversation_key="k"), family.id()
    family.does(
        "Lead", launch("Again", "lead", child_id=id), background("Again", child_id=id), launch("Twice", child_id=id)
    )
    assert [message["content"] for message in family.next(PART)["messages"]] == [PART, "First.", "Again"]
    wrong, _, busy = results(family.next("Lead"))
    assert ("is the agent 'child'" in wrong, "is busy" in busy, family.child()["parent_run_id"]) == (True, True, later)


SCHEMA = {"type": "object", "properties": {"year": {"type": "integer"}}, "required": ["year"]}


def test_a_result_that_does_not_fit_the_output_schema_goes_back_with_the_reason(family):
    family.start({"output_schema": SCHEMA}).does("Lead", launch())
    assert '"required":["year"]' in family.does(PART, says="1999, I think")["system_prompt"]
    assert "not JSON" in family.does(PART, call("finish", result={"year": "late"}))["messages"][-1]["content"]
    assert "year" in results(family.does(PART, says='```json\n{"year": 1999}\n```'))[0]
    assert results(family.next("Lead"))[0]["output"] == '{"year":1999}'


def test_the_third_wrong_result_fails_the_run(family):
    family.start(output_schema=SCHEMA)
    for _ in range(3):
        family.does("Lead", says="{}")
    assert family.api.run(family.root)["failure_metadata"]["reason"] == "invalid_output"


def test_queued_messages_run_in_turn_and_can_be_cancelled_while_they_wait(api, model):
    agent = api.agent()
    first, second, third = (api.send(agent, text, conversation_key="k", if_busy="queue") for text in "ABC")
    assert [(api.run(id)["state"], api.run(id)["status"]) for id in (second, third)] == [("queued", "pending")] * 2
    assert api.post(f"/runs/{second}/steer", 409, message="Hi")["state"] == "queued"
    api.post(f"/runs/{second}/cancel")
    model.calls(call("ask_human", question="Well?"))
    fourth = api.send(agent, "D", conversation_key="k", if_busy="queue")
    api.post(f"/runs/{first}/cancel")

    task = model.request()
    assert (task["run_id"], task["messages"][-1]["content"], len(task["messages"])) == (third, "C", 4)
    assert api.events(second) == ["run_queued", "run_cancelled"]
    api.delete(f"/agents/{agent}")
    model.say(task, "Done.")
    assert (api.run(third)["state"], "removed" in api.run(fourth)["error"]) == ("completed", True)


def test_a_steering_message_joins_the_live_run_and_answers_nothing(api, model):
    agent = api.agent()
    run_id = api.send(agent, conversation_key="k")
    model.calls(call("ask_human", question="Well?"))
    assert api.send(agent, "Be brief", conversation_key="k", if_busy="steer") == run_id
    api.post(f"/runs/{run_id}/reply", answer="Yes")
    assert [message["content"] for message in model.request()["messages"][-2:]] == ["Yes", "Be brief"]


@pytest.mark.parametrize(
    ("definition", "cause"),
    [
        ({"dynamic": {"allowed_tools": ["*"]}}, "makes no agents"),
        ({"delegation": "oneshot_only", "dynamic": {"max_agents": 3}}, "keeps no agents"),
        ({"delegation": "persisted", "tools": ["launch_agent"]}, "needs create_agent"),
        ({**MUST_FINISH, "tools": ["wait"]}, "needs finish"),
        ({"as_child": {"can_ask_parent": False, "max_questions": 1}}, "no effect"),
        ({"delegation": "persisted", "tools": ["create_agent"]}, "needs launch_agent"),
        ({"tools": [], "children": {"at_turn_end": "cancel"}}, "needs launch_agent"),
        ({"tools": [], "as_child": {"max_questions": 1}}, "needs ask_parent"),
        ({"delegation": "persisted", "dynamic": {"max_agents": 0, "allowed_models": ["m"]}}, "max_agents: 0"),
        ({"delegation": "oneshot_only", "tools": ["delegate"], "dynamic": {"allowed_tools": ["pay"]}}, "never pass on"),
        ({"output_schema": {"type": "thing"}}, "output_schema"),
    ],
)
def test_settings_that_could_never_take_effect_are_refused(api, definition, cause):
    assert cause in str(api.post("/agents", 422, name="odd", **definition)["error"])


def test_one_childs_question_ends_a_wait_for_another_which_goes_on_and_gives_one_notice_when_idle(family):
    family.start(MUST_FINISH).does("Lead", background(), background("Other"))
    family.does("Lead", call("wait_agents", child_ids=[family.id("Other")]))
    family.does(PART, ASK)
    task = family.does("Lead", call("answer_agent", child_id=family.id(), answer="1999"))
    assert (results(task)[0]["running"], fed(task)[0]["question"]) == (1, "Which year?")
    assert results(family.next(PART)) == ["1999"]

    family.does("Lead", says="Waiting.")
    family.does("Other", says="Thinking aloud.")
    (notice,) = fed(family.next("Lead"))
    assert (notice["status"], "Thinking aloud" in str(notice)) == ("idle", False)


def test_a_message_reaches_no_sibling_and_a_root_has_no_parent(family):
    family.start().does("Lead", background(), background("Sibling"))
    family.does(PART, call("send", to=family.id("Sibling"), message="Psst"))
    family.does("Lead", call("send", to="parent", message="Psst"))

    assert results(family.next(PART)) == [f"Error: you have no child with the id {family.id('Sibling')}."]
    assert results(family.next("Lead")) == ["Error: `to` must be a child's id."]


def test_a_child_can_ask_only_a_parent_whose_own_version_can_answer(family):
    thinking = family.start().next("Lead")
    family.api.put(f"/agents/{family.agent}", tools=["launch_agent"])
    family.api.send(family.agent, "Newer")
    family.model.say(thinking, "", launch())
    family.does("Newer", launch("Unheard"))

    assert ["ask_parent" in offered(family.next(first)) for first in (PART, "Unheard")] == [True, False]


@pytest.mark.parametrize(("result", "output"), [("late", '"late"'), ("1999", '"1999"'), ('"late"', '"late"')])
def test_finish_takes_a_plain_string_where_the_output_schema_wants_one(family, result, output):
    family.start({"output_schema": {"type": "string"}}).does("Lead", launch())
    family.does(PART, call("finish", result=result))

    assert (family.child()["state"], family.child()["output"]) == ("completed", output)
