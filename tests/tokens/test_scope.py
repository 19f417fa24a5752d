"""What a token may do and see."""

import json

import pytest

from tests.runs.family import launch
from tests.support.api import Api
from tests.support.files import upload
from tests.support.waiting import until
from tests.support.worker import call, tool


def said(client, agent, key):
    return [(each["role"], each["content"]) for each in client.get(f"/agents/{agent}/messages", conversation_key=key)]


def all_that_is_shown(client, agent, run):
    paths = ["/agents", f"/agents/{agent}/runs", f"/agents/{agent}/conversations", f"/runs/{run}/events"]
    paths += [f"/agents/{agent}/messages?conversation_key=k", f"/runs/{run}", f"/runs/{run}/stream"]
    return "".join(client.http.get(path).raise_for_status().text for path in paths)


def test_a_user_chats_and_answers_a_question(api, model, agent, ann):
    run = ann.send(agent, "Refund", conversation_key="k")
    model.calls(call("ask_human", question="Which order?", audience="user"))
    asked = ann.reaches(run, "waiting")["waiting_for"]
    ann.post(f"/runs/{run}/reply", 202, answer="A-1", ask_id=asked["ask_id"])
    model.finishes("Refunded.")

    assert ann.reaches(run, "completed")["output"] == "Refunded."
    chat = [("user", "Refund"), ("assistant", "Which order?"), ("user", "A-1"), ("assistant", "Refunded.")]
    assert said(ann, agent, "k") == chat
    assert ann.events(run) == ["run_started", "waiting_for_user", "waiting_changed", "llm_response", "run_completed"]
    assert ann.post(f"/runs/{run}/reply", 409, answer="B", ask_id=asked["ask_id"]) == {
        "error": "That question is closed."
    }
    assert (api.run(run)["user"], api.run(run)["started_by"].partition(":")[0]) == ("ann", "token")


def test_nothing_of_staff_or_tools_is_shown(api, model, connect, agent, ann):
    shop = connect(tools=[tool("SECRET_tool", requires_approval=True)])
    hidden = {"context": {"data": "SECRET"}, "metadata": {"note": "SECRET"}}
    run = api.send(agent, "SECRET note", user="ann", conversation_key="k", **hidden)
    for made in (call("ask_human", question="SECRET?", audience="staff"), call("SECRET_tool", note="SECRET")):
        model.calls(made)
        (ask,) = api.open_asks()
        assert ann.reaches(run, "waiting")["waiting_for"] is None
        busy = ann.post(f"/agents/{agent}/messages", 409, content="yes", conversation_key="k")
        assert (busy.keys(), "SECRET" in str(busy), "ask" in busy["error"]) == ({"error", "run_id"}, False, False)
        assert "staff" not in str(ann.post(f"/runs/{run}/reply", 409, answer="yes"))
        real, missing = (ann.post(f"/runs/{run}/reply", 404, answer="yes", ask_id=id) for id in (ask["id"], 10**30))
        assert real == missing
        if ask["kind"] == "question":
            api.post(f"/runs/{run}/steer", message="SECRET steering")
            api.post(f"/asks/{ask['id']}/answer", answer="SECRET answer")
    api.post(f"/asks/{ask['id']}/approve", on_behalf_of="SECRET")
    shop.returns(shop.tool_task(), "SECRET result")
    task = model.request()
    ann.send(agent, "Hurry", conversation_key="k", if_busy="steer")
    api.post(f"/runs/{task['run_id']}/cancel", force=True)
    ann.reaches(run, "cancelled")

    shown = all_that_is_shown(ann, agent, run)
    assert [word for word in ("SECRET", "key:", "cost", "by-hand", "tool", "usage", "staff") if word in shown] == []
    assert said(ann, agent, "k") == [("user", "Hurry")]


def test_a_childs_question_is_shown_and_the_child_is_not(api, model, agent, token_for):
    ann = token_for("ann", agents=[agent, api.agent("child")])
    run = ann.send(agent, conversation_key="k")
    model.calls(launch("SECRET task"))
    child = model.calls(call("ask_human", question="Which?", audience="user"))["run_id"]

    assert until(lambda: ann.run(run)["waiting_for"])["question"] == "Which?"
    ann.get(f"/runs/{child}", 404)
    ann.send(agent, "That one", conversation_key="k")
    assert model.finishes("SECRET report") == ["That one"]
    model.finishes()
    ann.reaches(run, "completed")
    assert "SECRET" not in all_that_is_shown(ann, agent, run)


def test_what_is_not_the_users_reads_like_what_does_not_exist(api, model, agent, ann, bob):
    own = ann.send(agent)
    model.finishes()
    api.reaches(own, "completed")
    other_agent = api.agent("other")
    fork = api.post(f"/runs/{own}/fork", step=0, message="A note")["run_id"]
    for run in (bob.send(agent, conversation_key="b"), api.send(agent), api.send(other_agent, user="ann"), fork):
        for path in ("", "/events", "/stream"):
            assert ann.get(f"/runs/{run}{path}", 404) == ann.get(f"/runs/{10**30}{path}", 404)
        assert ann.post(f"/runs/{run}/cancel", 404) == ann.post(f"/runs/{10**15}/reply", 404, answer="a")
        assert ann.post(f"/runs/{run}/reply", 404, answer="a") == ann.post(f"/runs/{10**15}/cancel", 404)
    for key in ("b", api.get(f"/agents/{agent}/conversations", user="bob")[0]["key"]):
        path = f"/agents/{agent}/conversations"
        assert ann.get(f"{path}/{key}", 404) == ann.get(f"{path}/none", 404)
    sent = [ann.post(f"/agents/{id}/messages", 404, content="Hi") for id in (other_agent, 10**15)]
    assert sent[0] == sent[1]
    assert [run["id"] for run in ann.get(f"/agents/{agent}/runs")] == [own]
    assert ann.get("/agents") == [{"id": agent, "name": "desk"}]


