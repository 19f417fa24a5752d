"""Editing suites, what becomes of their runs, and what a `ci` key may do."""

import asyncio

import pytest

from handrail import AsyncClient, Client
from handrail.client.errors import Forbidden, Invalid, NotFound
from handrail_server.integrations.retention.pruning import TenantPrune
from handrail_server.runs.evals.models import EvalCase
from tests.runs.evals.suites.conftest import NEVER_REFUND
from tests.support.worker import call


@pytest.mark.parametrize(
    ("check", "error"),
    [
        ({"kind": "must_not_call", "tool": "refnud"}, "there is no tool 'refnud'. Did you mean 'refund'"),
        ({"kind": "must_call"}, "needs `tool`"),
        (NEVER_REFUND | {"step": 9}, "the run has the steps 1 to 1"),
        (NEVER_REFUND | {"text": "x"}, "takes no `text`"),
        ({"kind": "output_contains", "text": " "}, "needs `text`"),
        ({"kind": "output_fits", "json_schema": {"type": "thing"}}, "is no valid JSON Schema"),
        ({"kind": "rubric", "text": "x" * 20_000}, "at most 20,000 characters"),
    ],
)
def test_a_check_that_could_mean_nothing_is_refused(desk, suite, check, error):
    assert error in str(suite.add(desk.record(), check, expect=422))


def test_a_suite_holds_the_recorded_runs_of_one_agent(api, desk, suite):
    other = api.agent("other")
    run_id = api.send(other, "Hello")
    desk.model.finishes("Hi")
    api.reaches(run_id, "completed")

    assert "belongs to another agent" in str(suite.add(run_id, expect=422))
    assert "No model has replied" in str(suite.add(api.send(desk.agent, "Hello"), expect=422))
    assert "is for another agent" in str(api.post("/evals", 422, agent="other", runs={"suite": "gate"}))
    assert "can't be changed" in str(api.put(suite.path, 422, agent="other"))
    assert "already" in str(api.post("/suites", 422, name="gate", agent="other"))


def test_what_was_read_can_be_put_back_and_the_audit_log_never_quotes_a_check(api, desk, suite):
    run_id = desk.record()
    suite.add(run_id, {"kind": "output_contains", "text": "Private"})
    api.put(suite.path, max_cost_usd=2)
    log = api.get("/audit", target=f"suite:{suite.id}")

    for path in (suite.path, f"{suite.path}/runs/{run_id}"):
        assert api.put(path, **api.get(path)) == api.get(path)

    assert api.get("/audit", target=f"suite:{suite.id}") == log
    assert [entry["action"] for entry in log] == ["suite.update", "suite.add_run", "suite.create"]
    assert "Private" not in str(log)


def test_the_sdk_builds_a_suite_and_runs_it(api, desk):
    run_id = desk.record()
    with Client(api.url, api.key) as client:
        client.create_suite("first", "support", max_cost_usd=1)
        client.update_suite("first", name="a/b c", max_cost_usd=None)
        client.add_to_suite("a/b c", run_id, [NEVER_REFUND])
        eval = client.start_eval("support", {"suite": "a/b c"})
        desk.replies("Done.")

        assert client.wait_for_eval(eval.id).passed
        assert client.list_eval_cases(eval.id)[0].checks[0].description == "Must not call refund"
        assert client.list_suite_runs("a/b c")[0].checks[0]["tool"] == "refund"
        assert client.suggest_checks(run_id) == []
        with pytest.raises(NotFound, match="The tenant has 'a/b c'"):
            client.get_suite("first")

    async def empty_and_delete():
        async with AsyncClient(api.url, api.key) as client:
            await client.remove_from_suite("a/b c", run_id)
            (suite,) = await client.list_suites()
            await client.delete_suite(suite.id)
            return suite.runs, await client.list_suites()

    assert asyncio.run(empty_and_delete()) == (0, [])


@pytest.mark.database
@pytest.mark.parametrize("release", ["run", "suite", "agent"])
def test_retention_spares_the_conversation_of_a_suites_run(api, admin, desk, suite, pass_time, release):
    desk.record(message="I am Ann", conversation_key="ann")
    kept, other = desk.record(conversation_key="ann"), desk.record()
    suite.add(kept, NEVER_REFUND)
    pass_time(3 * 86_400)

    def prune():
        list(TenantPrune(admin, conversation_days=1).steps())

    prune()
    api.get(f"/runs/{other}", 404)
    eval = suite.start()
    assert "I am Ann" in str(desk.replies("Done.")[0]["messages"])
    assert suite.results_of(eval) == ["passed"]

    api.delete({"run": f"{suite.path}/runs/{kept}", "suite": suite.path, "agent": f"/agents/{desk.agent}"}[release])
    prune()
    api.get(f"/runs/{kept}", 404)


@pytest.mark.database
def test_deleting_a_run_takes_its_checks_from_the_suite_and_from_a_running_eval(api, desk, suite):
    suite.add(desk.record(conversation_key="ann"), NEVER_REFUND)
    eval = suite.start()
    desk.model.request()

    api.delete(f"/agents/{desk.agent}/conversations/ann")

    assert (suite.results_of(eval), suite.eval["passed"]) == ([], False)
    assert api.get(suite.path)["runs"] == 0
    assert EvalCase.objects.get(eval=eval["id"]).checks is None


def test_a_ci_key_runs_suites_within_their_cap_and_sees_only_its_own_results(api, priced, suite):
    suite.add(run_id := priced.record([call("look_up")]), NEVER_REFUND)
    others = priced.start([run_id], max_cost_usd="0.001")["id"]

    with Client(api.url, api.post("/keys", role="ci")["key"]) as client:
        with pytest.raises(Invalid, match=r"at most \$5"):
            client.start_eval("support", {"suite": "gate"}, max_cost_usd=6)
        eval = client.start_eval("support", {"suite": "gate"}, changes={"system_prompt": "Be brief."})
        assert (eval.max_cost_usd, client.cancel_eval(eval.id).status) == (5, "cancelled")
        assert client.list_eval_cases(eval.id)[0].checks[0].result == "unjudged"
        for forbidden in (
            lambda: client.start_eval("support", [run_id]),
            lambda: client.get_eval(others),
            lambda: client.cancel_eval(others),
            lambda: client.get_eval_case(eval.id, run_id),
        ):
            with pytest.raises(Forbidden):
                forbidden()


def test_a_ci_key_does_not_reach_the_evals_of_another_key_with_its_name(api, desk, suite):
    suite.add(desk.record(), NEVER_REFUND)
    first, second = (api.post("/keys", role="ci", name="ci")["key"] for _ in range(2))
    with Client(api.url, first) as own, Client(api.url, second) as other:
        eval = own.start_eval("support", {"suite": "gate"})
        for method in (other.get_eval, other.list_eval_cases, other.cancel_eval):
            with pytest.raises(Forbidden):
                method(eval.id)
        assert own.cancel_eval(eval.id).status == "cancelled"


def test_an_unpriced_draft_does_not_lift_a_ci_keys_caps(api, desk, suite):
    suite.add(desk.record(), NEVER_REFUND)
    api.post("/models", name="dear", provider="scripted", input_usd_per_mtok=10**4, output_usd_per_mtok=10**4)
    with Client(api.url, api.post("/keys", role="ci")["key"]) as client:
        estimate = client.estimate_eval("support", {"suite": "gate"}, judge="dear")
    assert (estimate.cost_usd, estimate.max_cost_usd, estimate.max_total_tokens) == (None, 5, 2_000_000)
