"""Callers in the simulation: they run tools of their own, and keep their own account of what they were given."""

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

_MAX_ORDERS = 4
_TOOLS = tuple(map(Tool, ("wire", "order", "mail", "sign", "remember")))
"""One has the name of a built-in tool."""
_RULES = [
    {"tool": "wire", "verdict": "deny"},
    {"tool": "sign", "verdict": "ask", "valid_for": 60},
    {"tool": "order", "verdict": "deny", "total": {"within": 10**7, "over": _MAX_ORDERS}},
]
_PAUSES = Pauses([PauseConfig(1, "tool", "mail", None, None, "someone", "someone", None, None)])


def is_for_caller(work):
    return work.is_release if isinstance(work, effects.ModelWork) else work.for_caller


class Callers:
    """The rules, the ledger of totals and the checks that hold for every kind of caller."""

    def __init__(self, simulation, random):
        self._simulation, self._random = simulation, random
        config = simulation.config
        self._has_quorums = bool(config.policy.rules)
        simulation.config = replace(config, policy=Policy.model_validate({"rules": [*config.policy.rules, *_RULES]}))
        self.ledger = Counter()
        self._waiting_for_resume, self._approved = set(), set()
        self._out = {}
        """By conversation and call, the tool of each call that the caller has, or may have run."""

    def ends_pause(self, task_id):
        """If the task only waits out a pause, lifts that pause."""
        if task_id not in self._waiting_for_resume:
            return False
        simulation = self._simulation
        simulation.config = replace(simulation.config, pauses=Pauses())
        simulation.commit(simulation.tasks[task_id], inputs.TaskMissing(TaskId.parse(task_id), "unsent"))
        return True

    def take(self, id, input, decision):
        """Call it after the decision's effects have been carried out."""
        run = decision.state.run
        for _, event in decision.events:
            match event:
                case events.CallApproved():
                    self._approved.add((id, event.tool_call_id))
                case events.ResultsReported():
                    assert {(id, call_id) for call_id in event.tool_call_ids} <= self._out.keys()
                case events.WaitingForUser(kind="lost_call"):
                    assert (id, event.tool_call_id) not in self._out, "a result that never came has opened an ask"
                case _:
                    self._take_event(id, run, input, event)
        for effect in decision.effects:
            match effect:
                case effects.ChangeTotal(share=share):
                    self.ledger[share.key] += -share.amount if effect.is_return else share.amount
                case effects.StartTask(work=effects.ToolWork(for_caller=True)):
                    self._waiting_for_resume.add(effect.task_id)
                case effects.StartTask():
                    self._take_task(id, run, effect)
        released = list(self._out.values()).count("order")
        calls = (call for _, each in self._simulation.live() for call in each.calls)
        held = sum(call.name == "order" and self._holds_share(call) for call in calls)
        assert released + held == self.ledger.total() <= _MAX_ORDERS, "a total is passed, or a share lost or kept"

    def _take_event(self, id, run, input, event):
        raise NotImplementedError

    def _take_task(self, id, run, task):
        raise NotImplementedError

    def _holds_share(self, call):
        """Whether the call counts in its total although it has not been released."""
        raise NotImplementedError

    def _maybe_pause(self, chance):
        if self._random.random() < chance:
            self._simulation.config = replace(self._simulation.config, pauses=_PAUSES)

    def _release(self, id, call_id, name):
        assert (id, call_id) not in self._out, "a call that may have run is released again"
        assert name != "wire", "a denied call is released"
        assert name != "sign" or (id, call_id) in self._approved, "a call is released without its approval"
        assert not self._simulation.config.pauses.of("tool", name), "a paused call is released"
        self._out[id, call_id] = name


class ServedCallers(Callers):
    """Served agents. A release is a model task, so a call that was never sent can be released again."""

    def __init__(self, simulation, seed):
        super().__init__(simulation, random.Random(f"callers {seed}"))
        agents = dict(simulation.config.agents)
        for id in (1, 2):
            retry = agents[id].definition.retry.model_copy(update={"max_retries": id - 1})
            served = agents[id].definition.model_copy(update={"model": "agent:own", "retry": retry, "compaction": None})
            agents[id] = replace(agents[id], definition=served)
        simulation.config = replace(simulation.config, agents=agents)
        self._releases = {}

    def with_own_calls(self, result):
        if not (isinstance(result, ModelReply) and result.tool_calls):
            return result
        self._maybe_pause(0.3)
        own = [ProposedCall(tool.name, {}) for tool in self._random.choices(_TOOLS, k=self._random.randint(1, 3))]
        calls = own + list(result.tool_calls[: self._random.choice([0, 0, 1])])
        return msgspec.structs.replace(result, tool_calls=tuple(calls), caller_tools=_TOOLS, all_calls_shown=True)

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

    def _take_event(self, id, run, input, event):
        match event:
            case events.TaskLost(cause="unsent") | events.ApprovalDemanded():
                self._out.pop((id, event.tool_call_id), None)
            case events.ToolResult(message=result) if result.content.startswith("Error: cancelled before"):
                self._out.pop((id, result.tool_call_id), None)

    def _take_task(self, id, run, task):
        if not (isinstance(task.work, effects.ModelWork) and task.work.is_release):
            return
        release = self._releases[TaskId.parse(task.task_id)] = task.work.caller
        assert [(call.id, OnCaller()) for call in release.released] == [(call.id, call.on) for call in run.calls]
        for call in release.released:
            self._release(id, call.id, run.call(call.id).name)
            if self._has_quorums:
                self._simulation.check_quorum(id, call.id, call.arguments)

    def _holds_share(self, call):
        return call.on == OnRelease()
