"""The keys that nornsctl prints, as its `runs show`, `agents message --wait` and `agents status` read them."""

import pytest

from tests.support.worker import call


@pytest.mark.parametrize(
    ("ending", "error_class", "error_code"),
    [
        ("refused", "external_dependency", "model_error"),
        ("out of steps", "policy", "max_steps"),
        ("cancelled", "policy", "cancelled"),
    ],
)
def test_a_failed_run_has_a_failure_inspector(api, model, ending, error_class, error_code):
    run_id = api.send(agent := api.agent(max_steps=1))
    task = model.request()
    assert api.run(run_id)["failure_inspector"] is None, "nornsctl prints the section unless it is null"

    if ending == "refused":
        model.fail(task, "Bad key", error_type="http", http_status=401)
    elif ending == "out of steps":
        model.say(task, "", call("list_agents"))
    else:
        api.post(f"/runs/{run_id}/cancel", force=True)

    expected = {"error_class": error_class, "error_code": error_code, "retry_decision": "terminal"}
    for run in (api.run(run_id), *api.get("/runs", limit=50), *api.get(f"/agents/{agent}/runs")):
        assert (run["status"], run["failure_inspector"]) == ("failed", expected)
    assert api.request("POST", f"/runs/{run_id}/retry", 202)["status"] == "accepted", "nornsctl sends no body"


def test_an_agents_status_describes_the_run_that_is_under_way(api, model):
    run_id = api.send(agent := api.agent(), conversation_key="slack:C1")
    queued = api.send(agent, conversation_key="slack:C1", if_busy="queue")
    model.calls(call("list_agents"))
    task = model.request()

    assert api.get(f"/agents/{agent}/status") == {
        "status": "running",
        "agent_id": agent,
        "run_id": run_id,
        "step": 2,
        "conversation_id": api.run(run_id)["conversation_id"],
        "conversation_key": "slack:C1",
        "message_count": 3,
    }

    api.post(f"/runs/{queued}/cancel")
    model.say(task, "Done.")
    stopped = api.get(f"/agents/{agent}/status")
    assert (stopped["status"], stopped["run_id"], stopped["step"]) == ("stopped", None, 0)
    assert api.run(run_id)["failure_inspector"] is None
