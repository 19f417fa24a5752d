"""Choosing the runs, and requests that can't work."""

import pytest
from django.utils import timezone

from handrail_server.runs.evals import actions
from handrail_server.runs.evals.models import Eval
from handrail_server.runs.models import Run
from tests.support.worker import call, tool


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
    assert count(user="ann") == count(q="zebra") == count(metadata=["plan=pro"]) == count(metadata={"plan": "pro"}) == 1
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
        ({"runs": {"since": "7d"}}, 'runs.since: must be a date or a time in ISO 8601. For the last week, use {"days"'),
        ({"ignore": [{"tool": "refund"}]}, 'ignore: must list arguments, such as ["note", "refund.reason"]'),
        ({"judge": True}, "judge: must be the name of a model"),
        ({"changes": {"context_window": 5}}, "changes.context_window: has no effect"),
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


@pytest.mark.parametrize("ignore", ["note", ["*.note"], {"refund": ["note"]}])
def test_ignore_takes_one_argument_a_wildcard_or_a_list_for_each_tool(desk, ignore):
    run = desk.record([call("refund", cents=1, note="Broken")])

    assert desk.case(run, [call("refund", cents=1, note="Bent")], "Done.", ignore=ignore)["outcome"] == "same"


def test_a_draft_can_be_an_edited_copy_of_what_get_returned(desk, api):
    edit = {"system_prompt": "Be brief.", "context_strategy": "sliding_window", "context_window": 5}

    desk.case(desk.record(), "Done.", changes=api.get(f"/agents/{desk.agent}") | edit)

    assert "Be brief." in desk.tasks[0]["system_prompt"]
    tried = Eval.objects.get(id=desk.eval["id"]).definition
    assert tried["model_config"] == api.put(f"/agents/{desk.agent}", **edit)["model_config"]


def test_the_estimate_warns_of_misspellings_in_the_draft_and_in_ignore(desk, api, connect):
    connect(tools=[tool("mail", input_schema={"type": "object", "properties": {"body": {}}})])
    api.put(f"/agents/{desk.agent}", tools=["mail", "refund", "gone"])
    run = desk.record()

    def warnings(**request):
        return api.post("/evals/estimate", agent="support", runs=[run], **request)["warnings"]

    assert warnings(ignore=["body", "mail.body.text", "refund.undeclared"]) == []
    (of_draft,) = warnings(changes={"tools": ["mail", "refnud", "gone"]})
    assert "refnud" in of_draft
    assert warnings(ignore=["mail.boyd", "mial.body", "mail"]) == [
        "`ignore` has `mail.boyd`, but `mail` has no such argument. Did you mean 'body'?",
        "`ignore` has `mial.body`, but the draft has no such tool or argument. Did you mean 'mail'?",
        "`ignore` has `mail`, which is a tool. Name one of its arguments, as in `mail.ARGUMENT`.",
    ]
