"""A call goes on to a model's fallbacks when that model fails."""

from decimal import Decimal

import pytest

from handrail import Client, TextDelta
from handrail.wire import Failure
from handrail_server.runs.engine.core.ids import TaskId
from handrail_server.runs.engine.core.inputs import TaskEnded
from handrail_server.runs.engine.model.fallbacks import COOLDOWN_MS
from handrail_server.runs.models import Task
from handrail_server.runs.writer.commands import DeliverLate
from handrail_server.runs.writer.writer import commit
from tests.dashboard.pages.people import Person
from tests.support import databases
from tests.support.api import Api
from tests.support.provider import Call, HttpError, MockProvider, Reply
from tests.support.server import Server
from tests.support.vault import Vault
from tests.support.waiting import until

DOWN = HttpError(503, "Down for now")
SPENT = HttpError(429, "You exceeded your current quota", code="insufficient_quota")
AT_ONCE = {"initial_delay": 0}
FREE = {"input_usd_per_mtok": 0, "output_usd_per_mtok": 0}


@pytest.fixture
def vault(api):
    with MockProvider() as provider:
        yield Vault(api, provider)
        assert provider.faults == []


@pytest.mark.parametrize(("failure", "cause"), [(DOWN, "HTTP 503"), (SPENT, "a spent quota")])
def test_the_fallback_answers_at_once_within_its_own_limit_and_at_its_own_price(api, vault, failure, cause):
    vault.add("spare", output_tokens=200, input_usd_per_mtok=100, output_usd_per_mtok=1000)
    vault.add("main", failure, fallbacks=["spare"], input_usd_per_mtok=1, output_usd_per_mtok=1)

    run = vault.run(api.agent(model="main", retry={"max_retries": 0}, model_settings={"max_tokens": 400}))

    reason = f"'main' failed with {cause}"
    assert [(each.model, each.max_tokens) for each in vault.provider.requests] == [("main", 400), ("spare", 200)]
    assert (run["output"], run["model"], run["fallback_model"], run["retry_count"]) == (
        "From spare.",
        "main",
        "spare",
        0,
    )
    assert Decimal(run["cost_usd"]) == Decimal("0.006")
    assert [(each["model"], each["cause"]) for each in api.events(run["id"], "model_failed")] == [("main", cause)]
    assert api.events(run["id"], "model_switched") == [{"model": "spare", "previous": "main", "reason": reason}]
    assert [each["model"] for each in api.events(run["id"], "attempt_charged")] == ["main"]
    (reply,) = api.events(run["id"], "llm_response")
    assert (reply["model"], reply["model_id"], reply["fallback_reason"]) == ("spare", "spare", reason)
    with Client(api.url, api.key) as client:
        seen = client.request(run["id"], 1)
        assert (seen.model, seen.fallback_reason, seen.max_tokens) == ("spare", reason, 200)
        assert client.get_run(run["id"]).fallback_model == "spare"
    costs = {row["model"]: Decimal(row["cost_usd"]) for row in api.get("/usage", group_by="model")}
    assert costs == {"main": 0, "spare": Decimal("0.006")}
    assert [entry["call"] for entry in api.get(f"/runs/{run['id']}/summary")["timeline"]] == ["(model call)"]


def test_an_error_that_would_not_be_retried_is_not_passed_on(api, vault):
    vault.add("spare")
    vault.add("main", HttpError(401, "No such key"), fallbacks=["spare"])

    assert "No such key" in vault.run(api.agent(model="main"), "failed")["error"]
    assert vault.called == ["main"]


def test_other_runs_leave_a_failing_model_alone_until_its_cooldown_ends_or_it_is_mended(api, vault, pass_time):
    vault.add("spare")
    vault.add("main", DOWN, DOWN, "From main.", fallbacks=["spare"])
    vault.run(agent := api.agent(model="main"))

    second = vault.run(api.agent("other", model="main"))
    assert vault.called == ["main", "spare", "spare"]
    assert api.events(second["id"], "llm_response")[0]["fallback_reason"] == "'main' failed with HTTP 503"

    pass_time(COOLDOWN_MS / 1000)
    vault.run(agent)
    assert vault.called[3:] == ["main", "spare"]

    api.put(f"/models/{vault.ids['main']}", credential=api.post("/credentials", name="new", secret="sk-new")["name"])
    assert vault.run(agent)["fallback_model"] is None


