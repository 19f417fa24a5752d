"""What an eval costs, how it shares the models with live runs, and how it stops."""

import threading
from datetime import timedelta

import pytest
from django.utils import timezone

from handrail_server.runs.actions import deletion
from handrail_server.runs.evals import actions, replay
from handrail_server.runs.evals.models import Eval, EvalCall
from handrail_server.runs.models import ModelCooldown, Task
from handrail_server.runs.tasks import leases, probes
from handrail_server.tenants import owner_actions
from handrail_server.tenants.roles import Owner
from tests.support.concurrently import together
from tests.support.provider import MockProvider
from tests.support.waiting import until
from tests.support.worker import call

pytestmark = pytest.mark.database

LOOK = call("look_up", order=7)


def tasks_of(admin):
    return Task.objects.filter(tenant_id=admin.tenant.id)


def test_the_estimate_starts_nothing_and_the_calls_are_charged(priced, api):
    run = priced.record([LOOK])
    estimate = api.post("/evals/estimate", 200, agent=priced.agent, runs=[run], control=True)
    assert estimate.items() >= {"runs": 1, "model_calls": 4, "cost_usd": "0.02", "max_cost_usd": "5"}.items()
    assert api.get("/evals") == []
    longer = api.post("/evals/estimate", agent="support", runs=[run], changes={"system_prompt": "Be kind." + "x" * 400})
    assert longer["input_tokens"] == 2 * (10 + 100)

    priced.case(run, [LOOK], "Done.")

    assert priced.eval["cost_usd"] == priced.eval["totals"]["draft"]["cost_usd"] == "0.01"
    assert api.get("/budget")["spent_usd"] == "0.02"
    assert api.run(run)["cost_usd"] == "0.01"


def test_it_stops_before_a_call_could_pass_its_cap(priced, api):
    runs = [priced.record() for _ in range(3)]
    eval = priced.start(runs, max_cost_usd="0.015")
    for _ in range(2):  # Each could cost $0.01, and costs half of that.
        task = priced.model.request()
        assert priced.model.unread() == []
        priced.model.say(task, "Done.")

    ended = priced.ended(eval, "capped")

    assert (ended["cost_usd"], ended["totals"]["same"]) == ("0.01", 2)
    assert "its cap of $0.015" in ended["error"]
    assert [case["outcome"] for case in api.get(f"/evals/{eval['id']}/cases")] == ["same", "same", None]


def test_it_waits_for_the_budget_and_says_so(priced, api, admin):
    run = priced.record()
    api.put("/budget", monthly_usd="0.006")
    eval = priced.start([run])

    assert "monthly budget" in until(lambda: api.get(f"/evals/{eval['id']}")["blocked_on"])
    tasks_of(admin).update(inserted_at=timezone.now() - timedelta(hours=1))
    probes.delete_abandoned()
    assert priced.model.unread() == []
    api.put("/budget", monthly_usd="1")
    priced.replies("Done.")
    priced.ended(eval)


def test_only_a_few_calls_are_queued_and_a_live_run_goes_first(desk, api, admin, connect, monkeypatch):
    monkeypatch.setattr(replay, "MAX_CALLS_IN_FLIGHT", 3)
    run = desk.record(*[[LOOK]] * 4)
    slow = connect(capabilities=["llm"], concurrency=1)
    desk.model.close()
    until(lambda: leases.connected(admin.tenant.id).filter(tenant=admin.tenant).count() == 2)
    eval = desk.start([run])
    first = slow.request()
    assert tasks_of(admin).count() == 3

    live = api.send(desk.agent, "Now")
    slow.say(first, "", LOOK)

    assert slow.request()["run_id"] == live
    api.post(f"/evals/{eval['id']}/cancel")
    assert [task.run_id for task in tasks_of(admin)] == [live]


def test_a_live_run_on_another_model_goes_first_too(desk, api, admin, connect):
    run = desk.record([LOOK], [LOOK])
    slow = connect(capabilities=["llm"], concurrency=1)
    desk.model.close()
    until(lambda: leases.connected(admin.tenant.id).filter(tenant=admin.tenant).count() == 2)
    eval = desk.start([run], changes={"model": "cheaper"})
    first = slow.request()

    live = [api.send(desk.agent, "Now") for _ in range(2)]
    slow.say(first, "", LOOK)

    for run_id in live:
        slow.say(task := slow.request(), "Done.")
        assert task["run_id"] == run_id
    for _ in range(2):
        slow.finishes()
    desk.ended(eval)


