"""Applying many agents takes few SQL statements, and leaves the same records as saving each one would."""

from django.db import connection
from django.test.utils import CaptureQueriesContext

from handrail_server.agents import actions
from handrail_server.agents.files import apply as file_apply
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.tenants import audit
from tests.serving.limits.capped import tries


def crowd(count, **more):
    policy = {
        "rules": [{"tool": "wait", "verdict": "ask"}],
        "subagents": {"mode": "allowlist", "allowed_agents": ["0"]},
    }
    return {"agents": [{"name": str(number), "policy": policy, **more} for number in range(count)]}


def test_three_hundred_agents_take_under_a_hundred_statements(admin):
    for steps, action in ((5, "create"), (6, "update")):
        with CaptureQueriesContext(connection) as statements:
            applied = file_apply.apply_document(admin, crowd(300, max_steps=steps), BUILTINS)
        assert [change.action for change in applied.changes] == [action] * 300
        assert len(statements) < 100
    agents = list(actions.list_agents(admin.tenant))
    assert {(agent.version, *agent.policy["subagents"]["allowed_agents"]) for agent in agents} == {(2, agents[0].id)}


@tries("apply_entries")
def test_too_many_entries_are_refused_by_the_limit_s_name(api):
    assert "HANDRAIL_MAX_APPLY_ENTRIES=1000" in str(api.post("/apply", 413, **crowd(1001)))


def test_versions_and_audit_entries_are_those_of_saving_one_agent(admin, outsider):
    first = {"name": "a", "max_steps": 5, "policy": {"otherwise": "ask"}}
    second = {"name": "a", "max_steps": 6, "policy": {"otherwise": "deny"}}
    file_apply.apply_document(admin, {"agents": [first]}, BUILTINS)
    created = actions.list_agents(admin.tenant).get()
    file_apply.apply_document(admin, {"agents": [second]}, BUILTINS)
    actions.update_agent(outsider, actions.create_agent(outsider, first).id, second)

    def records(actor):
        agent = actions.list_agents(actor.tenant).get()
        versions = list(agent.versions.order_by("number").values_list("number", "definition"))
        return agent.policy, versions, list(audit.list_entries(actor).values_list("action", "details"))

    assert records(admin) == records(outsider)
    updated = actions.list_agents(admin.tenant).get()
    assert (updated.inserted_at, updated.updated_at > created.updated_at) == (created.inserted_at, True)


def test_a_change_between_the_trial_and_the_save_shows_in_the_reply(admin):
    plan = file_apply.ApplyPlan(admin, {"agents": [{"name": "a", "max_steps": 5}]}, BUILTINS, dry_run=False)
    actions.create_agent(admin, {"name": "a", "max_steps": 9})
    (change,) = plan.finish().changes
    assert (change.action, "-max_steps: 9" in change.diff) == ("update", True)
