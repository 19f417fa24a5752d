"""One input's way through one conversation: the events and effects so far, and the state that they have led to."""

from typing import Any

from agents.config import AgentConfig
from agents.definition import Definition
from handrail.wire import ToolMessage
from policies.delegation import Standing
from runs.engine.effects import Audit, CloseAsk, DropTask, Effect, OpenAsk
from runs.engine.events import AskClosed, AskOutcome, Event, ToolResult, WaitingForUser
from runs.engine.fold import apply
from runs.engine.state import AskKind, Call, OnAsk, OnTask, Run, State
from runs.engine.task_ids import TaskId
from runs.engine.world import World
from tenants.refusals import Conflict


class Transition:
    def __init__(self, state: State, world: World) -> None:
        self.state = state
        self.world = world
        self.events: list[tuple[int, Event]] = []
        """Each with the run whose log it joins."""
        self.effects: list[Effect] = []

    @property
    def run(self) -> Run:
        assert self.state.run
        return self.state.run

    @property
    def agent(self) -> AgentConfig:
        return self.world.config.agents[self.state.agent_id]

    @property
    def definition(self) -> Definition:
        return self.world.definition(self.state.agent_id, self.run.origin.agent_version)

    @property
    def standing(self) -> Standing:
        return self.world.config.standing(self.state.agent_id, self.run.origin.ancestors)

    def require_resumable(self) -> None:
        """Refuse to wake a run whose work would be for an agent that was removed."""
        for agent_id in (*self.run.origin.ancestors, self.state.agent_id):
            if (agent := self.world.config.agents[agent_id]).removed:
                raise Conflict(f"The agent '{agent.name}' was removed, so its run can't be resumed. Cancel the run.")

    def record(self, event: Event) -> None:
        self.state = apply(self.state, event)
        self.events.append((self.run.id, event))

    def audit(self, action: str, target: str, **details: Any) -> None:
        self.effects.append(Audit(f"agent:{self.agent.name}", action, target, {"run_id": self.run.id, **details}))

    def current(self, call: Call) -> Call:
        """The call as the events so far have left it."""
        current = self.run.call(call.id)
        assert current
        return current

    def give_result(self, call: Call, content: str, *, is_error: bool = False, cut: bool = True) -> None:
        """Close a call, and with it the task or the ask that it waited on."""
        if isinstance(call.on, OnTask):
            self.effects.append(DropTask(str(TaskId.of(self.run, call))))
        elif isinstance(call.on, OnAsk):
            self.close_ask(call, "cancelled")
        content = self.bounded(content) if cut else content
        message = ToolMessage(call.id, call.name, f"{content}\n\n[{call.note}]" if call.note else content, is_error)
        self.record(ToolResult(message, self.state.place_for_result(call)))

    def give_error(self, call: Call, cause: str) -> None:
        # Some workers hide `is_error` from the model, so the text says it too.
        self.give_result(call, f"Error: {cause}", is_error=True)

    def bounded(self, result: str) -> str:
        limits = self.world.limits
        if len(result) * 4 <= limits.result_bytes or len(encoded := result.encode()) <= limits.result_bytes:
            return result
        kept = encoded[: limits.result_bytes].decode(errors="ignore")
        return f"{kept}\n[Cut here: the result had {len(encoded)} bytes, and {limits.named('result_bytes')}.]"

    def open_ask(
        self,
        call: Call,
        kind: AskKind,
        question: str,
        choices: tuple[str, ...] | None = None,
        until: int | None = None,
        reason: str | None = None,
        approvers: list[list[str]] | None = None,
    ) -> None:
        asked = WaitingForUser(call.id, self.world.new_id("ask"), kind, question, choices, until, reason)
        self.record(asked)
        self.effects.append(OpenAsk(asked, call, approvers or []))

    def close_ask(
        self,
        call: Call,
        outcome: AskOutcome,
        by: str | None = None,
        answer: str | None = None,
        on_behalf_of: str | None = None,
        edited: dict[str, Any] | None = None,
    ) -> Call:
        assert isinstance(call.on, OnAsk)
        closed = AskClosed(call.id, call.on.ask_id, outcome, by or self.run.cancelled_by)
        self.record(closed)
        self.effects.append(CloseAsk(closed, answer, on_behalf_of, edited))
        return self.current(call)