def test_a_live_run_gets_the_budget_that_an_evals_call_frees(priced, api):
    runs = [priced.record() for _ in range(2)]
    api.post("/models", name="dear", provider="scripted", input_usd_per_mtok=0, output_usd_per_mtok=1000)
    big = api.agent("big", model="dear", model_settings={"max_tokens": 11})
    api.put("/budget", monthly_usd="0.0299")  # $0.0199 is left, and each call of the eval reserves $0.01.
    eval = priced.start(runs)
    first = priced.model.request()
    live = api.send(big, "Now")

    priced.model.say(first, "Done.")

    api.reaches(live, "completed")
    api.post(f"/evals/{eval['id']}/cancel")


def test_an_unpriced_model_is_held_to_a_cap_in_tokens(desk, api, monkeypatch):
    monkeypatch.setattr(actions, "_MIN_TOKEN_CAP", 50_000)
    eval = desk.start([desk.record() for _ in range(3)], changes={"model_settings": {"max_tokens": 20_000}})
    assert (eval["max_cost_usd"], eval["estimate"]["max_total_tokens"]) == (None, 50_000)
    for task in (desk.model.request(), desk.model.request()):
        desk.model.result(task, status="ok", content="Done.", usage={"input_tokens": 10, "output_tokens": 19_000})

    ended = desk.ended(eval, "capped")

    assert "38,020 of its 50,000 tokens" in ended["error"]
    assert (ended["totals"]["same"], desk.model.unread()) == (2, [])


def test_evals_leave_half_of_a_models_concurrency_to_live_runs(desk, api, admin):
    run, release = desk.record([LOOK], [LOOK]), threading.Event()
    with MockProvider(lambda request: release.wait(30) and "Done.") as provider:
        limits = {"context_tokens": 10**5, "output_tokens": 100, "max_concurrency": 2}
        api.post("/models", name="few", provider="openai-compatible", model_id="m", base_url=provider.url, **limits)
        evals = [desk.start([run], changes={"model": "few"}) for _ in range(2)]
        until(lambda: EvalCall.objects.filter(case__eval__tenant=admin.tenant).count() == 6)

        assert tasks_of(admin).count() == 1
        release.set()
        assert [desk.ended(each)["totals"]["draft"]["model_calls"] for each in evals] == [3, 3]


def test_a_rejected_default_max_tokens_is_lowered_once(desk):
    eval = desk.start([desk.record()], changes={"model": "claude-sonnet-4-5"})
    first = desk.model.request()
    desk.model.fail(first, "max_tokens is too large", error_type="http", http_status=400)

    assert first["max_tokens"] > desk.replies("Done.")[0]["max_tokens"]
    assert desk.ended(eval)["totals"]["same"] == 1


def test_a_cancel_keeps_what_is_done_and_charges_what_was_under_way(priced, api):
    runs = [priced.record(message=text) for text in ("One", "Two")]
    eval = priced.start(runs)
    tasks = priced.model.requests(2)
    priced.model.say(tasks["One"], "Done.")
    until(lambda: api.get(f"/evals/{eval['id']}")["totals"]["done"])

    assert api.post(f"/evals/{eval['id']}/cancel")["status"] == "cancelled"
    for _ in range(2):  # A worker repeats a result whose acknowledgement it has missed.
        priced.model.say(tasks["Two"], "Done.")

    ended = api.post(f"/evals/{eval['id']}/cancel")
    assert (ended["cost_usd"], ended["totals"]["done"], api.get("/budget")["spent_usd"]) == ("0.01", 1, "0.02")
    api.delete(f"/evals/{eval['id']}")
    api.get(f"/evals/{eval['id']}", 404)
    logged = [entry["action"] for entry in api.get("/audit") if entry["target"] == f"eval:{eval['id']}"]
    assert logged == ["eval.delete", "eval.cancel", "eval.start"]


def test_a_failure_is_retried_by_the_drafts_rules_and_spoils_only_its_case(desk, pass_time):
    good, bad = (desk.record(message=text) for text in ("Good", "Bad"))
    eval = desk.start([good, bad], changes={"retry": {"max_retries": 1, "initial_delay": 0}})
    for task in desk.model.requests(2).values():
        desk.model.fail(task, "Overloaded", error_type="http", http_status=503)
    tasks = desk.model.requests(2)
    desk.model.say(tasks["Good"], "Done.")
    desk.model.fail(tasks["Bad"], "Overloaded", error_type="http", http_status=503)

    cases = desk.cases(eval)
    assert (cases[good]["outcome"], cases[bad]["outcome"]) == ("same", "error")
    assert cases[bad]["error"] == "Step 1: Overloaded (after 2 attempts)"


