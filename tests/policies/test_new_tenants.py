"""A new tenant's policy stops a runaway tree, and nothing drops that limit in silence."""

import secrets

import pytest
from typer.testing import CliRunner

from handrail_server.agents.policies import tenant_policy
from handrail_server.dashboard.cli.commands import agent_files
from handrail_server.dashboard.cli.main import app
from handrail_server.tenants import tenancy
from tests.support.waiting import until

LIMIT = {"max_requests": 250, "on_limit": "ask"}
RULES = [{"tool": "wait", "verdict": "deny"}]


@pytest.fixture
def admin(database):
    """Of a tenant that was made as users make one."""
    return tenancy.command_line_actor(tenancy.create_tenant(f"new-{secrets.token_hex(4)}").slug)


def limits(api):
    return {name: value for name, value in api.get("/policy")["limits"].items() if value is not None}


def test_only_a_new_tenant_gets_the_limit(api, api_as, outsider):
    assert limits(api) == LIMIT
    assert limits(api_as(outsider)) == {"on_limit": "fail"}


@pytest.mark.parametrize("child_humans", ["escalate", "never"])
def test_an_agent_that_keeps_launching_itself_stops_with_one_ask_for_an_admin(api, child_humans):
    launch = {"name": "launch_agent", "arguments": {"agent_name": "loop", "message": "Go on"}}
    api.post("/models", name="play", provider="scripted", script=[{"steps": [{"calls": [launch] * 6}] * 10}])
    root = api.send(api.agent("loop", model="play", policy={"subagents": {"child_humans": child_humans}}))
    until(lambda: api.get("/asks", status="open") and not api.get("/runs", status="running"))
    (ask,) = api.get("/asks", status="open")
    assert (ask["kind"], ask["arguments"]) == ("limit", {"max_requests": 500})
    assert "max_requests=250, set by the tenant's policy" in ask["reason"]
    assert "have used 250," in ask["reason"]
    api.post(f"/asks/{ask['id']}/deny")
    assert "usage limit exceeded" in api.reaches(root, "failed")["error"]


def test_other_changes_and_an_export_keep_the_limit(api):
    api.put("/policy", rules=RULES)
    assert api.post("/apply", agents=[{"name": "a"}])["warnings"] == []
    assert api.post("/apply", **api.get("/export"))["warnings"] == []
    assert limits(api) == LIMIT


@pytest.mark.parametrize("policy", [{}, {"rules": RULES}, {"limits": {"max_tokens": 5}}])
def test_apply_warns_that_it_drops_the_limit(api, policy):
    (warning,) = api.post("/apply", dry_run=True, policy=policy)["warnings"]
    assert warning.startswith("This drops a usage limit of the tenant (max_requests: 250)")
    assert "add `limits: {max_requests: 250, on_limit: ask" in warning
    assert limits(api) == LIMIT
    assert api.post("/apply", policy=policy)["warnings"] == [warning]
    assert "max_requests" not in limits(api)


@pytest.mark.parametrize(("answer", "left"), [("n", 250), ("y", None)])
def test_at_a_terminal_the_command_asks_first(api, admin, tmp_path, monkeypatch, answer, left):
    monkeypatch.setattr(agent_files, "_is_at_terminal", lambda: True)
    (path := tmp_path / "policy.yaml").write_text("policy: {otherwise: ask}")
    done = CliRunner().invoke(app, ["apply", str(path), "--url", api.url], answer, {"HANDRAIL_KEY": api.key})
    assert "This drops a usage limit" in done.stderr.partition("Apply all the same?")[0]
    assert tenant_policy.get_tenant_policy(admin.tenant).limits.max_requests == left
