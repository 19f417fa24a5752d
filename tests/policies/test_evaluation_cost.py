"""Ordinary policies are cheap to evaluate. A costly one is refused, with the name of the limit that it passes."""

from dataclasses import replace

import pytest
from django.utils import timezone

from handrail_server.agents.models import Agent
from handrail_server.tenants.base import pubsub
from tests.serving.limits.capped import tries
from tests.support.worker import call


def matching(pattern, verdict="deny"):
    return {"tool": "mail", "verdict": verdict, "when": [{"arg": "to", "op": "matches", "value": pattern}]}


BLOCKLIST = [matching(rf"^[\w.+-]{{1,64}}@blocked{number}\.example$") for number in range(100)]
WIDE = {"tool": "mail", "verdict": "deny", "when": [{"arg": "to", "op": "==", "value": "x"}] * 50}


def test_a_hundred_patterns_are_saved_and_judge_a_full_turn_in_any_script(api, model, connect):
    worker = connect(tools=[{"name": "mail"}])
    api.send(api.agent(policy={"rules": BLOCKLIST}))
    blocked = [f"jörg.中{number}@blocked{number % 100}.example" for number in range(255)]
    model.calls(*(call("mail", to=to) for to in (*blocked, "jörg€@blocked1.example")))
    worker.returns(worker.tool_task(), "Sent.")
    assert ["denied by policy" in result for result in model.finishes()] == [True] * 255 + [False]


@tries("conditions_per_policy", "pattern_states")
@pytest.mark.parametrize(
    ("rules", "said"),
    [
        ([WIDE] * 21, "HANDRAIL_MAX_CONDITIONS_PER_POLICY=1000"),
        ([matching(r"[\w\p{Han}]{1,64}")] * 2, "HANDRAIL_MAX_PATTERN_STATES=200000"),
        ([matching("((a{99}){99}){99}")], "HANDRAIL_MAX_PATTERN_STATES"),
        ([matching("(?x) (a{999}) # )\n {999}")], "HANDRAIL_MAX_PATTERN_STATES"),
        ([matching("a" * 20_001)], "at most 20,000 characters"),
        ([matching("(?=a)")], "no valid regular expression"),
    ],
)
def test_rules_that_cost_too_much_or_cannot_work_are_refused_on_every_way_in(api, api_as, admin, rules, said):
    policy = {"rules": rules}
    assert said in str(api.put("/policy", 422, **policy))
    assert said in str(api.post("/agents", 422, name="a", policy=policy))
    assert said in str(api_as(admin, "worker").post("/agents", 422, name="a", policy=policy))
    assert said in str(api.post("/apply", 422, agents=[{"name": "a", "worker": {"policy": policy}}]))


@tries("rules_per_tenant")
def test_a_tenant_s_rules_are_counted_together(api, api_as, admin, settings):
    settings.LIMITS = replace(settings.LIMITS, rules_per_tenant=60)
    policy = {"rules": [WIDE]}
    api.agent(policy=policy)
    for refusal in (
        api.put("/policy", 422, **policy),
        api.post("/agents", 422, name="b", policy=policy),
        api_as(admin, "worker").post("/agents", 422, name="b", policy=policy),
        api.post("/apply", 422, agents=[{"name": "b", "policy": policy}]),
    ):
        assert "102 rules and conditions, and HANDRAIL_MAX_RULES_PER_TENANT=60" in str(refusal)
    assert len(api.get("/agents")) == 1


def test_a_stored_policy_beyond_the_limits_still_opens_binds_and_can_be_sent_back(api, admin, model, connect):
    connect(tools=[{"name": "mail"}])
    id, large = api.agent(), {"rules": [WIDE] * 21}
    Agent.objects.filter(id=id).update(policy=large, worker_policy=large, updated_at=timezone.now())
    pubsub.config_changed(admin.tenant.id)
    api.put(f"/agents/{id}", **api.get(f"/agents/{id}") | {"max_steps": 9})
    api.send(id)
    model.calls(call("mail", to="x"))
    assert "denied by policy" in model.finishes()[0]


@tries("policy_steps")
def test_a_call_that_would_take_too_long_to_check_does_not_run(api, model, connect):
    worker = connect(tools=[{"name": "mail"}])
    api.send(api.agent(policy={"rules": [matching("a[ab]{500}[cd]", "ask")]}))
    model.calls(call("mail", to="ab"), call("mail", to="ab" * 100_000))
    worker.returns(worker.tool_task(), "Sent.")
    sent, refused = model.finishes()
    assert sent == "Sent."
    assert "did not run" in refused
    assert "HANDRAIL_MAX_POLICY_STEPS" in refused


def test_a_rule_on_the_length_of_a_text_judges_long_ones(api, model, connect):
    worker = connect(tools=[{"name": "mail"}])
    api.send(api.agent(policy={"rules": [matching(r"^[\s\S]{10000,}$")]}))
    model.calls(call("mail", to="a" * 9999), call("mail", to="a" * 10_000))
    worker.returns(worker.tool_task(), "Sent.")
    sent, denied = model.finishes()
    assert (sent, "denied by policy" in denied) == ("Sent.", True)
