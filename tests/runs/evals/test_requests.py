"""Choosing the runs, and requests that can't work."""

import pytest
from django.utils import timezone

from handrail_server.runs.evals import actions
from handrail_server.runs.models import Run
from tests.support.worker import call


def refusal(body):
    return "; ".join(f"{field}: {text}" for field, texts in body["error"].items() for text in texts)


def test_a_filter_takes_the_agents_newest_finished_root_runs(desk, api, pass_time):
    desk.record(message="Old")
    pass_time(8 * 86_400)
    desk.record(message="About a zebra", user="ann", metadata={"plan": "pro"})
    api.put(f"/agents/{desk.agent}", max_steps=9)
    desk.record()
    api.send(api.agent("other"))
    desk.model.finishes()
    api.send(desk.agent, "Still working")

    def count(**runs):
        return api.post("/evals/estimate", agent="support", runs=runs)["runs"]

    assert (count(), count(days=7), count(version=2), count(since="2020-01-01")) == (3, 2, 1, 3)
    assert count(user="ann") == count(q="zebra") == count(metadata=["plan=pro"]) == 1
    assert api.post("/evals/estimate", agent="support", runs={"limit": 2})["more_runs_match"]
    assert "no run of this agent matches" in refusal(desk.start({"until": "2020-01-01T00:00:00Z"}, 422))


def test_each_listed_run_that_cannot_be_replayed_says_why_and_the_rest_go_on(desk, api, api_as, outsider):
    good, imported, served = desk.record(), desk.record(), desk.record()
    Run.objects.filter(id=imported).update(imported_at=timezone.now())
    Run.objects.filter(id=served).update(model="agent:mine")
    parent = api.send(api.agent("other"))
    desk.model.calls(call("launch_agent", agent_name="support", message="Go"))
    desk.model.say(child := desk.model.request(), "Done.")
    desk.model.finishes()
    silent = api.send(desk.agent)
    desk.model.fail(desk.model.request(), "No", error_type="refused")
    stranger = api_as(outsider)
    foreign = stranger.send(stranger.agent())
    reasons = {
        imported: "was imported",
        served: "served agent",
        parent: "another agent",
        child["run_id"]: "sub-agent's",
        silent: "No model has replied",
        foreign: "pruned or erased",
        2**63 - 1: "pruned or erased",
    }

    eval = desk.start([*reasons, good, good])
    desk.replies("Done.")

    cases = desk.cases(eval)
    assert (cases.pop(good)["outcome"], eval["estimate"]["unusable_runs"]) == ("same", 7)
    assert all(case["outcome"] == "error" and reasons.pop(id) in case["error"] for id, case in cases.items())
    assert not reasons
    assert len(api.get(f"/evals/{eval['id']}/cases", outcome="error")) == 7
    assert "was imported" in refusal(desk.start([imported], 422))
    Run.objects.filter(id=served).update(model="by-hand")
    stranger.get(f"/evals/{eval['id']}", 404)


def test_a_request_that_cannot_work_names_its_field_and_stores_nothing(desk, api):
    run = desk.record()
    api.agent("served", model="agent:mine")
    for request, said in [
        ({"agent": "suport"}, "agent: there is no agent 'suport'. Did you mean 'support'?"),
        ({"agent": "x" * 1000}, "agent: there is no agent"),
        ({"changes": {"max_step": 3}}, "changes.max_step: unknown key"),
        ({"changes": {"max_steps": 0}}, "changes.max_steps: must be at least 1"),
        ({"changes": {"policy": {"rules": [{"tool": "refund"}]}}}, "changes.policy.rules"),
        ({"changes": {"model": None}}, "changes.model: The agent 'support' has no model"),
        ({"changes": {"model": "agent:mine"}}, "changes.model: 'agent:mine' is a served agent"),
        ({"agent": "served", "changes": {"model": "by-hand"}, "control": True}, "control: 'agent:mine' is a served"),
        ({"judge": "agent:mine"}, "judge: 'agent:mine' is a served agent"),
        ({"max_cost_usd": 1}, "max_cost_usd: The model 'by-hand' is unpriced"),
        ({"runs": []}, "can't be empty"),
        ({"runs": "last week"}, "runs: must be a list of run ids, or a filter"),
        ({"runs": {"ids": [run], "days": 7}}, "ids can't be combined with days"),
        ({"runs": {"status": "done"}}, "runs.status"),
        ({"runs": {"since": "yesterday"}}, "runs.since"),
    ]:
        assert said in refusal(api.post("/evals", 422, **{"agent": "support", "runs": [run], **request}))
    assert api.get("/evals") == []


def test_a_model_that_nobody_serves_is_refused_and_not_waited_for(api):
    assert "not in the vault" in refusal(api.post("/evals", 422, agent=api.agent(), runs={}))


@pytest.mark.database
def test_a_repeated_request_starts_one_eval_and_only_a_few_may_run(desk, api, monkeypatch):
    monkeypatch.setattr(actions, "MAX_RUNNING", 1)
    run, once = desk.record(), {"Idempotency-Key": "first"}

    eval = desk.start([run], headers=once)

    assert desk.start([run], headers=once) == eval
    assert "running already" in desk.start([run], 409)["error"]
    api.delete(f"/evals/{eval['id']}")
    desk.model.close()
