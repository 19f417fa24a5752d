"""One input's way through one conversation: the events and effects so far, and the state that they have led to."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from handrail.wire import ToolMessage, UserMessage
from handrail_server.agents.config.model_specs import ModelSpec
from handrail_server.agents.config.snapshot import AgentConfig
from handrail_server.agents.definition import Definition
from handrail_server.agents.schema_checks.checker import CpuAllowance
from handrail_server.policies.stack import PolicyStack
from handrail_server.runs.engine.calls import call_counts
from handrail_server.runs.engine.core.apply import apply
from handrail_server.runs.engine.core.effects import CloseAsk, DropTask, Effect, OpenAsk, SendInput, WriteAudit
from handrail_server.runs.engine.core.events import (
    AgentCreated,
    AgentRemoved,
    AskClosed,
    AskOutcome,
    Event,
    MessageReceived,
    RunStarted,
    ToolResult,
    WaitingForUser,
)
from handrail_server.runs.engine.core.ids import TaskId, open_tasks
from handrail_server.runs.engine.core.inputs import CancelRun, RegisterAgent, ResolveAsk
from handrail_server.runs.engine.core.state import Call, CallCounts, DynamicAgent, Run, State
from handrail_server.runs.engine.core.waits import AskKind, OnAsk, OnTask
from handrail_server.runs.engine.core.world import World
from handrail_server.tenants.base.errors import Conflict
from handrail_server.tenants.base.schemas import suggest

_MAX_SUGGESTIONS = 5


class DecisionContext:
    run: Run
    """That of `state`, from the start of the conversation's first. Only `record` changes it, `live_run` and `state`."""

    def __init__(self, state: State, world: World) -> None:
        self.state = state
        self.live_run = state.live_run
        if state.run:
            self.run = state.run
        self.world = world
        self.events: list[tuple[int, Event]] = []
        """Each with the run whose log it joins."""
        self.effects: list[Effect] = []
        self.raised: dict[int, dict[str, int]] = {}
        """Limits that this decision raises, by the run that has yet to hear of it."""
        self.launched: set[int] = set()
        """The stored agents that this decision has launched."""
        self._lookups = self._result_bytes = self._suggestions = 0
        self._registered: dict[str, DynamicAgent | None] = {}
        self._definition: Definition | None = None
        self._terms: ModelSpec | None = None
        self._calls_of_others: CallCounts | None = None

    @property
    def agent(self) -> AgentConfig:
        return self.world.config.agents[self.state.agent_id]

    @property
    def definition(self) -> Definition:
        if self._definition is None:
            origin = self.run.origin
            definition = self.world.definition(self.state.agent_id, origin.agent_version)
            if made := origin.dynamic:
                instructions = self.world.prompt(made.instructions).system_prompt
                definition = definition.for_created_agent(made.name, instructions, made.tools)
            self._definition = definition
        return self._definition

    @property
    def terms(self) -> ModelSpec:
        if self._terms is None:
            self._terms = self.world.config.model_spec(self.run.origin.model)
        return self._terms

    @property
    def created_agents(self) -> dict[str, DynamicAgent]:
        """Those of the root conversation, for a run whose own agent may create agents."""
        if not self.definition.creates_agents:
            return {}
        root_id = self.run.origin.root_id
        root = self.state if root_id == self.state.id else self.world.conversation(root_id, root_id)
        assert root
        return {name: agent for name, agent in (root.agents | self._registered).items() if agent}

    def register(self, name: str, agent: DynamicAgent | None) -> None:
        """Add an agent to the root conversation's or, with None, remove it."""
        if self.run.origin.root_id == self.state.id:
            self.record(AgentCreated(agent) if agent else AgentRemoved(name))
        else:  # The root hears of it only after this decision, but the rest of the turn must see it at once.
            self._registered[name] = agent
            self.effects.append(SendInput(self.run.origin.root_id, RegisterAgent(name, agent)))

    @property
    def policy_stack(self) -> PolicyStack:
        return self.world.config.policy_stack(self.state.agent_id, self.run.origin.ancestors)

    def count_tools_called(self) -> int:
        """At least as many as the different tools that a rule with `after_calls` adds up."""
        return len(self.state.calls_made) + max(map(len, self.calls_of_others().values()), default=0)

    def calls_of_others(self) -> CallCounts:
        """Read once, since no other conversation makes a call during this decision."""
        if self._calls_of_others is None:
            self._calls_of_others = call_counts.of_others(self.world.conversation, self.state)
        return self._calls_of_others

    @cached_property
    def schema_allowance(self) -> CpuAllowance:
        """The time for all of this decision's checks against schemas."""
        return CpuAllowance(self.world.limits)

    def admit_lookup(self, call: Call, count: int = 1) -> bool:
        """Count a built-in call whose cost the writer bears. Past the turn's limits, the call gets an error."""
        limits = self.world.limits
        if self._lookups and self._lookups + count > limits.lookups_per_turn:
            passed = "lookups_per_turn"
        elif self._result_bytes >= limits.lookup_bytes_per_turn:
            passed = "lookup_bytes_per_turn"
        else:
            self._lookups += count
            return True
        cause = f"this turn has asked for too much at once ({limits.describe(passed)})"
        self.give_error(call, f"{call.name} did not run: {cause}. Call it again in your next turn, if you need it.")
        return False

    def suggestion(self, word: str, known: Callable[[], Iterable[str]]) -> str:
        """A sentence to append to an error, with its space. Only a turn's first mistakes get one, since it is slow."""
        self._suggestions += 1
        return f" {suggest(word, known())}" if self._suggestions <= _MAX_SUGGESTIONS else ""

    def is_being_cancelled(self, child_id: int) -> bool:
        """Also if this very decision asks for that, which the child has yet to hear."""
        if any(
            isinstance(e, SendInput) and e.conversation_id == child_id and isinstance(e.input, CancelRun)
            for e in self.effects
        ):
            return True
        child = self.world.conversation(self.run.origin.root_id, child_id)
        return bool(child and child.live_run and child.live_run.cancelled_by is not None)

    def require_resumable(self) -> None:
        """Refuse to wake a run whose work would be for an agent that was removed."""
        for agent_id in (*self.run.origin.ancestors, self.state.agent_id):
            if (agent := self.world.config.agents[agent_id]).removed:
                raise Conflict(f"The agent '{agent.name}' was removed, so its run can't be resumed. Cancel the run.")

    def record(self, event: Event, run_id: int | None = None) -> None:
        self.state = apply(self.state, event)
        run = self.state.run
        assert run
        self.run, self.live_run = run, None if run.ending else run
        if type(event) is RunStarted:
            self._definition = self._terms = None
        self.events.append((run_id or run.origin.run_id, event))

    def receive(self, text: str, sender: str) -> None:
        """The message lands before the next request, and never between a call and its result."""
        self.record(MessageReceived(UserMessage(text), self.state.place_for_input(), sender))

    def audit(self, action: str, target: str, **details: Any) -> None:
        self.effects.append(WriteAudit(f"agent:{self.agent.name}", action, target, {"run_id": self.run.id, **details}))

    def drop_tasks(self) -> None:
        self.effects += [DropTask(str(task)) for task in open_tasks(self.run)]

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
        self._result_bytes += len(content) if content.isascii() else len(content.encode())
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
        return f"{kept}\n[Cut here: the result had {len(encoded)} bytes, and {limits.describe('result_bytes')}.]"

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
        tool, arguments = (None, None) if kind == "question" else (call.name, call.arguments)
        self.effects.append(OpenAsk(asked, tool, arguments, approvers or []))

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

    def close_run_ask(
        self, outcome: AskOutcome, decision: ResolveAsk | None = None, edited: dict[str, Any] | None = None
    ) -> None:
        """Close the ask that belongs to no tool call: one about a usage limit, or about a lost served agent."""
        assert self.run.ask_id
        closed = AskClosed("", self.run.ask_id, outcome, decision.by if decision else self.run.cancelled_by)
        self.record(closed)
        said = (decision.text, decision.on_behalf_of) if decision else (None, None)
        self.effects.append(CloseAsk(closed, *said, edited))
