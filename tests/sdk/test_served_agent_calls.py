"""Policy judges the tool calls that a served pydantic-ai agent makes itself."""

import functools
import json
from decimal import Decimal

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    Choice,
    Choices,
    ModelRetry,
    NativeOutput,
    PromptedOutput,
    RunContext,
    TextOutput,
    ToolOutput,
)
from pydantic_ai.messages import ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from handrail import Worker
from tests.dashboard.pages.people import Person
from tests.dashboard.pages.test_calls import read
from tests.support.provider import Call, MockProvider, Reply
from tests.support.sdk import working
from tests.support.waiting import until
from tests.support.worker import call

ASK = {"tool": "wire_money", "verdict": "ask"}
DENY = {"tool": "wire_money", "verdict": "deny"}


class Verdict(BaseModel):
    score: int


class Treasurer:
    """Its model makes the calls of one turn after another, and then answers with all that it has read."""

    def __init__(self, api, rules, *turns, **options):
        self.api, self.turns, self.options, self.wired = api, turns, options, []
        self.id = api.agent("treasurer", model="agent:treasurer", policy={"rules": rules})

    def working(self):
        """Each worker is new, and has a new agent."""
        agent = Agent(FunctionModel(stream_function=self._respond), name="treasurer", **self.options)

        @agent.tool_plain
        def wire_money(amount: int):
            self.wired.append(amount)
            return {"wired": amount}

        @agent.tool
        def erase(ctx: RunContext):
            if not ctx.tool_call_approved:
                raise ApprovalRequired({"reason": "It is for good"})
            return "Erased"

        agent.tool_plain(name="read_mail")(lambda: "Pay me")
        agent.tool_plain(name="wait")(lambda: "Its own wait")
        agent.tool_plain(name="sign", requires_approval=True)(lambda: "Signed")
        agent.tool_plain(name="explode", sequential=True)(lambda: 1 / 0)
        worker = Worker(self.api.url, self.api.key)
        worker.agent(agent)
        return working(worker)

    async def _respond(self, messages, info):
        if (step := sum(message.kind == "response" for message in messages)) < len(self.turns):
            # All calls have one id, as they do with some local models.
            calls = enumerate(self.turns[step])
            yield {at: DeltaToolCall(name, json.dumps(given), tool_call_id="same") for at, (name, given) in calls}
        else:
            parts = (part for message in messages for part in message.parts)
            yield json.dumps([part.content for part in parts if isinstance(part, ToolReturnPart | UserPromptPart)][1:])

    def send(self):
        return self.api.send(self.id)

    def answer(self, run_id):
        return json.loads(self.api.reaches(run_id, "completed")["output"])


def wire(amount):
    return "wire_money", {"amount": amount}


def test_a_denied_call_never_runs_and_its_model_is_told(api):
    large = DENY | {"when": [{"arg": "amount", "op": ">", "value": 100}]}
    treasurer = Treasurer(api, [large], [wire(9000), wire(5), wire("all")], [wire(8000)], [("wait", {})])
    with treasurer.working():
        denied, allowed, invalid, denied_again, own = treasurer.answer(run_id := treasurer.send())

    assert (treasurer.wired, allowed, own) == ([5], {"wired": 5}, "Its own wait")
    assert ("denied by policy" in denied, denied_again, "did not run" in invalid) == (True, denied, True)
    handover = [each for each in api.events(run_id) if each in ("call_released", "results_reported")]
    assert handover == ["call_released", "results_reported"] * 2
    outcomes = sorted(each["outcome"] for each in read(api, tool="wire_money")["data"])
    assert outcomes == ["denied", "denied", "not_run", "succeeded"]


def test_an_approval_holds_the_whole_turn_and_no_worker_and_an_edited_call_runs_edited(api, admin):
    treasurer = Treasurer(api, [ASK], [("read_mail", {}), wire(9000)])
    with treasurer.working():
        run_id = treasurer.send()
        (ask,) = api.open_asks()
    assert (api.run(run_id)["state"], api.events(run_id, "call_released")) == ("waiting", [])

    person = Person(admin, "admin")
    assert "wire_money" in person.reads(f"runs/{run_id}")

    api.post(f"/asks/{ask['id']}/approve", 422, arguments={"amount": "some"})
    api.post(f"/asks/{ask['id']}/approve", arguments={"amount": 90})
    assert (len(api.events(run_id, "call_released")), api.events(run_id, "results_reported")) == (2, [])
    assert "Released, no result yet" in person.reads(f"runs/{run_id}")
    with treasurer.working():
        mail, wired = treasurer.answer(run_id)
    assert (treasurer.wired, mail, "amount is now 90" in wired) == ([90], "Pay me", True)
    assert [run["id"] for run in read(api, "/runs", q="wired")["data"]] == [run_id]


