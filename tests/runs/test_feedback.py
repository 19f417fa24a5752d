"""Feedback on runs, from keys, tokens and members."""

import pytest

from handrail import Client
from handrail_server.runs.models import Feedback
from handrail_server.tenants.models import AuditEntry
from tests.dashboard.pages.people import Person
from tests.support.api import Api


def finished_run(api, model, agent, **message):
    run_id = api.send(agent, **message)
    model.finishes()
    return run_id


def test_a_key_changes_its_feedback_and_runs_are_listed_by_it(admin, api, model):
    agent = api.agent()
    run, other = finished_run(api, model, agent, conversation_key="k"), finished_run(api, model, agent)
    with Client(api.url, api.key) as client:
        client.give_feedback(other, "up")
        client.give_feedback(run, "up", "Fine")
        for _ in range(2):
            given = client.give_feedback(run, "down", " Wrong\0 ")
        assert client.list_feedback(run) == [given]
        assert (given.thumb, given.comment[:5], given.source) == ("down", "Wrong", "key")
        assert [each.id for each in client.list_runs(feedback="down", agent=agent, agent_version=1)] == [run]
        assert not client.list_runs(feedback="down", agent=agent, agent_version=2)
    entries = AuditEntry.objects.filter(tenant=admin.tenant, action="run.feedback", run_id=run).order_by("id")
    assert [entry.details for entry in entries] == [{"thumb": "up"}, {"thumb": "down"}]

    api.delete(f"/runs/{other}/feedback")
    api.delete(f"/agents/{agent}/conversations/k")
    assert not Feedback.objects.filter(tenant_id=admin.tenant.id)


@pytest.mark.parametrize("body", [{"comment": "Hm"}, {"thumb": "sideways"}, {"thumb": "up", "comment": "x" * 4001}])
def test_bad_feedback_leaves_the_earlier_one(api, model, body):
    path = f"/runs/{finished_run(api, model, api.agent())}/feedback"
    earlier = api.post(path, thumb="down")
    api.post(path, 422, **body)
    assert api.get(path) == [earlier]


def test_a_queued_run_takes_no_feedback(api, model):
    api.send(agent := api.agent(), conversation_key="k")
    queued = api.send(agent, conversation_key="k", if_busy="queue")
    assert "has not started" in str(api.post(f"/runs/{queued}/feedback", 409, thumb="up"))


def test_a_users_tokens_are_one_giver_and_see_nobody_elses_feedback(api, model):
    agent = api.agent()
    path = f"/runs/{finished_run(api, model, agent, user='ann')}/feedback"
    api.post(path, thumb="down", comment="Ann is wrong")

    def browser(user):
        return Api(api.url, api.post("/tokens", user=user, agents=[agent])["token"])

    with browser("ann") as phone, browser("ann") as laptop, browser("bob") as stranger:
        assert phone.get(path) == []
        phone.post(path, thumb="down")
        own = laptop.post(path, thumb="up", comment="Thanks")
        assert phone.get(path) == [own]
        assert "given_by" not in own
        stranger.post(path, 404, thumb="down")
        assert [(each["source"], each["thumb"]) for each in api.get(path)] == [("key", "down"), ("user", "up")]
        phone.delete(path)
    assert [each["comment"] for each in api.get(path)] == ["Ann is wrong"]


def test_members_give_feedback_in_chat_and_on_the_runs_page(admin, api, model):
    ada, viewer, agent = Person(admin, "operator"), Person(admin, "viewer"), api.agent()
    run = finished_run(api, model, agent, conversation_key="chat-1")
    chat = f"agents/{agent}?chat=chat-1"
    assert ada.opens(chat, "run-feedback").is_accepted(thumb="up", comment="<b>Rude</b>") == chat
    assert ada.opens(f"runs/{run}", "run-feedback").is_accepted(thumb="down") == f"runs/{run}"
    assert [(each["thumb"], each["comment"]) for each in api.get(f"/runs/{run}/feedback")] == [("down", "<b>Rude</b>")]
    assert "&lt;b&gt;Rude" in viewer.sees(f"runs/{run}")
    assert f"runs/{run}" in viewer.sees("runs?feedback=down")
    assert f"runs/{run}" not in viewer.sees("runs?feedback=up")

    assert "send your comment" in ada.opens(chat, "run-feedback").is_refused(thumb="", comment="Hm").text
    refused = ada.opens(chat, "run-feedback").is_refused(thumb="up", comment="x" * 4001)
    assert len(refused.values["comment"]) == 4001
    ada.opens(chat, "run-feedback").is_accepted(withdraw="1")
    assert api.get(f"/runs/{run}/feedback") == []
