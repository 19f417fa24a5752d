"""A message that answers or steers a live run: what it may carry, and who may send it."""

import pytest

from tests.runs.family import launch
from tests.support.worker import call

BEGAN_WITH = {"limits": {"max_requests": 9}, "metadata": {"user": "ann", "vip": True}}


@pytest.fixture(params=[{}, {"if_busy": "steer"}], ids=["answer", "steer"])
def join(request, api, model):
    """Gives a function that sends a message to a conversation whose run waits on a question."""
    api.send(agent := api.agent(), conversation_key="k", **BEGAN_WITH)
    model.calls(call("ask_human", question="Which order?"))
    message = {"content": "A-17", "conversation_key": "k", **request.param}
    return lambda expect, **more: api.post(f"/agents/{agent}/messages", expect, **message | more)


@pytest.mark.parametrize(
    "other",
    [
        {"limits": {"max_requests": 1}},
        {"limits": {"max_requests": 9, "on_limit": "ask"}},
        {"metadata": {"user": "bob"}},
        {"metadata": {"vip": 1}},
        {"metadata": {"ticket": None}},
    ],
    ids=str,
)
def test_other_limits_or_metadata_are_refused_and_nothing_is_delivered(api, join, other):
    (run,) = api.get("/runs")
    before = api.events(run["id"])

    refusal = join(422, **other)

    assert (list(refusal["error"]), refusal["run_id"], api.events(run["id"])) == (list(other), run["id"], before)
    queued = api.run(join(202, **other, if_busy="queue")["run_id"])
    assert (queued["state"], queued["metadata"]) == ("queued", other.get("metadata", {}))


def test_the_runs_own_limits_and_metadata_may_be_repeated_and_context_arrives(api, join):
    run_id = join(202, **BEGAN_WITH, context={"data": {"shop": "Leeds"}})["run_id"]

    delivered = api.events(run_id, "message_received") + api.events(run_id, "tool_result")
    assert ["Leeds" in each["content"] for each in delivered] == [True]


@pytest.mark.parametrize(("role", "status"), [("viewer", 403), ("worker", 403), ("client", 202), ("operator", 202)])
def test_both_ways_to_steer_a_root_run_take_the_same_roles(admin, api, api_as, model, role, status):
    run_id, sender = api.send(agent := api.agent(), conversation_key="k"), api_as(admin, role)

    sender.post(f"/runs/{run_id}/steer", status, message="Hurry")
    sender.post(f"/agents/{agent}/messages", status, content="Hurry", conversation_key="k", if_busy="steer")

    assert len(api.events(run_id, "message_received")) == (2 if status == 202 else 0)


def test_steering_a_child_takes_an_operator(admin, api_as, family):
    family.start().does("Lead", launch())
    path = f"/runs/{family.child()['id']}/steer"

    assert "operator" in api_as(admin, "client").post(path, 403, message="Hurry")["error"]
    api_as(admin, "operator").post(path, 202, message="Hurry")
