"""Approvals in a run that came over OpenAI's API."""

from dataclasses import replace

from handrail.wire import REPLY_CONTROL
from tests.openai_api.program import Program, error_of
from tests.support.worker import call


def test_an_approver_reads_that_the_program_must_fetch_its_own_call(api, connect, operator, settings):
    settings.LIMITS = replace(settings.LIMITS, hold_seconds=0)
    model = connect(capabilities=["llm"], features=[REPLY_CONTROL])
    api.agent("helper", memory=True, policy={"otherwise": "ask"})
    with Program(api.url, api.key) as program:
        for made, is_the_programs in ((call("pay", amount=5), True), (call("memory_recall", query="ann"), False)):
            asked = program.asks(user=str(is_the_programs))
            model.calls(made)
            assert error_of(asked) == (403, "approval_pending")
            page = operator.reads(f"inbox/{asked.exception().body['ask_id']}")
            assert ("Executed by The program that called the agent" in page) == is_the_programs
