"""Served agents in the simulation: they call tools of their own, and keep their own account of what they were given."""

import random
from collections import Counter
from dataclasses import replace

import msgspec

from handrail.wire import Failure, ModelReply, ProposedCall, ReportedResult, Tool
from handrail_server.agents.config.pauses import PauseConfig, Pauses
from handrail_server.policies.schema import Policy
from handrail_server.runs.engine.core import effects, events, inputs
from handrail_server.runs.engine.core.ids import TaskId
from handrail_server.runs.engine.core.waits import OnCaller, OnRelease

MAX_ORDERS = 4
_TOOLS = tuple(map(Tool, ("wire", "order", "mail", "sign", "remember")))
"""One has the name of a built-in tool."""
RULES = [
    {"tool": "wire", "verdict": "deny"},
    {"tool": "sign", "verdict": "ask", "valid_for": 60},
    {"tool": "order", "verdict": "deny", "total": {"within": 10**7, "over": MAX_ORDERS}},
]
PAUSES = Pauses([PauseConfig(1, "tool", "mail", None, None, "someone", "someone", None, None)])


def is_for_caller(work):
    return work.is_release if isinstance(work, effects.ModelWork) else work.for_caller


class Callers:
    def __init__(self, simulation, seed):
        self._simulation, self._random = simulation, random.Random(f"callers {seed}")
        config, agents = simulation.config, dict(simulation.config.agents)
        self._has_quorums = bool(config.policy.rules)
        for id in (1, 2):
            retry = agents[id].definition.retry.model_copy(update={"max_retries": id - 1})
            served = agents[id].definition.model_copy(update={"model": "agent:own", "retry": retry, "compaction": None})
            agents[id] = replace(agents[id], definition=served)
        policy = Policy.model_validate({"rules": [*config.policy.rules, *RULES]})
        simulation.config = replace(config, agents=agents, policy=policy)
        self.ledger = Counter()
        self._releases, self._waiting_for_resume, self._approved = {}, set(), set()
        self._out = {}
        """By conversation and call, the tool of each call that the caller has, or may have run."""

    def with_own_calls(self, result):
        if not (isinstance(result, ModelReply) and result.tool_calls):
            return result
        if self._random.random() < 0.3:
            self._simulation.config = replace(self._simulation.config, pauses=PAUSES)
        own = [ProposedCall(tool.name, {}) for tool in self._random.choices(_TOOLS, k=self._random.randint(1, 3))]
        calls = own + list(result.tool_calls[: self._random.choice([0, 0, 1])])
        return msgspec.structs.replace(result, tool_calls=tuple(calls), caller_tools=_TOOLS, all_calls_shown=True)

    def ends_pause(self, task_id):
        """If the task only waits out a pause, lifts that pause."""
        if task_id not in self._waiting_for_resume:
            return False
        simulation = self._simulation
        simulation.config = replace(simulation.config, pauses=Pauses())
        simulation.commit(simulation.tasks[task_id], inputs.TaskMissing(TaskId.parse(task_id), "unsent"))
        return True

    def report(self, task):
        dice = self._random.random
        results = tuple(
            ReportedResult(call.id, "Fine", is_error=dice() < 0.2, needs_approval=dice() < 0.15)
            for call in self._releases[task].released
            if dice() < 0.9
        )
        if dice() < 0.1:
            return Failure("Broken", "refused", may_have_run=True, results=results)
        return ModelReply(results=results, checkpoint="So far")

    def take(self, id, input, decision):
        """Call it after the decision's tasks have been started and dropped."""
        run = decision.state.run
        for _, event in decision.events:
            match event:
                case events.CallApproved():
                    self._approved.add((id, event.tool_call_id))
                case events.TaskLost(cause="unsent") | events.ApprovalDemanded():
                    self._out.pop((id, event.tool_call_id), None)
                case events.ToolResult(message=result) if result.content.startswith("Error: cancelled before"):
                    self._out.pop((id, result.tool_call_id), None)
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
                case effects.StartTask(work=effects.ModelWork(is_release=True)):
                    self._releases[TaskId.parse(effect.task_id)] = effect.work.caller
                    self._check_release(id, run, effect.work.caller.released)
        orders, calls = list(self._out.values()).count("order"), self._open_calls()
        waiting = sum(call.name == "order" and call.on == OnRelease() for call in calls)
        assert orders + waiting == self.ledger.total() <= MAX_ORDERS, "a total is passed, or a share lost or kept"

    def _open_calls(self):
        return [call for _, run in self._simulation.live() for call in run.calls]

    def _check_release(self, id, run, released):
        assert [(call.id, OnCaller()) for call in released] == [(call.id, call.on) for call in run.calls]
        for call in released:
            name = run.call(call.id).name
            assert (id, call.id) not in self._out, "a call that may have run is released again"
            assert name != "wire", "a denied call is released"
            assert name != "sign" or (id, call.id) in self._approved, "a call is released without its approval"
            assert not self._simulation.config.pauses.of("tool", name), "a paused call is released"
            if self._has_quorums:
                self._simulation.check_quorum(id, call.id, call.arguments)
            self._out[id, call.id] = name
