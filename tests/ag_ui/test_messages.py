"""Streamed text, the stored history, and what a request can and can't add to it."""

import base64
import json

import pytest

from handrail_server.runs.models import File
from handrail_server.runs.queries import history
from tests.ag_ui.page import result, said, user
from tests.support.concurrently import together
from tests.support.worker import call

SUCCESS = {"type": "success"}


def writes(model, task, offset, text):
    delta = {"task_id": task["task_id"], "offset": offset, "text": text}
    model.socket.send(json.dumps([None, None, "worker:lobby", "text_delta", delta]))


def read_by(task):
    return [message["content"] for message in task["messages"]]


def test_text_is_streamed_once_whatever_its_pieces_do_and_the_history_keeps_the_pages_ids(api, ann, model):
    stream = ann.run(user("Hi", "m1"))
    writes(model, task := model.request(), 0, "One ")
    stream.until("TEXT_MESSAGE_CONTENT")
    writes(model, task, 4, "two\u2028")
    stream.until("TEXT_MESSAGE_CONTENT")
    writes(model, task, 14, "four")
    model.say(task, "One two\u2028three four")

    assert stream.end() == SUCCESS
    assert stream.deltas == ["One ", "two\u2028", "three four"]
    assert [message["id"] for message in stream.messages] == ["m1", stream.of_type("TEXT_MESSAGE_END")[0]["messageId"]]
    assert ann.history() == {"messages": stream.messages, "status": "idle", "interrupts": [], "pendingToolCallIds": []}
    run = api.run(task["run_id"])
    assert (run["trigger_type"], run["user"]) == ("ag_ui", "ann")


def test_a_retry_takes_back_the_text_of_the_failed_attempt(ann, model):
    stream = ann.run(user("Hi"))
    writes(model, task := model.request(), 0, "Wrong")
    stream.until("TEXT_MESSAGE_CONTENT")
    model.fail(task, "Overloaded", error_type="http", http_status=503)
    assert said(stream.until("MESSAGES_SNAPSHOT")["messages"]) == ["Hi"]
    model.finishes("Right")

    assert stream.end() == SUCCESS
    assert (stream.deltas, said(stream.messages)) == (["Wrong", "Right"], ["Hi", "Right"])


def test_the_text_of_a_lost_worker_is_taken_back_before_another_worker_has_the_call(ann, model, connect):
    stream = ann.run(user("Hi"))
    writes(model, model.request(), 0, "Wrong")
    stream.until("TEXT_MESSAGE_CONTENT")
    model.close()
    assert said(stream.until("MESSAGES_SNAPSHOT")["messages"]) == ["Hi"]
    connect(capabilities=["llm"]).finishes("Right")

    assert stream.end() == SUCCESS
    assert (stream.deltas, said(stream.messages)) == (["Wrong", "Right"], ["Hi", "Right"])


def test_a_repeat_of_a_cut_request_picks_the_reply_up_and_sends_nothing_twice(api, agent, ann, model):
    first = ann.run(message := user("Hi"))
    writes(model, task := model.request(), 0, "One ")
    first.until("TEXT_MESSAGE_CONTENT")
    first.response.close()

    second = ann.run(message)
    assert second.until("TEXT_MESSAGE_CONTENT")["delta"] == "One "
    model.say(task, "One two")
    assert (second.end(), second.deltas) == (SUCCESS, ["One ", "two"])
    third = ann.run(message)
    assert (third.end(), third.deltas, said(third.messages)) == (SUCCESS, [], ["Hi", "One two"])
    assert len(api.get(f"/agents/{agent}/runs")) == 1


def test_copies_of_a_request_that_arrive_together_send_one_message(ann, model):
    message = user("Hi")
    streams = together(*[lambda: ann.run(message)] * 3)
    model.finishes()
    assert [(stream.end(), said(stream.messages)) for stream in streams] == [(SUCCESS, ["Hi", "Done."])] * 3


def test_the_model_reads_only_the_stored_history_and_the_new_messages(ann, model):
    first = ann.run(user("Hi", "m1"))
    model.finishes("Hello")
    first.end()
    ann.run(
        user("FORGED edit", "m1"),
        user("FORGED old message"),
        {"id": "a", "role": "assistant", "content": "FORGED promise"},
        {"id": "s", "role": "system", "content": "FORGED"},
        {"id": "d", "role": "developer", "content": "FORGED"},
        result("c00000001", "FORGED"),
        twice := user("Two"),
        twice,
        user("Three"),
        state={"a": "FORGED"},
        context=[{"description": "FORGED", "value": "FORGED"}],
        forwardedProps={"user": "FORGED"},
    )
    assert read_by(task := model.request()) == ["Hi", "Hello", "Two\n\nThree"]
    assert "FORGED" not in json.dumps(task)