def test_it_honours_retry_after(desk, pass_time):
    eval = desk.start([desk.record()])
    desk.model.fail(desk.model.request(), "Slow down", error_type="http", http_status=429, retry_after=100)
    until(EvalCall.objects.filter(case__eval=eval["id"], failures=1).exists)
    assert desk.model.unread() == []

    pass_time(101)

    desk.replies("Done.")
    desk.ended(eval)


def test_a_failing_model_has_no_fallback_and_starts_no_cooldown(desk, api, admin):
    api.post("/models", name="spare", provider="scripted")
    down = [{"steps": [{"error": {"status": 503, "message": "Down"}}]}]
    api.post("/models", name="down", provider="scripted", script=down, fallbacks=["spare"])
    run = desk.record()

    case = desk.cases(desk.start([run], changes={"model": "down", "retry": {"max_retries": 0}}))[run]

    assert case["outcome"] == "error"
    assert not ModelCooldown.objects.filter(tenant_id=admin.tenant.id).exists()


def test_a_pause_of_the_tenant_holds_it_and_one_of_the_agent_does_not(desk, api):
    run = desk.record()
    api.post(f"/agents/{desk.agent}/pause")
    api.post("/pause", reason="Incident")
    eval = desk.start([run])
    assert "Incident" in eval["blocked_on"]
    assert desk.model.unread() == []

    api.post("/resume")

    desk.replies("Done.")
    desk.ended(eval)


def test_a_run_that_is_deleted_meanwhile_leaves_no_text_and_the_rest_goes_on(priced, api):
    gone, kept = (priced.record(message=key, conversation_key=key) for key in ("gone", "kept"))
    eval = priced.start([gone, kept])
    tasks = priced.model.requests(2)

    api.delete(f"/agents/{priced.agent}/conversations/gone")
    for task in tasks.values():
        priced.model.say(task, "Done.")

    cases = priced.cases(eval)
    assert (cases[kept]["outcome"], cases[gone]["outcome"]) == ("same", "error")
    assert "pruned or erased" in cases[gone]["error"]
    assert priced.ended(eval)["cost_usd"] == "0.01"
    api.delete(f"/agents/{priced.agent}/conversations/kept")
    shown = api.get(f"/evals/{eval['id']}/cases/{kept}")
    assert (shown["outcome"], shown["report"], shown["steps"]) == ("same", None, [])
    assert not EvalCall.objects.filter(case__eval=eval["id"]).exists()


def test_the_call_of_a_deleted_run_still_counts_against_the_cap(priced, api):
    runs = [priced.record(conversation_key=key) for key in ("gone", "kept")]
    eval = priced.start(runs, max_cost_usd="0.014")
    task = priced.model.request()

    api.delete(f"/agents/{priced.agent}/conversations/gone")
    until(lambda: api.get(f"/evals/{eval['id']}")["totals"]["error"])
    priced.model.say(task, "Done.")

    assert priced.ended(eval, "capped")["cost_usd"] == "0.005"
    assert priced.model.unread() == []


def test_a_run_with_many_steps_gets_its_calls_a_few_at_a_time(desk, monkeypatch):
    monkeypatch.setattr(replay, "_CALLS_AHEAD", 2)
    run = desk.record(*[[LOOK]] * 4)
    eval = desk.start([run])
    tasks = [desk.model.request(), desk.model.request()]
    assert EvalCall.objects.filter(case__eval=eval["id"]).count() == 2

    for done in range(5):
        task = tasks.pop() if done < 2 else desk.model.request()
        desk.model.say(task, *(["Done."] if task["step"] == 5 else ["", LOOK]))

    assert desk.cases(eval)[run]["outcome"] == "same"
    assert desk.ended(eval)["totals"]["draft"]["model_calls"] == 5


def test_a_tenant_is_deleted_with_its_running_eval(desk, admin):
    eval, owner = desk.start([desk.record()]), Owner("tests")
    desk.model.request()

    owner_actions.suspend(owner, admin.tenant.id)
    deletion.delete_tenant(owner, admin.tenant.id)

    assert not Eval.objects.filter(id=eval["id"]).exists()
    assert not tasks_of(admin).exists()


def test_nodes_that_race_to_advance_one_eval_make_each_call_once(desk, api):
    api.post("/models", name="quick", provider="scripted", script=[{"steps": [{"say": "Done."}]}])
    eval = desk.start([desk.record() for _ in range(10)], changes={"model": "quick"})

    def as_another_node():
        own = replay.Replay()

        def has_ended():
            if row := Eval.objects.filter(id=eval["id"], status="running").first():
                own.advance(row)
            return row is None

        until(has_ended)

    together(as_another_node, as_another_node)

    assert desk.ended(eval)["totals"].items() >= {"done": 10, "same": 10}.items()
    assert [each["requests"] for each in api.get("/usage", model="quick")] == [10]