@pytest.mark.parametrize("fault", ["empty", "timeout", "status"])
def test_one_agents_own_fault_falls_back_but_leaves_the_model_to_other_agents(api, vault, fault):
    answer, keys = {
        "empty": (Reply(), {}),
        "timeout": (Reply("Too late.", hold=vault.provider.gate()), {"model_settings": {"timeout": 0.5}}),
        "status": (HttpError(400), {"retry": {"on_status": [400]}}),
    }[fault]
    vault.add("spare")
    vault.add("main", answer, fallbacks=["spare"])
    run_id = api.send(api.agent(model="main", **keys))
    until(lambda: api.events(run_id, "model_switched"))

    vault.answers["main"] = ["From main."]

    assert api.events(run_id, "model_switched")[0]["model"] == "spare"
    assert vault.run(api.agent("other", model="main"))["output"] == "From main."


def test_a_file_that_cannot_be_fetched_is_retried_and_not_blamed_on_the_model(api, vault, admin):
    """The hosted worker would try for a minute before it gave up, so the test reports the failure in its place."""
    vault.add("spare")
    vault.add("main", Reply("Never.", hold=vault.provider.gate()), "From main.", fallbacks=["spare"])
    run_id = api.send(api.agent(model="main", retry=AT_ONCE))
    until(lambda: vault.called)

    failure = Failure("The file a.txt can't be fetched.", "transport", file_unavailable=True)
    commit(DeliverLate(admin.tenant.id, TaskEnded(TaskId.parse(Task.objects.get(run_id=run_id).id), failure), 0, True))

    assert api.reaches(run_id, "completed")["retry_count"] == 1
    assert vault.run(api.agent("other", model="main"))["output"] == "From main."
    assert "spare" not in vault.called


def test_the_vault_page_shows_a_cooldown_while_it_lasts(api, vault, admin, pass_time):
    vault.add("spare")
    vault.add("main", DOWN, fallbacks=["spare"])
    vault.run(api.agent(model="main"))
    viewer = Person(admin, "viewer")

    assert viewer.reads("vault").count("It failed with HTTP 503") == 1
    pass_time(COOLDOWN_MS / 1000)
    assert "Cooling down" not in viewer.reads("vault")


@pytest.mark.skipif(not databases.POSTGRES, reason="SQLite has only one node")
@pytest.mark.slow
def test_a_cooldown_and_a_call_to_the_fallback_outlive_the_node_that_began_them(server, tmp_path):
    with MockProvider() as provider, Server(tmp_path / "second", beside=server) as second:
        vault = Vault(server.start().api(), provider)
        vault.add("spare", Reply("Lost.", hold=provider.gate()), "From spare.")
        vault.add("main", HttpError(503, headers={"Retry-After": "300"}), fallbacks=["spare"])
        first = vault.api.send(agent := vault.api.agent(model="main"))
        until(lambda: vault.called == ["main", "spare"], 60)

        with Api(second.start().url, vault.api.key) as other:
            assert other.reaches(other.send(agent), "completed")["fallback_model"] == "spare"
            server.kill()
            assert until(lambda: other.run(first)["output"], 90) == "From spare."
            assert other.reaches(other.send(agent), "completed")["fallback_model"] == "spare"
        assert (vault.called.count("main"), second.command("verify")) == (1, "")


def test_calls_that_were_queued_for_the_model_go_to_its_fallback_too(api, vault):
    vault.add("spare")
    vault.add("main", DOWN, fallbacks=["spare"], max_concurrency=1)
    gate = vault.hold_requests()
    agent = api.agent(model="main")
    run_ids = [api.send(agent) for _ in range(3)]
    until(lambda: vault.called)

    gate.set()

    assert [api.reaches(id, "completed")["output"] for id in run_ids] == ["From spare."] * 3
    assert vault.called.count("main") == 1


