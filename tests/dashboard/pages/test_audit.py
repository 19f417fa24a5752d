"""The audit log's pages and its CSV export."""

import csv
import io
import json
from datetime import UTC, datetime

from handrail_server.agents import actions
from handrail_server.tenants import audit
from handrail_server.tenants.models import AuditEntry
from tests.dashboard.pages.people import Person
from tests.runs.family import launch
from tests.support.worker import call


def test_decisions_of_policy_and_of_people_are_described_in_words(api, model, boss):
    stopped = {"tool": "wait", "verdict": "deny", "when": [{"arg": "seconds", "op": ">", "value": 5}]}
    policy = {"rules": [stopped, {"tool": "list_agents", "verdict": "ask"}], "subagents": {"mode": "allowlist"}}
    api.send(api.agent(policy=policy))
    model.calls(call("wait", seconds=9), launch(agent_name="other"), call("list_agents"))
    api.post(f"/asks/{api.open_asks()[0]['id']}/deny", on_behalf_of="Ada")
    page = boss.reads("audit")
    assert "agent:helper was denied a call of wait by rule 1 of the policy of agent:helper" in page
    assert "agent:helper was not allowed to launch other: it is not on the allowlist" in page
    assert "key:admin denied a call of list_agents on behalf of Ada" in page
    assert "key:admin created the agent helper" in page
    narrowed = boss.reads("audit?action=subagent.*&actor=agent:helper")
    assert ("to launch other" in narrowed, "a call of" in narrowed) == (True, False)


def test_an_entry_shows_what_changed_but_no_secret(admin, outsider, boss, operator):
    id = actions.create_agent(admin, {"name": "lead", "system_prompt": "Kept.\nBe brief."}).id
    extra = {"api_key": "sk-hush", "hook": "https://me:hush@example.com/in?token=hush"}
    change = {
        "system_prompt": "Kept.\nBe kind.",
        "extra": extra,
        "policy": {"rules": [{"tool": "wait", "verdict": "ask"}]},
    }
    actions.update_agent(admin, id, change)
    of_policy, of_agent = audit.list_entries(admin)[:2]
    assert "Rule Now: ask wait" in boss.reads(f"audit/{of_policy.id}")
    page = boss.reads(f"audit/{of_agent.id}")
    assert "system_prompt Was: Be brief. Now: Be kind. extra.api_key Now: [hidden]" in page
    assert "hush" not in page
    Person(outsider, "admin").sees(f"audit/{of_agent.id}", 404)
    for path in ("audit", "audit.csv", f"audit/{of_agent.id}"):
        operator.sees(path, 403)


def test_the_spreadsheet_has_every_entry_that_the_filters_find(admin, outsider, boss, api):
    def entry(actor, day, n):
        at, details = datetime(2024, 5, day, 23, 59, tzinfo=UTC), {"name": f"n{n}", "secret": "hush"}
        return AuditEntry(
            tenant=actor.tenant, actor="=cmd()", action="gadget.retry", target="g:1", details=details, inserted_at=at
        )

    others = [entry(admin, 1, 0), entry(admin, 3, 0), entry(outsider, 2, 0)]
    made = AuditEntry.objects.bulk_create([*others, *(entry(admin, 2, n) for n in range(1001))])
    day = "from=2024-05-02&to=2024-05-02"
    text = b"".join(boss.client.get(boss.url(f"audit.csv?{day}"))).decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["summary"] for row in rows] == [f"retried the gadget n{n}" for n in reversed(range(1001))]
    assert (rows[0]["actor"], json.loads(rows[0]["details"])["secret"]) == ("'=cmd()", "[hidden]")

    assert f"before={made[-50].id}" in boss.sees(f"audit?{day}")
    assert "Write the day like" in boss.reads("audit?from=yesterday")
    assert len(api.get("/audit", action="gadget.*", until="2024-05-02T00:00:00Z")) == 1
