"""The audit log's pages and its CSV export."""

import csv
import io
import json
from datetime import UTC, datetime

import pytest

from handrail_server.agents import actions
from handrail_server.policies.schema import WrittenPolicy
from handrail_server.tenants import audit
from handrail_server.tenants.models import AuditEntry, User
from tests.dashboard.pages.people import Person
from tests.runs.family import launch
from tests.support.worker import call, tool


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


def test_a_skipped_question_and_an_upload_are_described_in_words(admin, boss):
    audit.record(admin, "ask.skip", "ask:1")
    audit.record(admin, "file.upload", "file:file_1")
    page = boss.reads("audit")
    assert "chose not to answer a question" in page
    assert "uploaded the file file_1" in page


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


def latest(person, admin):
    """The text of the newest entry's page."""
    return person.reads(f"audit/{audit.list_entries(admin)[0].id}")


def test_an_edit_of_a_schedule_says_whether_it_paused_it_and_shows_both_values(admin, api, boss):
    first, second = api.agent("first"), api.agent("second")
    id = api.post("/triggers", name="daily", agent_id=first, cron="@yearly", message="Go")["id"]
    api.put(f"/triggers/{id}", enabled=False)
    assert "key:admin paused the schedule daily" in latest(boss, admin)
    assert "Switched on Was: yes Now: no" in latest(boss, admin)

    api.put(f"/triggers/{id}", enabled=True, agent_id=second, timezone="Asia/Tokyo", message="Go" * 10_001)
    page = latest(boss, admin)
    assert "resumed the schedule daily, and changed its agent, time zone and message" in page
    assert f"Agent Was: first (#{first}) Now: second (#{second})" in page
    assert "Time zone Was: UTC Now: Asia/Tokyo Message Changed. It is too long to record." in page


def test_each_kind_of_setting_shows_before_and_after_and_stores_no_secret(admin, api, boss):
    def edits(path, created, **change):
        api.put(f"{path}/{api.post(path, name='old', **created)['id']}", **change)
        return latest(boss, admin)

    created, url = {"url": "https://a.example.com/hush", "enabled": False}, "https://b.example.com/hush"
    page = edits("/webhooks", created, url=url, remind_after=7200)
    assert "Delay for reminders Was: 1h Now: 2h Server Was: https://a.example.com Now: https://b.example.com" in page
    assert "URL Changed. It is secret" in page
    page = edits("/hooks", {"agent_id": api.agent()}, signature_type="github", signing_secret="hush")
    assert "Signature type Was: none Now: github Signing secret Changed. It is secret" in page
    page = edits("/credentials", {"secret": "sk-hush"}, name="new", secret="sk-hush-hush")
    assert "Name Was: old Now: new Secret Changed. It is secret" in page
    page = edits("/models", {"provider": "scripted", "script": [{"steps": [{"say": "Hi"}]}]}, context_tokens=9000)
    assert "Context tokens Now: 9000" in page

    for host in "ab":
        api.put("/search", provider="searxng", url=f"https://{host}.example.com/hush")
    assert "Server Was: https://a.example.com Now: https://b.example.com" in latest(boss, admin)
    for description in ("Old", "New"):
        api.post("/skills", files={"SKILL.md": f"---\nname: a\ndescription: {description}\n---\nGo."})
    assert "Description Was: Old Now: New" in latest(boss, admin)
    assert "hush" not in str(api.get("/audit"))


def test_a_tool_that_is_declared_again_shows_its_changed_flags(admin, boss, connect):
    for requires_approval in (False, True):
        connect(tools=[tool("refund", requires_approval=requires_approval)])
    assert "Requires approval Was: no Now: yes" in latest(boss, admin)


@pytest.mark.parametrize(
    ("action", "details", "sentence", "change"),
    [
        (
            "schedule.update",
            {"changed": ["enabled"]},
            "paused or resumed the schedule x",
            "didn't record the old value",
        ),
        ("hook.update", {"changed": ["enabled"]}, "switched on or off the hook x", "didn't record the old value"),
        ("hook.update", {"changed": ["token"]}, "changed the address of the hook x", "Address Changed. It is secret"),
        (
            "model.update",
            {"changed": ["default"], "default": False},
            "the default status of the model x",
            "default false",
        ),
        ("agent.update", {"changed": ["worker"]}, "let workers change the agent x", "Was: no Now: yes"),
        (
            "member.update",
            {"role": "viewer", "was": "admin", "kept": ["key:1"]},
            "to viewer",
            "Role Was: admin Now: viewer",
        ),
        ("budget.update", {"monthly_usd": None, "was": "5"}, "the monthly budget", "dollars Was: 5 As recorded"),
    ],
)
def test_entries_of_every_stored_shape_read_truthfully(admin, boss, action, details, sentence, change):
    audit.record(admin, action, f"{action.partition('.')[0]}:1", name="x", **details)
    page = latest(boss, admin)
    assert sentence in page
    assert change in page


def test_the_owner_opens_an_entry_of_the_installations_log(admin, boss):
    policy = WrittenPolicy().model_dump(mode="json")
    price = {"model": "m", "input_usd_per_mtok": "1", "output_usd_per_mtok": "2"}
    audit.record_for_installation(
        "cli", "policy.update", "installation", policy=policy | {"otherwise": "ask"}, was=policy
    )
    audit.record_for_installation("cli", "prices.update", "installation", prices=[price], was=[])
    of_prices, of_policy = (
        f"settings/installation/audit/entries/{each.id}" for each in audit.list_installation_entries(None)[:2]
    )
    boss.sees(of_policy, 403)

    User.objects.filter(email=boss.email).update(is_owner=True)
    try:
        assert of_policy in boss.sees("settings/installation/audit")
        assert "Was: allow Now: ask" in boss.reads(of_policy)
        assert "m Now: $1 in and $2 out" in boss.reads(of_prices)
        boss.sees(f"settings/installation/audit/entries/{audit.list_entries(admin)[0].id}", 404)
    finally:
        User.objects.filter(email=boss.email).update(is_owner=False)