def test_the_retry_rules_apply_to_rounds_of_the_whole_chain_and_a_spent_or_broken_model_is_tried_once(api, vault):
    vault.add("last", HttpError(500, "Oops"))
    vault.add("broken", HttpError(401, "No such key"))
    vault.add("spent", SPENT, fallbacks=["broken"])
    vault.add("main", DOWN, fallbacks=["spent", "last"])

    run = vault.run(api.agent(model="main", retry=AT_ONCE | {"max_retries": 2}), "failed")

    assert vault.called == ["main", "spent", "broken", "last", "main", "last", "main", "last"]
    assert (run["retry_count"], run["failure_inspector"]["error_code"]) == (2, "model_error")
    assert run["error"].startswith(
        "No model could answer: 'main' failed with HTTP 503; 'spent' failed with a spent quota; "
        "'broken' failed with HTTP 401; 'last' failed with HTTP 500. The last error, from 'last': "
    )
    assert run["error"].endswith("(after 3 rounds)")


def test_no_model_is_called_before_its_retry_after_and_the_last_retry_waits_for_all(api, vault, pass_time):
    vault.add("spare", DOWN)
    vault.add("main", HttpError(429, headers={"Retry-After": "3600"}), "From main.", fallbacks=["spare"])
    run_id = api.send(api.agent(model="main", retry=AT_ONCE | {"max_retries": 2}))
    until(lambda: len(api.events(run_id, "retry")) == 2)
    assert vault.called == ["main", "spare", "spare"]

    pass_time(3600)

    run = api.reaches(run_id, "completed")
    assert (run["output"], run["fallback_model"], run["error"]) == ("From main.", None, None)
    assert api.events(run_id, "model_switched")[-1] == {"model": "main", "previous": "spare", "reason": None}


@pytest.mark.parametrize("is_spent", [False, True])
def test_a_failed_model_is_not_called_early_when_its_fallback_becomes_unusable(api, vault, pass_time, is_spent):
    vault.add("unpriced", DOWN)
    failure = SPENT if is_spent else HttpError(429, headers={"Retry-After": "3600"})
    vault.add("main", failure, "From main.", fallbacks=["unpriced"], **FREE)
    run_id = api.send(api.agent(model="main", retry={"initial_delay": 20, "max_retries": 3}))
    api.reaches(run_id, "retrying")

    api.put("/budget", monthly_usd=1)
    pass_time(60)

    until(lambda: api.run(run_id)["ended_at"] or len(api.events(run_id, "retry")) == 2)
    assert vault.called == ["main", "unpriced"]
    if is_spent:
        assert "'main' failed with a spent quota; 'unpriced' is unpriced" in api.reaches(run_id, "failed")["error"]
    else:
        pass_time(3600)
        assert api.reaches(run_id, "completed")["output"] == "From main."
    assert len(api.events(run_id, "attempt_charged")) == 2


@pytest.mark.parametrize("cap", ["limit", "budget"])
def test_a_fallback_that_is_unpriced_too_dear_or_too_small_is_passed_over(api, vault, cap):
    vault.add("unpriced")
    vault.add("dear", input_usd_per_mtok=9000, output_usd_per_mtok=9000)
    vault.add("small", context_tokens=600, **FREE)
    vault.add("spare", **FREE)
    vault.add("main", DOWN, fallbacks=["unpriced", "dear", "small", "spare"], **FREE)
    if cap == "budget":
        api.put("/budget", monthly_usd=1)
    limits = {"limits": {"max_cost_usd": 1}} if cap == "limit" else {}

    run = vault.run(api.agent(model="main"), content="word " * 1000, **limits)

    assert vault.called == ["main", "spare"]
    assert api.events(run["id"], "llm_response")[0]["fallback_reason"].split("; ")[1:] == [
        "'unpriced' is unpriced, and a budget or a cost limit applies",
        f"'dear' could exceed the {'usage limit max_cost_usd' if cap == 'limit' else 'monthly budget'}",
        "'small' has too small a context window",
    ]


