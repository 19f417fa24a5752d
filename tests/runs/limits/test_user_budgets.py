"""A policy's `user_budget` caps what each end user spends, over all their runs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from handrail_server.runs.models import RunningTotal
from handrail_server.runs.verify import verify_conversation
from tests.runs.limits.test_budget import A_DOLLAR_A_CALL, add_model, provider  # noqa: F401
from tests.runs.writer.test_totals_across_nodes import another_node_locks_totals
from tests.support import databases
from tests.support.api import Api
from tests.support.provider import Call, Raw, Reply
from tests.support.waiting import until


@pytest.fixture
def agent(api, add_model):  # noqa: F811
    """Each of its calls reserves a dollar, and a user may spend two and a half in a day."""
    api.put("/policy", user_budget={"max_usd": "2.50"})
    return add_model(**A_DOLLAR_A_CALL)


@pytest.fixture
def mock(provider):  # noqa: F811
    return provider


def ended(api, run_id):
    return until(lambda: run if (run := api.run(run_id))["ended_at"] else None)


def outcome(api, agent, user="ann"):
    run = ended(api, api.send(agent, user=user))
    return run["failure_metadata"].get("reason", run["state"])


def test_each_user_has_a_budget_of_their_own_until_the_window_moves_on(api, agent, pass_time):
    other = api.agent("other", model="mock")
    assert [outcome(api, each) for each in (agent, other, agent)] == ["completed", "completed", "user_budget"]
    assert "$2.50 in the last day. This user's calls have spent or reserved $2.00" in api.get("/runs")[0]["error"]
    assert {outcome(api, agent, user) for user in ("bob", None, None, None)} == {"completed"}
    assert not any(verify_conversation(run["conversation_id"]) for run in api.get("/runs"))

    api.put("/policy", user_budget={"max_usd": 3})
    assert [outcome(api, agent), outcome(api, agent)] == ["completed", "user_budget"]

    pass_time(86_401)
    assert outcome(api, agent) == "completed"


def test_calls_at_the_same_time_reserve_and_give_back_what_they_did_not_use(api, agent, mock):
    slow = mock.gate()
    mock.respond = lambda request: Reply("Done.", output_tokens=10, hold=slow)
    with ThreadPoolExecutor(5) as pool:
        runs = list(pool.map(lambda _: api.send(agent, user="ann"), range(5)))
    slow.set()
    assert sorted(ended(api, id)["state"] for id in runs) == ["completed"] * 2 + ["failed"] * 3
    assert {outcome(api, agent) for _ in range(3)} == {"completed"}


def test_a_retry_and_a_cancelled_call_in_the_queue_leave_nothing_reserved(api, agent, mock):
    replies = iter([Raw("{}", 429, headers={"Retry-After": "0"})])
    mock.respond = lambda request: next(replies, Reply("Done.", output_tokens=1000))
    assert outcome(api, agent) == "completed"
    api.post(f"/agents/{agent}/pause")
    api.post(f"/runs/{api.send(agent, user='ann')}/cancel")
    api.post(f"/agents/{agent}/resume")
    assert [outcome(api, agent), outcome(api, agent)] == ["completed", "user_budget"]


def test_an_agents_budget_counts_its_children_and_no_other_agent(api, agent, mock):
    api.put("/policy", user_budget={"max_usd": None})
    lead = api.agent("lead", model="mock", policy={"user_budget": {"max_usd": "2.50"}})
    replies = iter([Reply(calls=[Call("launch_agent", {"agent_name": "helper", "message": "Go"})], output_tokens=1000)])
    mock.respond = lambda request: next(replies, Reply("Done.", output_tokens=1000))
    assert (outcome(api, lead), len(mock.requests)) == ("user_budget", 2)
    assert outcome(api, agent) == "completed"


def test_a_token_is_told_no_amount(api, agent):
    api.put("/policy", user_budget={"max_usd": "0.50"})
    with Api(api.url, api.post("/tokens", user="ann", agents=[agent])["token"]) as ann:
        run = ann.reaches(ann.send(agent), "failed")
        assert ann.events(run["id"], "run_failed") == [{"error": run["error"]}]
    assert run["error"] == "You have reached your usage limit for now. Try again later."


def test_an_agent_file_keeps_a_budget_and_warns_if_it_drops_one(api, agent):
    assert api.post("/apply", **api.get("/export"))["warnings"] == []
    assert api.get("/policy")["user_budget"]["max_usd"].startswith("2.5")
    assert "add `user_budget: {max_usd: 2.5" in api.post("/apply", dry_run=True, policy={})["warnings"][-1]


def test_a_model_without_a_price_is_refused(api, agent):
    assert outcome(api, api.agent("unpriced")) == "unpriced"


def test_nothing_is_stored_without_a_budget_and_erasure_removes_the_totals(admin, api, agent):
    for budget, user in (({"within": 600}, "ann"), ({"within": 60}, "ann"), ({}, "bob"), ({"max_usd": None}, "cy")):
        api.put("/policy", user_budget=budget)
        outcome(api, agent, user)
    assert RunningTotal.objects.filter(tenant_id=admin.tenant.id).count() == 3
    api.delete("/end-users/ann")
    assert RunningTotal.objects.filter(tenant_id=admin.tenant.id).count() == 1


@pytest.mark.skipif(not databases.POSTGRES, reason="SQLite has only one node")
def test_a_call_waits_while_another_node_changes_the_totals(admin, api, agent, mock):
    with ThreadPoolExecutor(1) as pool, another_node_locks_totals(admin):
        waiting = pool.submit(outcome, api, agent)
        assert {outcome(api, agent, None) for _ in range(2)} == {"completed"}
        assert (waiting.done(), len(mock.requests)) == (False, 2)
    assert waiting.result() == "completed"
