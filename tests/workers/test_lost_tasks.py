"""What happens to a task when its worker disconnects, rejoins or dies."""

import pytest
from websockets.exceptions import ConnectionClosed

from handrail_server.runs.models import Holder
from tests.support.waiting import until
from tests.support.worker import call, tool

pytestmark = pytest.mark.database

TOOLS = [tool("pay", side_effect=True), tool("put", side_effect=True, idempotent=True), tool("read")]


@pytest.fixture
def start(api, model, connect):
    """Starts a run whose only call has been sent to a worker. Returns the run's id, that worker and its task."""

    def run_until_out(name, **join):
        worker = connect(tools=TOOLS, **join)
        run_id = api.send(api.agent())
        model.calls(call(name, amount=5))
        return run_id, worker, worker.tool_task()

    return run_until_out


def test_a_live_workers_task_is_never_sent_twice_however_slow(start, connect, model):
    _, slow, task = start("read", worker_id="slow")
    spare = connect(tools=TOOLS)
    lease = Holder.objects.filter(worker_id="slow").values_list("expires_at", flat=True)
    first_end = lease.get()
    until(lambda: (lease.get() - first_end).total_seconds() > 4)  # More than a whole lease has passed.
    assert slow.unread() == spare.unread() == []
    slow.returns(task, "At last")
    assert model.finishes() == ["At last"]


@pytest.mark.parametrize("name", ["read", "put"])
def test_a_lost_call_that_is_safe_to_repeat_goes_out_again_with_the_same_key(start, connect, name):
    _, worker, task = start(name)
    worker.close()
    again = connect(tools=TOOLS).tool_task()
    assert again["idempotency_key"] == task["idempotency_key"]
    assert again["task_id"] != task["task_id"]


def test_a_lost_side_effect_waits_for_a_person_who_may_run_it_again(api, api_as, admin, start, connect, model):
    run_id, worker, task = start("pay")
    worker.close()
    spare = connect(tools=TOOLS)
    (ask,) = api.open_asks()
    assert (ask["kind"], ask["tool"], ask["arguments"]) == ("lost_call", "pay", {"amount": 5})
    assert spare.unread() == []
    api.post(f"/runs/{run_id}/reply", 409, answer="Yes")
    api.post(f"/runs/{run_id}/reply", 409, answer="Yes", ask_id=ask["id"])
    api_as(admin, "client").post(f"/asks/{ask['id']}/answer", 403, answer="Paid")

    api.post(f"/asks/{ask['id']}/approve")
    again = spare.tool_task()
    assert again["idempotency_key"] == task["idempotency_key"]
    spare.returns(again, "Paid")
    assert model.finishes() == ["Paid"]


@pytest.mark.parametrize(
    ("verb", "body", "result"),
    [("answer", {"answer": "It was paid"}, "It was paid"), ("deny", {"reason": "Too risky"}, "They said: Too risky")],
)
def test_a_person_may_instead_record_its_result_or_fail_it(api, start, model, verb, body, result):
    start("pay")[1].close()
    api.post(f"/asks/{api.open_asks()[0]['id']}/{verb}", **body)
    assert model.finishes()[0].endswith(result)


def test_the_first_result_wins_and_closes_the_ask(api, start, connect, model):
    run_id, worker, task = start("pay")
    worker.close()
    (ask,) = api.open_asks()
    back = connect(tools=TOOLS)
    back.returns(task, "Paid")
    back.returns(task, "Paid twice")
    assert model.finishes() == ["Paid"]
    assert api.get(f"/asks/{ask['id']}")["status"] == "superseded"
    assert [duplicate["content"] for duplicate in api.events(run_id, "tool_duplicate")] == ["Paid twice"]


def test_a_process_that_rejoins_keeps_the_tasks_that_it_lists(api, start, connect, model):
    process = {"worker_id": "shop", "instance_id": "one"}
    run_id, worker, task = start("pay", **process)
    spare = connect(tools=TOOLS)
    worker.close()
    back = connect(tools=TOOLS, tasks=[task["task_id"]], **process)
    back.returns(task, "Paid")
    assert model.finishes() == ["Paid"]
    assert back.unread() == spare.unread() == api.events(run_id, "task_lost") == []


def test_a_task_that_a_rejoining_process_never_received_is_sent_again_without_asking(api, start, connect):
    process = {"worker_id": "shop", "instance_id": "one"}
    _, worker, task = start("pay", **process)
    worker.close()
    assert connect(tools=TOOLS, **process).tool_task()["idempotency_key"] == task["idempotency_key"]
    assert api.get("/asks") == []


def test_a_process_that_does_not_come_back_loses_its_tasks_when_its_lease_ends(api, start, connect):
    _, worker, _ = start("pay", worker_id="shop", instance_id="one")
    worker.close()
    successor = connect(tools=TOOLS, worker_id="shop", instance_id="two")
    assert api.open_asks()[0]["kind"] == "lost_call"
    assert successor.unread() == []


def test_a_task_lost_five_times_fails(api, start, connect, model):
    _, worker, _ = start("read")
    for _ in range(4):
        worker.close()
        (worker := connect(tools=TOOLS)).tool_task()
    worker.close()
    assert "lost with its worker 5 times" in model.finishes()[0]