def test_the_history_is_compacted_for_a_fallback_with_a_smaller_window_and_its_summary_has_a_bounded_retry(api, vault):
    vault.add("small", DOWN, DOWN, "Short.", context_tokens=4000)
    vault.add("main", *["Long. " * 900] * 3, DOWN, fallbacks=["small"])
    agent = api.agent(model="main", compaction={}, retry=AT_ONCE | {"max_retries": 1})
    for _ in range(3):
        vault.run(agent, conversation_key="k")

    vault.run(agent, "failed", conversation_key="k")
    assert vault.called[3:] == ["main", "small", "main", "small"]
    run = vault.run(agent, conversation_key="k")

    assert {each["model"] for each in api.events(run["id"], "compacted")} == {"small"}
    assert (run["output"], len(str(vault.provider.requests[-1].body)) < 16_000) == ("Short.", True)


def test_each_model_gets_the_whole_history_with_only_its_own_signed_thinking(api, vault, pass_time):
    def thinks(signature):
        return Reply("", [Call("list_agents")], thinking="Hmm.", signature=signature)

    held = Reply("", [Call("list_agents")], thinking="Hmm.", signature="Z2VtaW5p", hold=vault.provider.gate())
    vault.add("spare", held, provider="google", model_id="gemini-3.5-flash-lite")
    vault.add(
        "main",
        thinks("Y2xhdWRl"),
        DOWN,
        "Done.",
        provider="anthropic",
        model_id="claude-sonnet-4-6",
        fallbacks=["spare"],
    )
    run_id = api.send(api.agent(model="main"))
    until(lambda: len(vault.called) == 3)
    pass_time(COOLDOWN_MS / 1000)
    held.hold.set()

    assert api.reaches(run_id, "completed")["fallback_model"] == "spare"

    _, _, to_spare, back = vault.provider.requests
    assert (len(to_spare.messages), "Y2xhdWRl" in str(to_spare.body)) == (3, False)
    assert (len(back.messages), "Y2xhdWRl" in str(back.body), "Z2VtaW5p" in str(back.body)) == (5, True, False)
    assert [each["model"] for each in api.events(run_id, "llm_response")] == ["main", "spare", "main"]


def test_the_same_model_under_another_account_gets_none_of_the_first_accounts_reasoning(api, vault):
    same = {"provider": "openai", "model_id": "gpt-5.6-sol", "api": "responses"}
    thoughtful = Reply("", [Call("list_agents")], thinking="Hmm.", signature="c2VhbGVk")
    vault.add("spare", credential=api.post("/credentials", name="other", secret="sk-other")["name"], **same)
    vault.add("main", thoughtful, SPENT, "Done.", fallbacks=["spare"], **same)

    vault.run(api.agent(model="main"))

    sent = [(request.key, "c2VhbGVk" in str(request.body)) for request in vault.provider.requests[1:]]
    assert sent == [("no-key", True), ("sk-other", False)]


def test_the_text_of_a_failed_attempt_is_replaced(api, vault):
    start, broken, whole = vault.hold_requests(), vault.provider.gate(), vault.provider.gate()
    vault.add("spare", Reply("Second", hold=whole))
    vault.add("main", Reply("First", hold=broken, finish="error"), fallbacks=["spare"])
    seen = []

    with Client(api.url, api.key) as client:
        for item in client.stream(api.send(api.agent(model="main"))):
            start.set()
            if isinstance(item, TextDelta):
                seen.append((item.offset, item.text))
                (whole if broken.is_set() else broken).set()
            elif item.event_type in ("model_failed", "llm_response"):
                seen.append(item.payload.get("content", item.event_type))

    assert seen == [(0, "First"), "model_failed", (0, "Second"), "Second"]


def test_a_created_agent_falls_back_only_to_allowed_models(api, vault):
    job = {"name": "aide", "instructions": "Help.", "message": "Go", "model": "main"}
    vault.add("lead", Reply("", [Call("delegate", job)]), "Done.")
    vault.add("forbidden")
    vault.add("spare")
    vault.add("main", DOWN, fallbacks=["forbidden", "spare"])

    vault.run(api.agent(model="lead", delegation="oneshot_only", dynamic={"allowed_models": ["main", "spare"]}))

    assert vault.called == ["lead", "main", "spare", "lead"]