@pytest.mark.database
def test_each_user_has_their_own_conversation_keys(api, agent, ann, bob):
    def conversation(client, key, **more):
        return api.run(client.send(agent, conversation_key=key, if_busy="queue", **more))["conversation_id"]

    programs, anns, bobs = (conversation(client, "k") for client in (api, ann, bob))
    assert len({programs, anns, bobs}) == 3
    assert [conversation(api, "k"), conversation(ann, "k"), conversation(api, "k", user="bob")] == [
        programs,
        anns,
        bobs,
    ]
    ticket = conversation(api, "ticket", user="ann")
    assert conversation(ann, "ticket") == ticket != conversation(bob, "ticket")
    stored = next(each["key"] for each in api.get(f"/agents/{agent}/conversations") if each["id"] == anns)
    assert conversation(bob, stored) != anns
    assert [each["key"] for each in ann.get(f"/agents/{agent}/conversations")] == ["ticket", "k"]


def test_each_user_has_their_own_idempotency_keys(agent, ann, bob, token_for):
    first, bobs, again = (each.send(agent, headers={"Idempotency-Key": "1"}) for each in (ann, bob, token_for("ann")))
    assert first == again != bobs


@pytest.mark.parametrize("key", ["user", "metadata", "context", "limits"])
def test_a_message_sets_nothing_else(api, agent, ann, key):
    assert list(ann.post(f"/agents/{agent}/messages", 422, content="Hi", **{key: {}})["error"]) == [key]
    assert api.get("/runs") == []


def test_a_user_cancels_but_never_by_force(agent, ann):
    run = ann.send(agent)
    ann.post(f"/runs/{run}/cancel", 422, force=True)
    ann.post(f"/runs/{run}/cancel", 202, interrupt=True)
    assert ann.reaches(run, "cancelled")["error"] == "The run was cancelled."


def test_files_are_the_users_own(api, agent, ann, bob, token_for):
    own = upload(ann, "a.txt", b"Mine")["id"]
    for id in (upload(bob, "b.txt", b"His")["id"], upload(api, "c.txt", b"Theirs")["id"]):
        assert ann.get(f"/files/{id}", 404) == ann.get(f"/files/{id}/content", 404) == ann.get("/files/none", 404)
        ann.delete(f"/files/{id}", 404)
        real, missing = (ann.post(f"/agents/{agent}/messages", 422, content="", files=[each]) for each in (id, "none"))
        assert real == missing
    run = ann.send(agent, "", files=[own])
    assert ann.events(run, "run_started")[0]["files"] == [ann.get(f"/files/{own}")]
    assert token_for("ann").http.get(f"/files/{own}/content").content == b"Mine"
    ann.delete(f"/files/{own}", 409)


def test_one_user_cannot_use_up_the_room_for_uploads(ann, bob):
    last = [upload(ann, "a.txt", b"A") for _ in range(20)][-1]
    upload(ann, "a.txt", b"A", 413)
    upload(bob, "b.txt", b"B")
    ann.delete(f"/files/{last['id']}")
    upload(ann, "a.txt", b"A")


def test_an_end_user_cannot_fill_the_audit_log_with_uploads(api, ann):
    ann.delete(f"/files/{upload(ann, 'a.txt', b'A')['id']}")
    assert api.get("/audit", action="file.*") == []


def test_a_token_counts_as_the_maker_of_its_key(api, model, connect, token_for):
    connect(tools=[tool("pay")])
    payer = api.agent("payer", policy={"rules": [{"tool": "pay", "verdict": "ask", "exclude_requester": True}]})
    with Api(api.url, api.post("/keys", role="client")["key"]) as shop:
        token_for("ann", shop, [payer]).send(payer)
    model.calls(call("pay"))
    api.post(f"/asks/{api.open_asks()[0]['id']}/approve", 403)


@pytest.mark.parametrize(
    "change", [{"user": ""}, {"agents": []}, {"agents": ["dsek"]}, {"agents": [10**30]}, {"expires_in": 86_401}]
)
def test_a_bad_request_for_a_token_names_its_field(api, agent, change):
    assert api.post("/tokens", 422, **{"user": "ann", "agents": ["desk"], **change})["error"].keys() == change.keys()


def test_the_audit_log_has_no_token(api, ann):
    (entry,) = api.get("/audit", action="token.create")
    assert ann.key not in json.dumps(entry)


def test_the_token_is_at_the_top_of_the_reply(api, agent):
    assert api.http.post("/tokens", json={"user": "ann", "agents": [agent]}).json()["token"].startswith("hrt_")
