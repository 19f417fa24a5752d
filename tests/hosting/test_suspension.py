"""What happens to a tenant's live runs when the owner suspends it, limits its spending, or deletes it."""

import pytest
from websockets.exceptions import ConnectionClosed

from handrail_server.workers.gateway import results
from tests.support.waiting import until
from tests.support.worker import call, tool

pytestmark = pytest.mark.database

HOUSE = {"capabilities": ["llm"], "models": ["house"]}


def as_owner(owner, api, path):
    return owner.request("GET", path, headers={"Handrail-Tenant": api.slug})


def test_a_call_in_progress_is_kept_and_the_run_goes_on_after_the_suspension(owner, customer, share, connect):
    api, house = customer(), share(**HOUSE)
    shop = connect(api.key, tools=[tool("refund", side_effect=True)])
    run = api.send(api.agent(model="house"))
    house.calls(call("refund"))
    task = shop.tool_task()

    owner.post(f"{api.path}/suspend")
    shop.returns(task, "Refunded")
    with pytest.raises(ConnectionClosed):
        shop.socket.recv(30)
    assert "suspended" in as_owner(owner, api, f"/runs/{run}")["blocked_on"]
    assert house.unread() == []
    turned_away = connect(api.key, joins=False)
    turned_away.socket.send('[null, "1", "worker:lobby", "phx_join", {"worker_id": "again"}]')
    assert turned_away.push("suspended")

    owner.post(f"{api.path}/resume")
    assert house.finishes() == ["Refunded"]
    api.reaches(run, "completed")


def test_deadlines_stand_still_during_a_suspension_and_sleeps_do_not(owner, customer, share, pass_time):
    api, house = customer(), share(**HOUSE)
    agent = api.agent(model="house")
    asking = api.send(agent)
    house.calls(call("ask_human", question="Which?", timeout_seconds=600))
    api.send(agent)
    house.calls(call("wait", seconds=600))
    (ask,) = api.open_asks()

    for _ in range(2):
        owner.post(f"{api.path}/suspend")
        pass_time(3600)
        owner.post(f"{api.path}/resume")
    assert house.finishes()
    until(lambda: api.get(f"/asks/{ask['id']}")["expires_at"] > ask["expires_at"])
    pass_time(500)
    assert api.run(asking)["state"] == "waiting"
    pass_time(100)
    assert "Nobody answered" in house.finishes()[0]


def test_a_ceiling_binds_a_tenant_that_has_no_budget(owner, customer):
    api = customer()
    api.post("/models", name="dear", provider="scripted", input_usd_per_mtok="1000", output_usd_per_mtok="1000")
    owner.put(api.path, budget_ceiling_usd="0.01")
    run = api.send(api.agent(model="dear"))
    assert "Only the installation's owner" in api.reaches(run, "blocked")["blocked_on"]
    owner.put(api.path, budget_ceiling_usd=None)
    api.reaches(run, "completed")


def test_the_node_carries_on_when_a_tenant_is_deleted_with_running_and_queued_calls(owner, customer, share):
    api, house = customer(), share(**HOUSE, concurrency=2)
    agent = api.agent(model="house")
    api.send(agent), api.send(agent)
    task = house.request()
    owner.post(f"{api.path}/suspend")
    owner.delete(api.path)
    assert house.push("cancel") == {"task_id": task["task_id"]}
    assert house.send("tool_result", {"task_id": task["task_id"], "status": "ok"})["status"] == "error"

    other = customer()
    run = other.send(other.agent(model="house"))
    house.finishes()
    other.reaches(run, "completed")


def test_a_suspended_tenants_worker_hears_that_its_result_is_stored_before_it_is_sent_away(
    node, owner, customer, share, connect, monkeypatch
):
    api, house = customer(), share(**HOUSE)
    shop = connect(api.key, tools=[tool("refund", side_effect=True)])
    api.send(api.agent(model="house"))
    house.calls(call("refund"))
    task = shop.tool_task()
    owner.post(f"{api.path}/suspend")
    acknowledge = results._acknowledge

    def check_workers_and_acknowledge(*args):
        node.node.leases._check_workers()
        acknowledge(*args)

    monkeypatch.setattr(results, "_acknowledge", check_workers_and_acknowledge)
    shop.returns(task, "Refunded")
    with pytest.raises(ConnectionClosed):
        shop.socket.recv(30)
