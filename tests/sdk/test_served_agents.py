"""Serving whole pydantic-ai agents from a worker."""

import asyncio
import json
import threading

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, CallDeferred, DeferredToolRequests, RunContext, TextOutput
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as CannedModel

from handrail import Client, Refused, TextDelta, Worker
from handrail.ai.served.agents import ServedAgent
from handrail.wire import ModelTask, UserMessage
from tests.runs.family import launch, results
from tests.support.sdk import working
from tests.support.waiting import until


async def recite(messages, info):
    yield "Heard: "
    yield " | ".join(part.content for message in messages for part in message.parts)


def speaking(stream=recite, name="poet", **options):
    return Agent(FunctionModel(stream_function=stream), name=name, **options)


@pytest.fixture
def client(api):
    with Client(api.url, api.key) as client:
        yield client


@pytest.fixture
def worker(api_as, admin):
    limited = api_as(admin, "worker")
    return Worker(limited.url, limited.key)


def test_a_lead_launches_a_served_agent_and_continues_it_with_its_history(api, model, worker, client):
    worker.agent(speaking(system_prompt="Rhyme"))
    with working(worker):
        root = api.send(api.agent("lead"))
        model.calls(launch("Roses", "poet"))
        (first,) = results(task := model.request())
        model.say(task, "", launch("Violets", "poet", child_id=first["child_id"]))
        (second,) = results(model.request())
    assert first["output"] == "Heard: Rhyme | Roses"
    assert second["output"] == "Heard: Rhyme | Roses | Heard: Rhyme | Roses | Violets"
    assert [run.output_tokens > 0 for run in client.tree(root)[1:]] == [True, True]


def test_a_factory_and_deps_get_the_context_and_structured_output_is_json(api, worker, client):
    class Verdict(BaseModel):
        score: int

    seen = []

    async def judge(context):
        """Scores a poem."""

        def look(ctx: RunContext[str]):
            seen.append((context.conversation_key, context.metadata, ctx.deps))

        return Agent(CannedModel(custom_output_args={"score": 7}), output_type=Verdict, tools=[look])

    worker.agent(judge, deps=lambda context: f"for {context.run_id}")
    with working(worker):
        run = client.wait(client.send("judge", "Roses", conversation_key="k", metadata={"poet": 7}))
    assert (json.loads(run.output), seen) == ({"score": 7}, [("k", {"poet": 7}, f"for {run.id}")])
    assert api.get(f"/agents/{run.agent_id}")["description"] == "Scores a poem."


def test_its_text_streams_while_it_runs_and_a_cancel_stops_it(api, worker, client):
    stopped, contexts = threading.Event(), []

    async def ramble(messages, info):
        try:
            yield "la "
            await asyncio.Event().wait()
        finally:
            stopped.set()

    worker.agent(speaking(ramble), deps=contexts.append)
    run_id = client.send(api.agent("poet", model="agent:poet"), "Sing")
    items = client.stream(run_id)
    next(items)
    with working(worker):
        assert next(item for item in items if isinstance(item, TextDelta)).text.startswith("la ")
        client.cancel(run_id, force=True)
        until(lambda: stopped.is_set() and contexts[0].cancelled.is_set())
    items.close()
    assert client.wait(run_id).state == "cancelled"


def test_a_restart_keeps_an_admins_settings_and_a_run_waits_for_it(api, model, worker, client):
    worker.agent(speaking(description="Writes verse"))
    with working(worker):
        (agent,) = api.get("/agents")
    api.put(f"/agents/{agent['id']}", retry={"max_retries": 2})
    run_id = client.send("poet", "Roses")
    assert api.reaches(run_id, "blocked")["blocked_on"] == "No connected worker serves the agent 'poet'."

    newer = Worker(api.url, api.key)
    newer.agent(speaking(), description="Writes odes")
    with working(newer):
        assert client.wait(run_id).output == "Heard: Roses"
    (agent,) = api.get("/agents")
    assert (agent["description"], agent["retry"]["max_retries"], model.unread()) == ("Writes odes", 2, [])


def test_failures_name_their_cause_hide_keys_and_are_not_retried(api, worker, client):
    async def overloaded(messages, info):
        raise ModelHTTPError(503, "llama", "No room for sk-abcdefghijklmnopqrstuvwx")
        yield

    careful = Agent(CannedModel(), name="careful", output_type=[str, DeferredToolRequests])

    @careful.tool_plain
    def erase():
        raise CallDeferred

    worker.agent(speaking(overloaded))
    worker.agent(careful)
    worker.agent(lambda context: None, name="absent")
    with working(worker):
        busy, asking, absent = (client.wait(client.send(name, "Go")) for name in ("poet", "careful", "absent"))
    assert (busy.error, api.events(busy.id, "retry")) == ("The provider answered 503: No room for [redacted]", [])
    assert "stopped for a deferred call" in asking.error
    assert "made NoneType, not an agent" in absent.error


def test_a_worker_never_takes_over_another_agent_of_that_name(api):
    agent_id, worker = api.agent("poet"), Worker(api.url, api.key)
    worker.agent(speaking())
    with pytest.raises(Refused, match="Another agent has that name"):
        asyncio.run(worker.serve())
    assert api.get(f"/agents/{agent_id}")["model"] == "by-hand"


def test_an_agent_that_cant_be_served_is_refused_when_it_is_registered():
    worker = Worker()
    worker.agent(speaking())
    with pytest.raises(ValueError, match="two agents called poet"):
        worker.agent(speaking())
    with pytest.raises(ValueError, match="needs a name"):
        worker.agent(speaking(name=None))
    with pytest.raises(TypeError, match="not a pydantic-ai agent"):
        worker.agent("poet")
    with pytest.raises(ValueError, match="can't name a model"):
        worker.model("agent:judge", CannedModel())


def test_an_agent_that_fails_reports_what_it_had_used():
    def explode(text: str):
        raise RuntimeError("No luck")

    served = ServedAgent(Agent(CannedModel(), output_type=TextOutput(explode)), "unlucky", None, None)

    failure = asyncio.run(served(ModelTask("1-1", "agent:unlucky", "", (), [UserMessage("Try")]), print))

    assert "No luck" in failure.error
    assert failure.usage.input_tokens > 0


def test_a_served_agent_is_told_who_is_involved(api, worker, client):
    contexts = []

    async def greet(messages, info):
        yield "Hello."

    worker.agent(speaking(greet), name="greeter", deps=contexts.append)
    with working(worker):
        assert client.wait(client.send(until(lambda: api.get("/agents"))[0]["id"], "Hi", user="ann")).output == "Hello."
    assert [(each.user, each.started_by, each.approved_by) for each in contexts] == [("ann", "key:admin", [])]