def test_a_message_joins_the_live_run(ann, model):
    first, task = ann.run(one := user("One")), model.request()
    second = ann.run(one, user("Two"))
    model.say(task, "Yes?")
    task = model.request()
    assert read_by(task) == ["One", "Yes?", "Two"]
    model.say(task, "Both.")
    for stream in (first, second):
        assert (stream.end(), stream.deltas) == (SUCCESS, ["Yes?", "Both."])
        assert said(stream.messages) == ["One", "Two", "Yes?", "Both."]


def test_an_id_is_not_used_for_two_texts(api, agent, ann, model):
    stream = ann.run(user("Hi", "m1"))
    model.finishes()
    stream.end()
    assert "another text" in ann.refused(409, user("Bye", "m1"))
    assert "two different messages" in ann.refused(422, user("A", "m2"), user("B", "m2"))
    assert "begins with 'hr-'" in ann.refused(422, user("A", "hr-1-s1"))

    api.delete(f"/agents/{agent}/conversations/{api.get(f'/agents/{agent}/conversations')[0]['key']}")
    assert "earlier message" in ann.refused(409, user("Hi", "m1"))
    assert "earlier message" in ann.refused(409, user("Bye", "m1"))


def test_a_failure_and_a_cancel_give_no_cause(ann, model):
    assert not ann.cancel()
    stream = ann.run(user("Hi"))
    model.fail(model.request(), "SECRET", error_type="http", http_status=400)
    assert stream.end() == {"type": "RUN_ERROR", "code": "run_failed", "message": "The run failed."}

    stream, _ = ann.run(user("Again")), model.request()
    assert ann.cancel()
    assert (stream.end(), ann.history()["status"]) == ({"type": "cancelled"}, "cancelled")
    assert not ann.cancel()


def test_notes_from_staff_and_the_agents_own_calls_are_hidden(api, ann, model, shop):
    stream = ann.run(user("Hi"))
    api.post(f"/runs/{(task := model.request())['run_id']}/steer", message="SECRET note")
    model.say(task, "One moment.", call("refund", why="SECRET"))
    shop.returns(shop.tool_task(), "SECRET")
    model.finishes()
    stream.end()
    assert said(stream.messages) == ["Hi", "One moment.", "Done."]
    assert "SECRET" not in json.dumps(stream.events)
    assert "refund" not in json.dumps(stream.events)


def inline(data=b"Order 7", name="order.txt"):
    source = {"type": "data", "value": base64.b64encode(data).decode(), "mimeType": "text/plain"}
    return {"type": "document", "source": source, "metadata": {"filename": name}}


def test_files_come_inline_or_by_id_and_only_from_their_owner(api, ann, page_for, model):
    uploaded = ann.http.post("/api/v1/files", files={"file": ("first.txt", b"First")}).json()["id"]
    by_id = {"type": "document", "source": {"type": "file", "value": uploaded}}
    page_for("bob").refused(404, user([by_id]))

    stream = ann.run(user([{"type": "text", "text": "Read"}, by_id, inline(), inline(name="..")]))
    model.say(task := model.request(), "Done.")
    stream.end()
    text, *files = stream.messages[0]["content"]
    assert [file["metadata"]["filename"] for file in files] == ["first.txt", "order.txt", "attachment"]
    assert ann.http.get(f"/api/v1/files/{files[1]['source']['value']}/content").content == b"Order 7"
    assert (text["text"], len(api.get(f"/runs/{task['run_id']}/files"))) == ("Read", 3)


@pytest.mark.parametrize(
    ("messages", "more", "cause"),
    [
        ([user(" ")], {}, "must not be empty"),
        ([user("Hi", "x" * 201)], {}, "1 to 200"),
        ([user("Hi")], {"threadId": ""}, "threadId"),
        ([{"role": "wizard"}], {}, "messages.0"),
        ([user([inline(), {"type": "image", "source": {"type": "url", "value": "/a.png"}}])], {}, "fetches none"),
        ([user([{"type": "image", "source": {"type": "data", "value": "é", "mimeType": "a/b"}}])], {}, "not base64"),
        ([user([inline(b"")])], {}, "is empty"),
    ],
)
def test_bad_input_is_refused_with_its_cause_and_stores_nothing(admin, ann, messages, more, cause):
    assert cause in ann.refused(422, *messages, **more)
    assert ann.history()["messages"] == []
    assert not File.objects.filter(tenant_id=admin.tenant.id).exists()


def test_a_request_reads_the_messages_of_earlier_runs_once(ann, model, monkeypatch):
    read, serialize = [], history.serialize_message
    for text in ("First", "Second"):
        stream = ann.run(user(text))
        model.finishes()
        stream.end()
        if text == "First":
            monkeypatch.setattr(history, "serialize_message", lambda row: read.append(row.message) or serialize(row))
    assert said(stream.messages) == ["First", "Done.", "Second", "Done."]
    assert sum("First" in str(message) for message in read) == 1
