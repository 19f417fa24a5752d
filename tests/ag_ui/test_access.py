"""Tokens, keys and origins."""

from dataclasses import replace
from datetime import timedelta

import pytest
from django.conf import settings
from django.utils import timezone

from handrail_server.tenants.base.tokens import digest
from handrail_server.tenants.models import UserToken
from tests.ag_ui.page import cancelled, resolved, result, said, user
from tests.support.worker import call

SITE = {"Origin": "https://shop.example.com"}


def test_a_thread_is_its_users_own_whether_a_token_or_a_key_comes(api, api_as, admin, agent, ann, page_for, model):
    key = api_as(admin, "client").key
    stream = page_for(secret=key, query={"user": "ann"}, agent=agent).run(user("Hi"))
    model.finishes()
    stream.end()
    assert said(ann.history()["messages"]) == said(stream.messages) == ["Hi", "Done."]
    assert (
        page_for("bob").history()["messages"] == page_for(secret=key, query={"user": "bob"}).history()["messages"] == []
    )
    assert "its own user" in page_for("bob", query={"user": "ann"}).refused(422, user("Hi"))


def test_a_token_finds_only_its_own_agents(api, page_for):
    names = ("other", api.agent("other"), "nobody", "9" * 30)
    assert len({page_for("ann", agent=name).refused(404, user("Hi")) for name in names}) == 1


def bound_key(api, name="proxy"):
    return api.post("/keys", name=name, role="client", agent="desk")["key"]


@pytest.mark.parametrize("is_bound", [False, True])
def test_a_proxy_chats_with_a_key_and_no_user(api, agent, page_for, model, monkeypatch, is_bound):
    monkeypatch.setattr(settings, "LIMITS", replace(settings.LIMITS, streams_per_user=1))
    page = page_for(secret=bound_key(api) if is_bound else api.key)
    file = {"type": "document", "source": {"type": "data", "value": "SGk=", "mimeType": "text/plain"}}
    stream = page.run(user([file]), tools=[{"name": "show", "description": ""}])
    watcher = page.run()
    task = model.calls(call("ask_human", question="When?"), call("ask_human", question="Where?"))
    when, where = stream.end()["interrupts"]
    watcher.end()
    stream = page.run(resume=[resolved(when, "Now"), cancelled(where)])
    model.calls(call("show"))
    stream = page.run(result(*stream.end()["pendingToolCallIds"], "Shown"))
    model.finishes()
    stream.end()
    assert said(page.history()["messages"])[1:] == ["When?", "Where?", "Now", None, "Shown", "Done."]
    assert api.get(f"/runs/{task['run_id']}")["user"] is None

    stream = page.run(user("More"))
    model.request()
    assert (page.cancel(), stream.end()) == (True, {"type": "cancelled"})


def test_a_thread_id_from_behind_a_proxy_reaches_no_other_conversation(api, agent, ann, page_for, model):
    api.send(agent, conversation_key="ticket-7")
    model.finishes()
    stream = ann.run(user("Hi"))
    model.finishes()
    stream.end()
    for key in [each["key"] for each in api.get(f"/agents/{agent}/conversations")]:
        stream = page_for(secret=api.key, thread=key).run(user("Mine"))
        model.finishes()
        stream.end()
        assert said(stream.messages) == ["Mine", "Done."]


def test_a_bound_key_reaches_only_its_agent_and_the_threads_of_keys_with_its_name(api, ann, page_for, model):
    def page(name, **options):
        return page_for(secret=bound_key(api, name), query={"user": "ann"}, **options)

    for each, text in ((ann, "Private"), (page("proxy"), "Hi")):
        stream = each.run(user(text))
        model.finishes()
        stream.end()
    assert said(page("proxy").history()["messages"]) == ["Hi", "Done."]
    assert page("other").history()["messages"] == []
    assert len({page("proxy", agent=name).refused(403, user("Hi")) for name in (api.agent("other"), "nobody")}) == 1


def test_a_question_for_staff_is_no_interrupt_in_a_thread_without_a_user(api, agent, page_for, model):
    api.put(f"/agents/{agent}", questions_for="staff")
    stream = (page := page_for(secret=bound_key(api))).run(user("Hi"))
    model.calls(call("ask_human", question="SECRET?"))
    assert (stream.end(), said(stream.messages)) == ({"type": "success"}, ["Hi", "handrail.waiting_for_staff"])
    ask = {"id": str(api.open_asks()[0]["id"])}
    assert page.run(resume=[resolved(ask, "Yes")]).end()["code"] == "unknown_interrupt"


def test_only_tokens_from_listed_origins_get_cors_headers_also_with_errors(api, ann, page_for):
    def allowed(response, status):
        assert response.status_code == status
        assert status == 200 or response.json()["type"] == "RUN_ERROR"
        return response.headers.get("Access-Control-Allow-Origin") == SITE["Origin"]

    preflight = {**SITE, "Access-Control-Request-Method": "POST", "Authorization": ""}
    assert not allowed(ann.http.post(ann.path, json=ann.body(user("Hi")), headers=SITE), 403)
    api.put("/cors", origins=[SITE["Origin"]])
    assert allowed(ann.http.options(ann.path, headers=preflight), 200)
    assert allowed(empty := ann.http.post(ann.path, json=ann.body(), headers=SITE), 200)
    assert '"messages":[]' in empty.text
    assert allowed(ann.http.post(ann.path, content="{", headers=SITE), 400)
    assert allowed(ann.http.get(ann.path, headers=SITE), 405)
    assert allowed(page_for(secret="hrt_old").http.post(ann.path, headers=SITE), 401)
    assert not allowed(
        page_for(secret=api.key, query={"user": "ann"}).http.post(ann.path, json=ann.body(), headers=SITE), 200
    )
    assert not allowed(ann.http.get("/ag-ui/"), 404)
    api.put("/cors", origins=[])


def test_a_user_with_too_many_streams_is_refused_before_the_message_is_stored(ann, model, monkeypatch):
    monkeypatch.setattr(settings, "LIMITS", replace(settings.LIMITS, streams_per_user=1))
    ann.refused(422, user(" "))
    stream = ann.run(user("Hi"))
    ann.refused(429, user("Again"))
    model.finishes()
    stream.end()
    assert said(ann.run().until("MESSAGES_SNAPSHOT")["messages"]) == ["Hi", "Done."]


def test_a_stream_shows_nothing_more_once_its_token_has_expired(ann, model):
    stream, task = ann.run(user("Hi")), model.request()
    UserToken.objects.filter(digest=digest(ann.secret)).update(expires_at=timezone.now() - timedelta(seconds=1))
    model.say(task, "", call("ask_human", question="SECRET?", audience="user"))
    assert (stream.end()["code"], stream.deltas) == ("unauthorized", [])


def test_a_stream_says_so_when_its_token_is_revoked(api, api_as, admin, agent, page_for, model):
    maker = api.post("/keys", name="site", role="client")
    token = api.post("/tokens", headers={"Authorization": f"Bearer {maker['key']}"}, user="ann", agents=[agent])
    stream = page_for(secret=token["token"]).run(user("Hi"))
    task = model.request()
    api.delete(f"/keys/{maker['id']}")
    model.say(task, "SECRET")
    assert (stream.end()["code"], stream.deltas) == ("unauthorized", [])
