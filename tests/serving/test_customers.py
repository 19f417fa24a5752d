"""examples/customers.py, and the commands for an installation with many tenants, run as processes."""

import json
import re
import subprocess
import sys
from pathlib import Path

import httpx2

from tests.support.api import Api

EXAMPLE = Path(__file__).parents[2] / "examples/customers.py"


def test_the_example_serves_its_customers_from_one_worker_and_has_a_refund_approved(server):
    key = server.start().command("key", "create", "--role", "owner", "--name", "sign-up")
    server.env |= {"HANDRAIL_URL": server.url, "HANDRAIL_KEY": key}
    done = subprocess.run([sys.executable, EXAMPLE], env=server.env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    north, south, west = re.findall(r"(\S+) is on the team plan", done.stdout)
    assert f"Refunded $250 to {north}." in done.stdout
    with Api(server.url, key) as owner:
        (entry,) = owner.request("GET", "/audit?action=ask.approve", headers={"Handrail-Tenant": north})
        assert (entry["actor"], entry["details"]["on_behalf_of"]) == ("owner:sign-up", "finance@example.com")
        (support,) = owner.request("GET", "/agents", headers={"Handrail-Tenant": south})
        owner.request("DELETE", f"/agents/{support['id']}", headers={"Handrail-Tenant": south})

    # This file's allowlist names an agent that one of the tenants no longer has.
    policy = "{subagents: {mode: allowlist, allowed_agents: [support]}}"
    (server.folder / "a.yaml").write_text(f"agents:\n  - name: triage\n    model: rehearsal\n    policy: {policy}\n")
    through_rest = server.run("apply", "a.yaml", "--all-tenants", "--url", server.url)
    assert through_rest.returncode == 1
    assert re.fullmatch(
        rf"{north}: 1 created\n{south}: failed: a.yaml, line 4: .*no agent 'support'.*\n{west}: 1 created\n",
        through_rest.stdout,
    )
    assert "100%" in through_rest.stderr
    here = json.loads(server.run("apply", "a.yaml", "--all-tenants", "--json").stdout)
    assert [each.get("changes", [{}])[0].get("action") for each in here] == ["unchanged", None, "unchanged"]


def test_a_new_owner_loses_a_password_that_a_tenants_admin_may_have_chosen(server):
    server.start().api().post("/members", email="cto@example.com", role="viewer", password="chosen by the admin")
    link = server.command("user", "owner", "cto@example.com")
    with httpx2.Client(trust_env=False, verify=False) as http:
        assert 'type="password"' in http.get(server.url + link[link.index("/welcome/") :]).text