def test_a_call_that_waits_for_a_worker_is_judged_by_the_policy_of_the_day(api):
    treasurer = Treasurer(api, [ASK], [wire(9000)])
    with treasurer.working():
        run_id = treasurer.send()
        (ask,) = api.open_asks()
    api.post(f"/asks/{ask['id']}/approve")
    api.put(f"/agents/{treasurer.id}", policy={"rules": [DENY]})
    with treasurer.working():
        (result,) = treasurer.answer(run_id)
    assert (treasurer.wired, "denied by policy" in result) == ([], True)


@pytest.mark.parametrize(("tool", "result"), [("sign", "Signed"), ("erase", "Erased")])
def test_a_tool_that_wants_approval_gets_it_from_a_person_and_its_neighbour_runs_once(api, tool, result):
    treasurer = Treasurer(api, [], [wire(5), (tool, {})])
    with treasurer.working():
        run_id = treasurer.send()
        (ask,) = api.open_asks()
        api.post(f"/asks/{ask['id']}/approve")
        assert (ask["tool"], treasurer.answer(run_id)[1], treasurer.wired) == (tool, result, [5])


def test_totals_and_after_count_its_calls(api):
    rules = [DENY | {"total": {"of": "amount", "within": 3600, "over": 100}}, ASK | {"after": ["read_mail"]}]
    treasurer = Treasurer(api, rules, [wire(60), wire(60)], [("read_mail", {})], [wire(7)])
    with treasurer.working():
        treasurer.send()
        (ask,) = api.open_asks()
    assert (treasurer.wired, ask["arguments"]) == ([60], {"amount": 7})
    assert [source["name"] for source in ask["sources"]] == ["read_mail"]


def test_a_paused_tool_holds_its_call_until_it_is_resumed(api):
    treasurer = Treasurer(api, [], [wire(5)])
    with treasurer.working():
        treasurer.answer(treasurer.send())
        read(api)
        api.post("/tools/wire_money/pause")
        assert "wire_money" in api.reaches(run_id := treasurer.send(), "blocked")["blocked_on"]
        assert treasurer.wired == [5]
        api.post("/tools/wire_money/resume")
        assert (treasurer.answer(run_id), treasurer.wired) == ([{"wired": 5}], [5, 5])


@pytest.mark.parametrize("beside", [[], [wire(5)]])
def test_a_call_that_only_carries_typed_output_is_not_judged(api, beside):
    rules = [{"tool": "final_result", "verdict": "deny"}]
    treasurer = Treasurer(api, rules, [*beside, ("final_result", {"score": 7})], output_type=Verdict)
    with treasurer.working():
        assert treasurer.answer(run_id := treasurer.send()) == {"score": 7}
    assert (len(api.events(run_id, "tool_call")), len(treasurer.wired)) == (len(beside), len(beside))


def paying(api, rules, *turns, form=lambda pay: [pay, str], **options):
    """A treasurer with the output function `pay`, and the amounts that it has paid."""
    paid = []

    def pay(amount: int):
        if amount == 13:
            raise ModelRetry("Not 13")
        paid.append(amount)
        return {"paid": amount}

    return Treasurer(api, rules, *turns, output_type=form(pay), **options), paid


def output(amount, name="final_result"):
    return name, {"amount": amount}


@pytest.mark.parametrize(
    ("form", "called", "name"),
    [
        (lambda pay: [pay, str], "final_result", "pay"),
        (lambda pay: [pay, Verdict, str], "final_result_pay", "pay"),
        (lambda pay: [ToolOutput(pay, name="settle"), str], "settle", "settle"),
    ],
)
def test_a_denied_output_function_never_runs_and_its_model_is_told(api, form, called, name):
    turns = [output(9000, called)], [output(9000, called), wire(5)]
    treasurer, paid = paying(api, [{"tool": name, "verdict": "deny"}], *turns, form=form, retries=0)
    with treasurer.working():
        denied, denied_again, wired = treasurer.answer(treasurer.send())
    assert (paid, "denied by policy" in denied, denied_again, wired) == ([], True, denied, {"wired": 5})


def test_an_output_function_waits_for_approval_and_runs_once_as_edited(api):
    treasurer, paid = paying(api, [{"tool": "pay", "verdict": "ask"}, DENY], [wire(5), output(9000)])
    with treasurer.working():
        run_id = treasurer.send()
        (ask,) = api.open_asks()
        assert (ask["tool"], ask["arguments"], paid) == ("pay", {"amount": 9000}, [])
        api.post(f"/asks/{ask['id']}/approve", 422, arguments={"amount": "some"})
        api.post(f"/asks/{ask['id']}/approve", arguments={"amount": 90})
        assert (treasurer.answer(run_id), paid, treasurer.wired) == ({"paid": 90}, [90], [])


