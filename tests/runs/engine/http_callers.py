"""Callers over HTTP in the simulation: they take calls, report some results, rewrite their history, or leave."""

import random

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
from handrail_server.runs.engine.core import effects, events, inputs
from handrail_server.runs.engine.core.caller_requests import CallerRequest, CallerStart
from handrail_server.runs.engine.core.waits import OnCaller, OnRelease
from tests.runs.engine.callers import Callers

_NAMES = ("wire", "order", "order", "mail", "sign", "final_result")
_HISTORIES = (
    (UserMessage("Go"),),
    (UserMessage("Hi"), AssistantMessage("Hello"), UserMessage("Go")),
    (UserMessage("Go"), AssistantMessage("", (ToolCall("x", "order", {}),)), ToolMessage("x", "", "Fine")),
)


class HttpCallers(Callers):
    """A call that such a caller has taken is never released again."""

    def __init__(self, simulation, seed):
        super().__init__(simulation, random.Random(f"http {seed}"))
        self._declared = {}

    def start(self):
        return CallerStart(self._request(), self._random.choice((None, None, *_HISTORIES)))

    def _request(self):
        names = dict.fromkeys(self._random.choices(_NAMES, k=6))
        tools = tuple(OfferedTool(name, "", {}) for name in names)
        return CallerRequest("Mind me.", tools, self._random.choice(["auto", "required"]))

    def with_own_calls(self, result):
        if not (isinstance(result, ModelReply) and result.tool_calls):
            return result
        self._maybe_pause(0.2)
        own = [ProposedCall(name, {}) for name in self._random.choices(_NAMES, k=self._random.randint(1, 3))]
        return msgspec.structs.replace(result, tool_calls=(*own, *result.tool_calls[: self._random.choice([0, 0, 1])]))

    def moves(self):
        """What callers can do now. Each is listed often, since a tick of the same run means that its caller left."""
        waiting = [(id, run) for id, run in self._simulation.live() if run.caller and run.caller.until]
        return [(self._come_back, each) for each in waiting] * 5

    def _come_back(self, waiting):
        (id, run), dice = waiting, self._random.random
        if run.caller.waits_for == "take" and dice() < 0.9:
            self._maybe_pause(0.2)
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
        super().take(id, input, decision)
        for _, run in self._simulation.live():
            if run.calls and all(call.on in (OnRelease(), OnCaller()) for call in run.calls):
                assert run.wake_at, "a run waits for its caller for ever"

    def _take_event(self, id, run, input, event):
        match event:
            case events.LlmResponse():
                self._declared |= {(id, call.id): call for call in event.message.tool_calls}
            case events.CallReleased(tool_call_id=call_id):
                assert isinstance(input, inputs.TakeCalls), "a call is released while nobody listens"
                assert all(call.on == OnCaller() for call in run.calls), "a part of a turn is released"
                assert run.cancelled_by is None, "a call of a cancelled run is released"
                self._release(id, call_id, name := self._declared[id, call_id].name)
                if self._has_quorums and name != "final_result":
                    self._simulation.check_quorum(id, call_id, run.call(call_id).arguments)

    def _take_task(self, id, run, task):
        if isinstance(task.work, effects.ToolWork):
            assert task.name not in _NAMES, "a caller's call goes to a worker"

    def _holds_share(self, call):
        return bool(call.shares) and not call.may_have_run
