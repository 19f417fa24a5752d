"""Questions that a run asks a person, and their answers."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.worker import call, tool


def test_a_question_parks_the_run_until_a_reply(api, model):
    run_id = api.send(api.agent())
    model.calls(call("ask_human", question="What time?", choices=None))
    run = api.run(run_id)
    assert (run["status"], run["state"], run["waiting_for"]["question"]) == ("waiting", "waiting", "What time?")

    assert api.post(f"/runs/{run_id}/reply", 202, answer="Seven") == {"status": "accepted", "run_id": run_id}
    assert model.finishes() == ["Seven"]
    (ask,) = api.get("/asks")
    assert (ask["status"], ask["answer"], ask["decided_by"], ask["agent"]) == (
        "answered",
        "Seven",
        "key:admin",
        "helper",
    )
    assert api.run(run_id)["waiting_for"] is None


def test_a_finished_sibling_call_is_not_repeated_after_the_answer(api, connect):
    worker = connect(capabilities=["llm", "tools"], tools=[tool("pay", side_effect=True)])
    run_id = api.send(api.agent())
    worker.calls(call("ask_human", question="Receipt?"), call("pay"))
    assert api.run(run_id)["state"] == "running"
    worker.returns(worker.tool_task(), {"paid": True})
    api.post(f"/runs/{run_id}/reply", answer="Yes")
    assert worker.finishes() == ["Yes", '{"paid":true}']
    assert worker.unread() == []


def test_a_plain_message_answers_the_one_open_question_unless_it_sets_if_busy(api, model):
    agent = api.agent()
    run_id = api.send(agent, conversation_key="k")
    model.calls(call("ask_human", question="What time?"))
    refusal = api.post(f"/agents/{agent}/messages", 409, content="Tick", conversation_key="k", if_busy="reject")
    assert refusal["waiting_for"]["question"] == "What time?"
    assert api.send(agent, "Seven", conversation_key="k") == run_id
    assert model.finishes() == ["Seven"]


def test_a_message_that_answers_keeps_its_context(api, model):
    agent = api.agent()
    api.send(agent, conversation_key="k")
    model.calls(call("ask_human", question=" "), call("ask_human", question="Which order?"))
    api.send(agent, "This one", conversation_key="k", context={"data": {"order": 5}})
    blank, answer = model.finishes()
    assert ("blank" in blank, '{"order":5}' in answer, answer.endswith("This one")) == (True, True, True)


def test_three_questions_answered_in_reverse_each_get_their_own_answer(api, model):
    agent = api.agent()
    run_id = api.send(agent, conversation_key="k")
    model.calls(*(call("ask_human", question=f"Q{n}") for n in range(3)))
    asks = api.open_asks(3)

    refusal = api.post(f"/runs/{run_id}/reply", 422, answer="Which?")
    assert [ask["ask_id"] for ask in refusal["asks"]] == [ask["id"] for ask in asks]
    assert "'Q2'" in api.post(f"/agents/{agent}/messages", 409, content="Which?", conversation_key="k")["error"]
    for ask in reversed(asks):
        api.post(f"/runs/{run_id}/reply", answer=f"A to {ask['question']}", ask_id=ask["id"])
    assert model.finishes() == ["A to Q0", "A to Q1", "A to Q2"]


def test_the_first_answer_wins_and_the_others_learn_who_gave_it(api, model):
    api.send(api.agent())
    model.calls(call("ask_human", question="Colour?"))
    (ask,) = api.open_asks()
    with ThreadPoolExecutor(4) as pool:
        replies = list(
            pool.map(lambda n: api.http.post(f"/asks/{ask['id']}/answer", json={"answer": str(n)}), range(4))
        )
    statuses = [reply.status_code for reply in replies]
    assert sorted(statuses) == [202, 409, 409, 409]
    assert model.finishes() == [str(statuses.index(202))]
    late = replies[statuses.index(409)].json()
    assert (late["decided_by"], late["decided_at"]) == ("key:admin", api.get(f"/asks/{ask['id']}")["decided_at"])


def test_an_approval_never_settles_a_question(api, model):
    api.send(api.agent())
    model.calls(call("ask_human", question="Colour?"))
    (ask,) = api.open_asks()
    for verb in ("approve", "deny"):
        assert "is a question" in api.post(f"/asks/{ask['id']}/{verb}", 409)["error"]
    assert api.open_asks() == [ask]


def test_a_question_with_choices_takes_only_one_of_them(api, model):
    run_id = api.send(api.agent())
    model.calls(call("ask_human", question="Size?", choices=["Small", "Large"]))
    assert "Small, Large" in api.post(f"/runs/{run_id}/reply", 422, answer="Huge")["error"]["answer"][0]
    api.post(f"/runs/{run_id}/reply", answer=" large ")
    assert model.finishes() == ["Large"]


def test_an_expired_question_tells_the_model_that_nobody_answered(api, model, pass_time):
    api.send(api.agent())
    model.calls(call("ask_human", question="There?", timeout_seconds=3600))
    (ask,) = api.open_asks()
    pass_time(3600)
    assert "Nobody answered" in model.finishes()[0]
    assert api.post(f"/asks/{ask['id']}/answer", 409, answer="Here")["status"] == "expired"


def test_a_reply_needs_an_answer_and_an_open_question_of_that_run(api, model):
    agent = api.agent()
    asking = api.send(agent)
    model.calls(call("ask_human", question="Well?"))
    other = api.send(agent)
    assert "No question is open" in api.post(f"/runs/{other}/reply", 409, answer="Yes")["error"]
    api.post(f"/runs/{other}/reply", 404, answer="Yes", ask_id=api.open_asks()[0]["id"])
    for body in ({}, {"answer": " "}, {"answer": 7}):
        assert "answer" in api.post(f"/runs/{asking}/reply", 422, **body)["error"]


def test_an_answer_is_audited_with_the_person_behind_it(api, model):
    api.send(api.agent())
    model.calls(call("ask_human", question="Well?"))
    (ask,) = api.open_asks()
    api.post(f"/asks/{ask['id']}/answer", answer="Yes", on_behalf_of="customer-7")
    (entry,) = api.get("/audit", action="ask.answer")
    assert (entry["target"], entry["details"]["on_behalf_of"]) == (f"ask:{ask['id']}", "customer-7")


def test_wait_sleeps_on_a_timer(api, model, pass_time):
    run_id = api.send(api.agent())
    model.calls(call("wait", seconds=86_400), call("wait", seconds=60))
    pass_time(60)
    api.send(api.agent("other"))
    model.calls(call("wait", seconds=0))
    model.finishes()
    assert (api.run(run_id)["state"], len(api.events(run_id, "tool_result"))) == ("sleeping", 1)
    pass_time(86_400)
    assert model.finishes() == ["Waited 86400 seconds.", "Waited 60 seconds."]