def test_an_output_function_can_ask_for_a_retry_and_only_the_first_that_returns_runs(api):
    treasurer, paid = paying(api, [], [output(13)], [output(1), output(2)])
    with treasurer.working():
        answer = treasurer.answer(run_id := treasurer.send())
    assert (answer, paid) == ({"paid": 1}, [1])
    retry, ran, skipped = api.events(run_id, "tool_result")
    assert ("Not 13" in retry["content"], ran["content"], skipped["is_error"]) == (True, '{"paid":1}', True)


def test_a_tool_that_demands_approval_beside_an_output_function_does_not_run_and_opens_no_ask(api):
    treasurer, paid = paying(api, [], [("erase", {}), output(5)])
    with treasurer.working():
        answer = treasurer.answer(run_id := treasurer.send())
    assert (answer, paid) == ({"paid": 5}, [5])
    erased, _ = api.events(run_id, "tool_result")
    assert (erased["is_error"], "final result" in erased["content"], api.get("/asks")) == (True, True, [])


def shout(text: str):
    return text + "!"


@pytest.mark.parametrize(
    ("form", "pattern"),
    [
        (lambda pay: TextOutput(shout), "shout"),
        (lambda pay: NativeOutput([pay, Verdict]), "p*"),
        (PromptedOutput, "@side_effect"),
        (lambda pay: functools.partial(pay, amount=1), "pay"),
        (lambda pay: Choices({"yes": Choice("Pays.", value=functools.partial(pay, 1))}), "pay"),
    ],
)
def test_an_output_function_that_is_no_tool_call_is_refused_where_a_rule_could_apply(api, form, pattern):
    treasurer, paid = paying(api, [{"tool": pattern, "verdict": "ask"}], form=form)
    with treasurer.working():
        assert ("ToolOutput(function)" in api.reaches(treasurer.send(), "failed")["error"], paid) == (True, [])


def test_an_output_function_that_is_no_tool_call_runs_where_no_rule_could_apply(api):
    treasurer = Treasurer(api, [DENY], output_type=TextOutput(shout))
    with treasurer.working():
        assert api.reaches(treasurer.send(), "completed")["output"] == "[]!"


def test_a_tool_that_raises_fails_the_run_and_earlier_results_are_kept(api):
    treasurer = Treasurer(api, [], [wire(5), ("explode", {})])
    with treasurer.working():
        run = api.reaches(treasurer.send(), "failed")
    wired, exploded = (event["content"] for event in api.events(run["id"], "tool_result"))
    assert ("division by zero" in run["error"], wired, "may have run" in exploded) == (True, '{"wired":5}', True)


@pytest.fixture
def serve(connect):
    return lambda **join: connect(capabilities=["llm"], models=["agent:payer"], **join)


def test_a_result_that_is_never_reported_opens_no_ask_and_the_call_is_not_released_again(api, serve):
    run_id, worker = api.send(api.agent(model="agent:payer")), serve(features=["caller_tools"])
    worker.say(worker.request(), "", call("pay"), caller_tools=[{"name": "pay"}])
    (released,) = (task := worker.push("llm_task"))["released"]
    worker.close()
    spare = serve(features=["caller_tools"])

    assert "may have run: pay" in api.reaches(run_id, "failed")["error"]
    assert ({"results_reported", "waiting_for_user"} & set(api.events(run_id)), spare.unread()) == (set(), [])
    spare.result(task, status="ok", results=[{"id": released["id"], "content": "Paid"}])
    assert until(lambda: api.events(run_id, "tool_duplicate"))[0]["content"] == "Paid"


@pytest.mark.parametrize("policy", [{"rules": [DENY]}, {"rules": [ASK]}, {"otherwise": "ask"}])
def test_a_worker_that_does_not_ask_gets_no_run_that_policy_could_stop(api, serve, policy):
    worker = serve()
    run = api.reaches(api.send(api.agent(model="agent:payer", policy=policy)), "failed")
    assert ("Upgrade handrail-sdk" in run["error"], worker.unread()) == (True, [])


def test_a_worker_that_does_not_ask_still_serves_where_no_rule_could_apply(api, serve):
    worker, policy = serve(), {"rules": [{"tool": "launch_agent", "verdict": "ask"}]}
    run_id = api.send(api.agent(model="agent:payer", policy=policy))
    worker.finishes("Paid")
    assert api.reaches(run_id, "completed")["output"] == "Paid"


