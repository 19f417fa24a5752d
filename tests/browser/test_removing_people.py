"""Removing a member or an owner, and choosing which of their keys and hooks to keep."""

from playwright.sync_api import expect

from handrail_server.tenants import owner_actions
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.tenancy import COMMAND_LINE_OWNER
from tests.dashboard.pages.people import Person
from tests.support.api import Api


def test_an_admin_sees_what_someone_made_and_keeps_some_of_it(node, admin, api, visit):
    boss, leaver = Person(admin, "admin"), Person(admin, "admin")
    for person in (boss, leaver):
        owner_actions.add_owner(COMMAND_LINE_OWNER, person.member.user)
        person.member.user.refresh_from_db()
    with Api(
        node.url,
        api_keys.create_installation_key(owner_actions.require_owner(leaver.member.user), "laptop", "owner")[1],
    ) as theirs:
        theirs.post("/installation/keys", name="fleet", role="worker")
        theirs.http.headers["Handrail-Tenant"] = admin.tenant.slug
        theirs.post("/keys", name="billing", role="worker")
        theirs.post("/webhooks", name="alerts", url="http://127.0.0.1:9/", events=["budget.warning"])
        theirs.post("/hooks", name="github", agent_id=theirs.agent())

    page = visit("settings/members", boss)
    page.get_by_label(f"More for {leaver.email}").click()
    row = page.locator(f"#member-{leaver.member.id}")
    row.get_by_text("Remove…").click()
    row.get_by_role("checkbox", name="Keep github (hook)").check()
    row.get_by_role("button", name=f"Remove {leaver.email}").click()
    expect(page.locator(".toast.success")).to_contain_text("Switched off 2 and kept 1")
    assert [api.get(path)[0]["enabled"] for path in ("/webhooks", "/hooks")] == [False, True]

    page.goto(boss.url("settings/installation/owners"))
    page.get_by_label(f"Remove {leaver.email}…").click()
    page.get_by_role("checkbox", name="Keep fleet (shared worker key)").check()
    page.get_by_role("button", name=f"Remove {leaver.email}", exact=True).click()
    expect(page.locator(".toast.success")).to_contain_text("Switched off 2 and kept 1")
