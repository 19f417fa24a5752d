"""Tenants and roles are kept apart in ways that the table of routes can't show: in lists, tasks and controls."""

from handrail_server.tenants.accounts import members
from tests.dashboard.pages.people import Person
from tests.support.worker import call


def test_tenants_with_the_same_names_share_nothing(api, model, api_as, outsider, connect):
    stranger = api_as(outsider)
    their_model = connect(stranger.key, capabilities=["llm"])
    api.agent("only-ours")
    api.send(api.agent(), "Ours", conversation_key="k")
    stranger.send(stranger.agent(), "Theirs", conversation_key="k")
    ours, theirs = model.request(), their_model.request()
    assert [message["content"] for message in ours["messages"] + theirs["messages"]] == ["Ours", "Theirs"]
    assert "only-ours" not in str(theirs)
    forged = their_model.send("tool_result", {"task_id": ours["task_id"], "status": "ok", "content": "Forged"})
    assert forged["response"]["reason"] == f"There is no task {ours['task_id']}."
    assert api.run(ours["run_id"])["state"] == "running"


def test_lists_show_nothing_of_another_tenant(api, model, api_as, admin, outsider):
    api.send(agent := api.agent())
    model.calls(call("ask_human", question="Well?"))
    api.post("/credentials", name="ours", secret="sk-test")
    api.post("/models", name="ours", provider="scripted")
    api.post("/starter-set")
    Person(admin, "viewer")
    stranger = api_as(outsider)

    for kind in ("agents", "runs", "asks", "credentials", "models", "skills", "members", "workers", "usage"):
        assert (bool(api.get(f"/{kind}")), stranger.get(f"/{kind}")) == (True, []), kind
    assert stranger.get("/runs", agent_id=agent) == []
    assert (len(stranger.get("/keys")), len(stranger.get("/audit"))) == (1, 1)


def test_the_switcher_lists_only_ones_own_tenants(admin, outsider):
    viewer, other = Person(admin, "viewer"), f"/t/{outsider.tenant.slug}/runs"
    assert other not in viewer.sees("runs")
    members.add_member(outsider, viewer.email, "viewer")
    assert other in viewer.sees("runs")


def test_a_viewer_is_told_why_each_control_is_off(admin, api, model):
    run_id, viewer = api.send(api.agent()), Person(admin, "viewer")
    model.calls(call("ask_human", question="Well?"))
    assert "viewer role can't answer questions" in viewer.reads(f"inbox/{api.open_asks()[0]['id']}")
    for path in ("runs", f"runs/{run_id}", "agents", "vault"):
        assert 'aria-description="The viewer role can' in viewer.sees(path)
