"""A served agent runs its own tools. So if its worker is lost, it is not restarted without a person's decision."""

import pytest

from tests.runs.family import launch

SERVED = {"model": "agent:payer"}


@pytest.fixture
def serve(connect):
    return lambda: connect(capabilities=["llm"], models=["agent:payer"])


@pytest.fixture
def lost(api, serve):
    """The run, its lost task, the open ask, and the worker that took the lost one's place."""
    run_id, worker = api.send(api.agent(**SERVED)), serve()
    task = worker.request()
    worker.close()
    spare = serve()
    (ask,) = api.open_asks()
    assert (ask["kind"], ask["tool"], api.run(run_id)["state"]) == ("lost_call", "agent:payer", "waiting")
    assert spare.unread() == []
    return run_id, task, f"/asks/{ask['id']}", spare


def test_a_person_may_run_it_again_under_the_same_key(api, lost):
    run_id, task, ask, spare = lost
    api.post(f"{ask}/approve", 422, arguments={"amount": 1})
    api.post(f"{ask}/approve")
    spare.say(again := spare.request(), "Paid")
    assert again["task_id"].rpartition("-")[0] == task["task_id"].rpartition("-")[0]
    assert api.reaches(run_id, "completed")["output"] == "Paid"


def test_a_person_may_record_its_result(api, lost):
    run_id, _, ask, _ = lost
    api.post(f"{ask}/answer", answer="It had paid")
    assert api.reaches(run_id, "completed")["output"] == "It had paid"


def test_a_person_may_fail_it(api, lost):
    run_id, _, ask, _ = lost
    api.post(f"{ask}/deny", reason="Too risky")
    assert api.reaches(run_id, "failed")["error"].endswith("They said: Too risky")


def test_its_late_answer_closes_the_ask(api, lost):
    run_id, task, ask, spare = lost
    spare.say(task, "Paid")
    assert (api.reaches(run_id, "completed")["output"], api.get(ask)["status"]) == ("Paid", "superseded")


@pytest.mark.parametrize("force", [False, True])
def test_a_cancel_closes_the_ask(api, lost, force):
    run_id, _, ask, _ = lost
    api.post(f"/runs/{run_id}/cancel", force=force)
    assert (api.run(run_id)["state"], api.get(ask)["status"]) == ("cancelled", "cancelled")


def test_one_that_passes_its_timeout_waits_for_a_person_too(api, serve):
    run_id, worker = api.send(api.agent(**SERVED)), serve()
    worker.fail(worker.request(), "It took too long.", error_type="timeout")
    (ask,) = api.open_asks()
    assert ask["question"] == "It took too long. Its own tools may have run."
    api.post(f"/asks/{ask['id']}/approve")
    worker.finishes("Paid")
    assert api.reaches(run_id, "completed")["output"] == "Paid"


def test_one_that_may_be_retried_starts_again_unasked(api, serve):
    api.send(api.agent(**SERVED | {"retry": {"max_retries": 1}}))
    (worker := serve()).request()
    worker.close()
    assert (serve().request()["step"], api.get("/asks")) == (1, [])


def test_its_retries_outlast_an_export_and_an_apply(api):
    agent = api.agent(**SERVED | {"retry": {"max_retries": 3}})
    api.post("/apply", **api.get("/export"))
    assert api.get(f"/agents/{agent}")["retry"]["max_retries"] == 3


def test_it_fails_where_no_person_may_be_asked(family, serve):
    family.start(child=SERVED, policy={"subagents": {"child_humans": "never"}}).does("Lead", launch())
    (worker := serve()).request()
    worker.close()
    assert "Its own tools may have run" in family.next("Lead")["messages"][-1]["content"]
