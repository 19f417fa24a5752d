"""A served agent makes its own model calls, and their replies are read as strictly as any other."""

import asyncio
import json

import pytest
from msgspec.structs import replace
from pydantic_ai import Agent, ModelRetry, TextOutput

from handrail.ai.served.agents import ServedAgent
from handrail.wire import ModelTask, Usage, UserMessage
from tests.support.provider import Call, MockProvider, Reply
from tests.workers.hosted.conftest import KEY, own_model

REFUND = Call("refund")


class Clerk:
    def __init__(self, *answers, **options):
        self.refunds, self.streamed, answers = [], [], list(answers)
        with MockProvider(lambda request: answers.pop(0)) as provider:
            self.result = asyncio.run(self._serve(own_model(provider), options))
        self.usage = self.result.usage and replace(self.result.usage, by_model=())

    async def _serve(self, model, options):
        agent = Agent(model, name="clerk", **options)
        agent.tool_plain(name="refund")(lambda: self.refunds.append("paid") or "Paid")
        task = ModelTask("t", "agent:clerk", "", (), [UserMessage("Refund me")], agent_id=1, run_id=1)
        async with model.client:
            return await ServedAgent(agent, None, None, None)(task, self.streamed.append)


@pytest.mark.parametrize(
    ("answer", "reason", "usage"),
    [
        (Reply(calls=[REFUND], finish="filtered"), "content_filter", Usage(10, 5)),
        (Reply("Here is how", finish="filtered"), "content_filter", Usage(10, 5)),
        (Reply("Once upon a", finish="length"), "max_tokens", Usage(10, 5)),
        (Reply("I will", [REFUND], cut=True), "stream ended", None),
    ],
)
def test_a_reply_that_is_not_whole_runs_nothing_and_fails_the_run(answer, reason, usage):
    clerk = Clerk(answer)

    assert reason in clerk.result.error
    assert (clerk.refunds, clerk.usage) == ([], usage)


def only_paid(text: str):
    if text != "Paid.":
        raise ModelRetry("Pay first.")
    return text


def test_its_usage_is_what_the_provider_bills_for_all_of_its_calls():
    first, second = Reply("No.", usage={"cost": 0.25, "total_tokens": 1015}), Reply("Paid.", usage={"cost": 0.5})

    assert Clerk(first, second, output_type=TextOutput(only_paid)).usage == Usage(20, 1010, cost_usd=0.75)


def test_a_cost_for_only_some_calls_is_not_passed_off_as_the_whole():
    assert Clerk(Reply("No.", usage={"cost": 0.25}), "Paid.", output_type=TextOutput(only_paid)).usage == Usage(20, 10)


def test_a_call_is_proposed_and_does_not_run():
    clerk = Clerk(Reply(calls=[REFUND]))

    assert (clerk.refunds, [call.name for call in clerk.result.tool_calls]) == ([], ["refund"])


def test_an_output_that_json_cannot_hold_is_still_an_answer():
    def sign(text: str):
        return {"receipt": text, "digest": b"\x89\xff"}

    clerk = Clerk("R-77", output_type=TextOutput(sign))

    assert json.loads(clerk.result.content)["receipt"] == "R-77"


def test_its_answer_holds_neither_its_key_nor_its_thinking():
    clerk = Clerk(f"They ask.</think>It is {KEY}")

    assert clerk.result.content == "It is [redacted]"
    assert "".join(clerk.streamed).endswith("It is [redacted]")
