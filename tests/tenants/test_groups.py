"""Groups of members, and the policies that name them."""

import pytest

from handrail import Client, Conflict
from handrail_server.agents import installation
from handrail_server.agents.config.cache import current_config
from handrail_server.agents.policies.edits import PolicyEdit, config_with_edits
from handrail_server.tenants.accounts import members
from handrail_server.tenants.base.errors import Invalid
from tests.dashboard.pages.people import Person, new_member


def approved_by(*approvers):
    return {"rules": [{"tool": "pay", "verdict": "ask", "approvers": list(approvers)}]}


@pytest.fixture
def ann(admin):
    return new_member(admin, "operator", None).user.email


@pytest.fixture
def bob(admin):
    return new_member(admin, "operator", None).user.email


@pytest.fixture
def finance(api, ann):
    """The path of a group that has Ann."""
    return f"/groups/{api.post('/groups', 201, name='finance', members=[ann])['id']}"


def test_the_client_manages_groups_and_each_change_is_audited(api, admin, ann, bob):
    with Client(api.url, api.key) as client:
        group = client.create_group(" Finance ", [ann.upper(), ann], description="Signs off")
        assert (group.name, group.members, group.used_by) == ("finance", [ann], [])
        assert current_config(admin.tenant.id).groups == {"finance": {ann}}
        group = client.update_group(group.id, name="payables", members=[bob])
        assert (client.list_groups(), group.description) == ([group], "Signs off")
        assert current_config(admin.tenant.id).groups == {"payables": {bob}}
        api.put("/policy", **approved_by("group:payables"))
        with pytest.raises(Conflict):
            client.delete_group(group.id)
        api.put("/policy", rules=[])
        client.delete_group(group.id)
    assert current_config(admin.tenant.id).groups == {}
    deleted, updated, created = (each["details"] for each in api.get("/audit", action="group.*"))
    assert (created["members"], deleted["members"]) == ([ann], [bob])
    assert (updated["members"], updated["was"]) == ([bob], {"name": "finance", "members": [ann]})


def test_putting_back_what_was_read_changes_nothing(api, admin, finance):
    group, version = api.get(finance), current_config(admin.tenant.id).version
    assert api.put(finance, **group) == group
    assert current_config(admin.tenant.id).version == version


def test_bad_input_is_refused_with_the_field(api, outsider, finance, ann):
    stranger = new_member(outsider, "admin", None).user.email
    for body, field in (
        ({}, "name"),
        ({"name": "FINANCE"}, "name"),
        ({"name": "fin\u0430nce"}, "name"),
        ({"name": "two words"}, "name"),
        ({"name": "new", "members": [ann, stranger]}, "members.1"),
        ({"name": "new", "members": ["group:finance"]}, "members.0"),
    ):
        assert list(api.post("/groups", 422, **body)["error"]) == [field]
    assert len(api.get("/groups")) == 1


def test_every_way_to_save_a_policy_refuses_an_unknown_group(api, api_as, admin, outsider, finance):
    api_as(outsider).post("/groups", name="finanse")
    policy, agent = approved_by("admin", "group:finanse"), api.agent()
    message = ["can't include `group:finanse`, because there is no such group. Did you mean 'finance'?"]
    entries = [{"name": "helper", "policy": policy}, {"name": "b", "policy": policy}]
    entries += [{"name": "c", "worker": {"policy": policy}}]
    for refusal, places in (
        (api.put("/policy", 422, **policy), [""]),
        (api.post("/agents", 422, name="a", policy=policy), ["policy."]),
        (api.put(f"/agents/{agent}", 422, policy=policy), ["policy."]),
        (api_as(admin, "worker").post("/agents", 422, name="a", policy=policy), ["policy."]),
        (
            api.post("/apply", 422, agents=entries, policy=policy, dry_run=True),
            ["agents.0.policy.", "agents.1.policy.", "agents.2.worker.policy.", "policy."],
        ),
    ):
        assert refusal["error"] == {f"{at}rules.0.approvers": message for at in places}
    with pytest.raises(Invalid, match="no such group"):
        config_with_edits(current_config(admin.tenant.id), [PolicyEdit(agent, policy)])
    with pytest.raises(Invalid, match="a tenant's admin chooses who is in a group"):
        installation.validate_policy(approved_by("group:finance"), installation.stored_policy())


def test_a_group_keeps_its_name_while_any_policy_names_it(api, api_as, admin, finance):
    api.put("/policy", **approved_by("group:finance"))
    clerk = api.agent("clerk", policy=approved_by("group:finance"))
    coded = api_as(admin, "worker").agent("coded", policy=approved_by(" Group:Finance"))
    assert api.get(finance)["used_by"] == ["tenant", "agent:clerk", "worker:coded"]
    assert "tenant, agent:clerk, worker:coded" in api.put(finance, 422, name="other")["error"]["name"][0]
    api.put("/policy", rules=[])
    api.delete(f"/agents/{clerk}")
    assert "policy of worker:coded." in api.delete(finance, 409)["error"]
    api.delete(f"/agents/{coded}")
    api.delete(finance)


def test_a_member_who_leaves_and_comes_back_is_in_no_group(api, admin, outsider, finance, ann):
    members.add_member(outsider, ann, "viewer")
    members.remove_member(admin, members.list_members(admin).get(user__email=ann).id)
    assert current_config(admin.tenant.id).groups == {"finance": frozenset()}
    members.add_member(admin, ann, "operator")
    assert api.get(finance)["members"] == []
    assert api.get("/audit", action="member.remove")[0]["details"]["groups"] == ["finance"]


def test_a_file_declares_groups_and_its_export_has_no_members(api, api_as, admin, outsider, ann):
    document = {"groups": [{"name": "finance", "members": [ann]}], "policy": approved_by("group:finance")}
    (group,) = [each for each in api.post("/apply", **document, dry_run=True)["changes"] if each["kind"] == "group"]
    assert (group["action"], ann in group["diff"], api.get("/groups")) == ("create", True, [])
    api.post("/apply", **document)
    exported = api_as(admin, "viewer").get("/export")
    assert exported["groups"] == [{"name": "finance"}]
    assert {each["action"] for each in api.post("/apply", **exported)["changes"]} == {"unchanged"}
    assert api.get("/groups")[0]["members"] == [ann]

    elsewhere = api_as(outsider)
    assert list(elsewhere.post("/apply", 422, **document)["error"]) == ["groups.0.members.0"]
    elsewhere.post("/apply", **exported)
    assert [each["members"] for each in elsewhere.get("/groups")] == [[]]


def test_the_pages_create_edit_and_delete_a_group(api, admin, ann, bob):
    boss = Person(admin, "admin")
    form = boss.opens("settings/groups/new", "group").is_refused(name="finance", members="nobody@example.com")
    assert "has no member nobody@example.com" in form.text
    assert form.is_accepted(members=ann) == "settings/groups"
    path = f"/groups/{api.get('/groups')[0]['id']}"

    form = boss.opens(f"settings{path}", "group")
    api.put(path, members=[])
    form.is_accepted(members=f"{ann}, {bob}")
    assert api.get(path)["members"] == [bob]
    assert "changed the members of the group finance" in boss.reads("audit")

    deletion = boss.opens(f"settings{path}", "group-delete")
    api.put("/policy", **approved_by("group:finance"))
    assert "In the policy of tenant" in boss.reads("settings/groups")
    assert "be deleted. It is an approver in the policy of tenant" in boss.sees(deletion.is_accepted())
    api.put("/policy", rules=[])
    boss.opens(f"settings{path}", "group-delete").is_accepted()
    assert api.get("/groups") == []
