"""Callers over HTTP in the simulation: they take calls, report some results, rewrite their history, or leave."""

import random
from collections import Counter
from dataclasses import replace

import msgspec

from handrail.wire import (
    AssistantMessage,
    ModelReply,
    OfferedTool,
    ProposedCall,
    ReportedResult,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from handrail_server.agents.config.pauses import Pauses
from handrail_server.policies.schema import Policy
from handrail_server.runs.engine.core import effects, events, inputs
from handrail_server.runs.engine.core.caller_requests import CallerRequest, CallerStart
from handrail_server.runs.engine.core.ids import TaskId
from handrail_server.runs.engine.core.waits import OnCaller, OnRelease
from tests.runs.engine.callers import MAX_ORDERS, PAUSES, RULES

_NAMES = ("wire", "order", "order", "mail", "sign", "final_result")
_HISTORIES = (
    (UserMessage("Go"),),
    (UserMessage("Hi"), AssistantMessage("Hello"), UserMessage("Go")),
    (UserMessage("Go"), AssistantMessage("", (ToolCall("x", "order", {}),)), ToolMessage("x", "", "Fine")),
)


class HttpCallers:
    def __init__(self, simulation, seed):
        self._simulation, self._random = simulation, random.Random(f"http {seed}")
        config = simulation.config
        self._has_quorums = bool(config.policy.rules)
        simulation.config = replace(config, policy=Policy.model_validate({"rules": [*config.policy.rules, *RULES]}))
        self.ledger = Counter()
        self._waiting_for_resume, self._approved, self._declared = set(), set(), {}
        self._out = {}
        """By conversation and call, the tool of each call that was ever released."""

    def start(self):
        return CallerStart(self._request(), self._random.choice((None, None, *_HISTORIES)))

    def _request(self):
        names = dict.fromkeys(self._random.choices(_NAMES, k=6))
        tools = tuple(OfferedTool(name, "", {}) for name in names)
        return CallerRequest("Mind me.", tools, self._random.choice(["auto", "required"]))

    def with_own_calls(self, result):
        if not (isinstance(result, ModelReply) and result.tool_calls):
            return result
        if self._random.random() < 0.2:
            self._simulation.config = replace(self._simulation.config, pauses=PAUSES)
        own = [ProposedCall(name, {}) for name in self._random.choices(_NAMES, k=self._random.randint(1, 3))]
        return msgspec.structs.replace(result, tool_calls=(*own, *result.tool_calls[: self._random.choice([0, 0, 1])]))

    def ends_pause(self, task_id):
        """If the task only waits out a pause, lifts that pause."""
        if task_id not in self._waiting_for_resume:
            return False
        simulation = self._simulation
        simulation.config = replace(simulation.config, pauses=Pauses())
        simulation.commit(simulation.tasks[task_id], inputs.TaskMissing(TaskId.parse(task_id), "unsent"))
        return True

    def moves(self):
        """What callers can do now. Each is listed often, since a tick of the same run means that its caller left."""
        waiting = [(id, run) for id, run in self._simulation.live() if run.caller and run.caller.until]
        return [(self._come_back, each) for each in waiting] * 5

    def _come_back(self, waiting):
        (id, run), dice = waiting, self._random.random
        if run.caller.waits_for == "take" and dice() < 0.9:
            if dice() < 0.2:
                self._simulation.config = replace(self._simulation.config, pauses=PAUSES)
            self._simulation.now += self._random.choice([0, 0, 0, 61_000])  # An approval lasts a minute.
            self._simulation.commit(id, inputs.TakeCalls(run.id, self._random.choice([None, run.step])))
            return
        report = inputs.ReportResults(
            run.id,
            run.step,
            tuple(ReportedResult(call.id, "Fine", is_error=dice() < 0.2) for call in run.calls if dice() < 0.9),
            "someone",
            (UserMessage("And this"),) if dice() < 0.2 else (),
            self._request() if dice() < 0.2 else None,
            self._random.choice(_HISTORIES) if run.caller.owns_history and dice() < 0.3 else None,
        )
        self._simulation.commit(id, report)

    def take(self, id, input, decision):
        """Call it after the decision's effects have been carried out."""
        for _, event in decision.events:
            match event:
                case events.LlmResponse():
                    self._declared |= {(id, call.id): call for call in event.message.tool_calls}
                case events.CallApproved():
                    self._approved.add((id, event.tool_call_id))
                case events.CallReleased():
                    assert isinstance(input, inputs.TakeCalls), "a call is released while nobody listens"
                    self._check_release(id, event.tool_call_id, decision.state.run)
                case events.ResultsReported():
                    assert {(id, call_id) for call_id in event.tool_call_ids} <= self._out.keys()
                case events.WaitingForUser(kind="lost_call"):
                    assert (id, event.tool_call_id) not in self._out, "a result that never came has opened an ask"
        for effect in decision.effects:
            match effect:
                case effects.ChangeTotal(share=share):
                    self.ledger[share.key] += -share.amount if effect.is_return else share.amount
                case effects.StartTask(work=effects.ToolWork(for_caller=True)):
                    self._waiting_for_resume.add(effect.task_id)
                case effects.StartTask(work=effects.ToolWork()):
                    assert effect.name not in _NAMES, "a caller's call goes to a worker"
        self._check_waits()

    def _check_release(self, id, call_id, run):
        name = self._declared[id, call_id].name
        assert (id, call_id) not in self._out, "a call is released twice"
        assert all(call.on == OnCaller() for call in run.calls), "a part of a turn is released"
        assert run.cancelled_by is None, "a call of a cancelled run is released"
        assert name != "wire", "a denied call is released"
        assert name != "sign" or (id, call_id) in self._approved, "a call is released without its approval"
        assert not self._simulation.config.pauses.of("tool", name), "a paused call is released"
        if self._has_quorums and name != "final_result":
            self._simulation.check_quorum(id, call_id, run.call(call_id).arguments)
        self._out[id, call_id] = name

    def _check_waits(self):
        runs = [run for _, run in self._simulation.live()]
        for run in runs:
            if run.calls and all(call.on in (OnRelease(), OnCaller()) for call in run.calls):
                assert run.wake_at, "a run waits for its caller for ever"
        orders = list(self._out.values()).count("order")
        held = sum(
            call.name == "order" and bool(call.shares) and not call.may_have_run for run in runs for call in run.calls
        )
        assert orders + held == self.ledger.total() <= MAX_ORDERS, "a total is passed, or a share lost or kept"