def test_an_idempotent_side_effect_lost_five_times_goes_to_a_person(api, start, connect):
    _, worker, _ = start("put")
    for _ in range(4):
        worker.close()
        (worker := connect(tools=TOOLS)).tool_task()
    worker.close()
    assert api.open_asks()[0]["question"] == "put was lost with its worker 5 times; it may have run."


def start_approved(api, model, connect, declared):
    worker = connect(tools=[declared])
    api.send(api.agent(policy={"rules": [{"tool": "pay", "verdict": "ask"}]}))
    model.calls(call("pay", amount=5))
    api.post(f"/asks/{api.open_asks()[0]['id']}/approve")
    return worker, worker.tool_task()


@pytest.mark.parametrize("declared", [tool("pay"), tool("pay", side_effect=False)])
def test_an_approved_call_is_not_repeated_unasked_though_its_worker_declares_no_side_effect(
    api, model, connect, declared
):
    worker, _ = start_approved(api, model, connect, declared)
    for _ in range(2):
        worker.close()
        worker = connect(tools=[declared])
        (ask,) = api.open_asks()
        assert (ask["kind"], worker.unread()) == ("lost_call", [])
        api.post(f"/asks/{ask['id']}/approve")
        worker.tool_task()


def test_an_approved_call_that_is_idempotent_goes_out_again(api, model, connect):
    declared = tool("pay", idempotent=True)
    worker, task = start_approved(api, model, connect, declared)
    worker.close()
    assert connect(tools=[declared]).tool_task()["idempotency_key"] == task["idempotency_key"]
    assert api.get("/asks", status="open") == []


def test_an_approved_call_with_an_unknown_outcome_goes_to_a_person(api, model, connect):
    worker, task = start_approved(api, model, connect, tool("pay"))
    worker.fail(task, "It timed out.", may_have_run=True)
    assert api.open_asks()[0]["kind"] == "lost_call"


def test_a_side_effect_with_an_unknown_outcome_goes_to_a_person_until_its_result_comes(api, start, model):
    run_id, worker, task = start("pay")
    for _ in range(2):  # A worker sends a result again if the acknowledgement was lost.
        worker.fail(task, "It timed out.", may_have_run=True)
    (ask,) = api.open_asks()
    assert (ask["kind"], ask["question"]) == ("lost_call", "The outcome of pay is unknown. It timed out.")
    assert (model.unread(), [lost["cause"] for lost in api.events(run_id, "task_lost")]) == ([], ["unknown_outcome"])

    worker.returns(task, "Paid")
    assert (model.finishes(), api.get(f"/asks/{ask['id']}")["status"]) == (["Paid"], "superseded")


def test_a_timeout_on_a_worker_of_release_0_1_0_goes_to_a_person_too(api, start):
    _, worker, task = start("pay")
    worker.fail(task, "pay didn't finish within 1 s. It may have taken effect, and may still be running.")
    assert api.open_asks()[0]["kind"] == "lost_call"


def test_a_side_effect_whose_result_is_unreadable_goes_to_a_person(api, start):
    _, worker, task = start("pay")
    assert worker.send("tool_result", {"task_id": task["task_id"], "status": "paid"})["status"] == "error"
    assert api.open_asks()[0]["kind"] == "lost_call"


def test_an_idempotent_call_with_an_unknown_outcome_goes_out_again_with_the_same_key(start, model):
    _, worker, task = start("put")
    worker.fail(task, "It timed out.", may_have_run=True)
    assert (worker.tool_task()["idempotency_key"], model.unread()) == (task["idempotency_key"], [])


def test_a_read_with_an_unknown_outcome_is_a_tool_error(start, model):
    _, worker, task = start("read")
    worker.fail(task, "It timed out.", may_have_run=True)
    assert model.finishes() == ["Error: It timed out."]


def test_a_rule_can_fail_a_call_with_an_unknown_outcome(api, start, model):
    api.put("/policy", rules=[{"tool": "pay", "verdict": "allow", "when_lost": "fail"}])
    _, worker, task = start("pay")
    worker.fail(task, "It timed out.", may_have_run=True)
    assert model.finishes() == ["Error: The outcome of pay is unknown. It timed out."]


def test_a_lost_model_call_goes_out_again_and_fails_the_run_the_fifth_time(api, connect):
    run_id = api.send(api.agent())
    for _ in range(5):
        worker = connect(capabilities=["llm"])
        assert worker.request()["step"] == 1
        worker.close()
    run = api.reaches(run_id, "failed")
    assert (run["failure_metadata"]["reason"], run["retry_count"]) == ("task_lost", 0)


def test_a_join_that_lay_in_a_frozen_node_takes_no_task_from_a_later_one(api, start, connect, model):
    """The old join lists no tasks, so the payment would look unsent and be made again."""
    process = {"worker_id": "shop", "instance_id": "process"}
    _, worker, task = start("pay", **process, attempt=2)
    with pytest.raises(ConnectionClosed):
        connect(tools=TOOLS, **process, attempt=1)
    worker.returns(task, "Paid")
    assert (model.finishes(), worker.unread()) == (["Paid"], [])
