"""In every history, a user's total is their charges plus their open reservations, and stays within the budget."""

from dataclasses import replace

import msgspec

from handrail_server.policies.schema import OPEN_POLICY, Policy
from handrail_server.runs.engine.core import effects, events, inputs
from handrail_server.tenants.base.money import to_nanos
from tests.runs.engine.simulation import Simulation
from tests.runs.engine.test_properties import check_history


class OneUser(Simulation):
    """All runs are Ann's, and the window is longer than the history."""

    def __init__(self, seed, max_usd):
        super().__init__(seed, with_fallbacks=seed % 2 == 0)
        budget = {"user_budget": {"max_usd": max_usd, "within": 10**8}}
        self.config = replace(self.config, policy=Policy.model_validate(OPEN_POLICY.model_dump() | budget))
        self.counted = 0

    def commit(self, conversation_id, input):
        is_start = isinstance(input, inputs.StartRun)
        super().commit(conversation_id, msgspec.structs.replace(input, user="ann") if is_start else input)

    def queued_start(self, run_id, conversation_key):
        return msgspec.structs.replace(super().queued_start(run_id, conversation_key), user="ann")

    def total(self, key, within):
        return self.counted

    def _carry_out(self, id, effect, pending):
        if isinstance(effect, effects.ChangeTotal):
            self.counted += -effect.share.amount if effect.is_return else effect.share.amount
        super()._carry_out(id, effect, pending)


def test_the_total_is_what_was_charged_and_reserved():
    seen = set()
    for seed in range(40):
        simulation = OneUser(seed, max_usd=("0.01", "0.05", "1", "100")[seed // 10])
        for _ in simulation.play():
            spent = sum(run.used.max_cost_usd for run in simulation.runs.values())
            reserved = sum(run.share.reserved.max_cost_usd for _, run in simulation.live())
            assert simulation.counted == spent + reserved, f"seed {seed}"
            assert simulation.counted <= to_nanos(simulation.config.policy.user_budget.max_usd), f"seed {seed}"
        check_history(simulation)
        history = [event for log in simulation.events.values() for _, event in log]
        seen |= {event.reason if isinstance(event, events.RunFailed) else type(event) for event in history}
    assert {"user_budget", events.UserBudgetReserved, events.AttemptCharged, events.RunCompleted} <= seen