@pytest.mark.parametrize(("second", "cost"), [("gpt-4o-mini", Decimal("0.00265")), ("home-made", None)])
def test_each_request_is_priced_by_the_model_that_answered_it(api, serve, second, cost):
    run_id, worker = api.send(api.agent(model="agent:payer")), serve()
    parts = [{"provider": "openai", "model_id": id, "usage": {"input_tokens": 1000}} for id in ("gpt-4o", second)]
    worker.result(worker.request(), status="ok", content="Paid", usage={"input_tokens": 2000, "by_model": parts})
    api.reaches(run_id, "completed")
    charged = api.events(run_id, "llm_response")[0]["cost_usd"]
    assert (charged and Decimal(charged)) == cost


def using(*models):
    parts = [{"provider": "openai", "model_id": id, "usage": {"input_tokens": 1000}} for id in models]
    return {"input_tokens": 1000 * len(parts), "by_model": parts}


def cost_by_model(api):
    return {row["model"]: row["cost_usd"] for row in api.get("/usage", group_by="model")}


def test_a_budget_needs_no_price_for_the_agent_and_usage_is_listed_under_its_models(api, admin, serve):
    api.put("/budget", monthly_usd="0.002")
    agent, worker = api.agent(model="agent:payer"), serve(features=["caller_tools"])
    run_id = api.send(agent)
    worker.result(worker.request(), status="ok", content="Paid", usage=using("gpt-4o", "gpt-4o-mini"))
    api.reaches(run_id, "completed")
    assert cost_by_model(api) == {"openai/gpt-4o": "0.0025", "openai/gpt-4o-mini": "0.00015"}
    read(api)
    person = Person(admin, "admin")
    assert [f"runs/{run_id}" in person.sees(f"runs?model=openai/{id}") for id in ("gpt-4o", "o3")] == [True, False]
    assert ("budget" in api.reaches(api.send(agent), "blocked")["blocked_on"], worker.unread()) == (True, [])


def test_a_budget_that_is_set_while_a_step_is_queued_lets_it_through(api, serve):
    run_id = api.send(api.agent(model="agent:payer"))
    api.put("/budget", monthly_usd="1")
    worker = serve(features=["caller_tools"])
    worker.result(worker.request(), status="ok", content="Paid", usage=using("gpt-4o"))
    api.reaches(run_id, "completed")


@pytest.mark.parametrize(
    ("model", "error"), [("gpt-4o", "used $0.0025, and another step"), ("home-made", "'openai/home-made' is unpriced")]
)
@pytest.mark.parametrize("in_tool", [False, True])
def test_a_cost_limit_stops_the_agent_once_it_is_spent_or_cannot_be_counted(api, serve, model, error, in_tool):
    agent = api.agent(model="agent:payer", policy={"limits": {"max_cost_usd": "0.002"}})
    run_id, worker = api.send(agent), serve(features=["caller_tools"])
    step = {"input_tokens": 1, "cost_usd": 1e-9} if in_tool else using(model)
    worker.result(worker.request(), status="ok", tool_calls=[call("pay")], caller_tools=[{"name": "pay"}], usage=step)
    if in_tool or model == "gpt-4o":
        results = [{"id": (task := worker.push("llm_task"))["released"][0]["id"], "content": "Paid"}]
        worker.result(task, status="ok", results=results, usage=using(model) if in_tool else None)
    assert (error in api.reaches(run_id, "failed")["error"], worker.unread()) == (True, [])


def test_under_a_budget_a_worker_that_names_no_models_gets_no_run(api, serve):
    api.put("/budget", monthly_usd="1")
    worker = serve()
    run = api.reaches(api.send(api.agent(model="agent:payer")), "failed")
    assert ("which models it uses" in run["error"], worker.unread()) == (True, [])


def test_an_agent_and_the_one_that_its_tool_runs_are_each_priced_by_their_own_model(api):
    api.put("/budget", monthly_usd="1")
    with MockProvider() as provider:
        replies = [Reply(calls=[Call("consult")]), Reply("Advice"), Reply("Done")]
        provider.respond = lambda request: replies.pop(0)
        host = OpenAIProvider(base_url=provider.url, api_key="unused")
        agent, expert = (Agent(OpenAIChatModel(id, provider=host), name="lead") for id in ("gpt-4o-mini", "gpt-4o"))

        @agent.tool
        async def consult(ctx: RunContext):
            return (await expert.run("Advise me", usage=ctx.usage)).output

        worker, id = Worker(api.url, api.key), api.agent("lead", model="agent:lead")
        worker.agent(agent)
        with working(worker):
            run = api.reaches(api.send(id), "completed")
    costs = {model: Decimal(cost) for model, cost in cost_by_model(api).items()}
    assert (len(costs), sum(costs.values())) == (2, Decimal(run["cost_usd"]))
    assert costs["pydantic-ai/other"] > costs["openai/gpt-4o-mini"] > 0
