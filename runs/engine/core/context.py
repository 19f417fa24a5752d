"""`DecisionContext`, which `decide` passes as `ctx` to every other function of the engine."""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any

from handrail.wire import FileRef, ToolMessage, UserMessage
from handrail_server.agents.config.model_specs import ModelSpec
from handrail_server.agents.config.snapshot import AgentConfig
from handrail_server.agents.definition import Audience, CompactionRules, Definition
from handrail_server.agents.schema_checks.checker import CpuAllowance
from handrail_server.policies.sources import NamedSource, Sources, merge, new_in
from handrail_server.policies.stack import PolicyStack
from handrail_server.policies.totals import EXACT, ZERO
from handrail_server.runs.engine.calls import call_counts
from handrail_server.runs.engine.core.apply import apply
from handrail_server.runs.engine.core.effects import (
    ChangeTotal,
    CloseAsk,
    DropTask,
    Effect,
    OpenAsk,
    SendInput,
    WriteAudit,
)
from handrail_server.runs.engine.core.events import (
    AgentCreated,
    AgentRemoved,
    AskClosed,
    AskOutcome,
    Event,
    MessageReceived,
    ModelSwitched,
    RunStarted,
    SharesReturned,
    SourcesAdded,
    ToolResult,
    WaitingForUser,
)
from handrail_server.runs.engine.core.ids import TaskId, open_tasks
from handrail_server.runs.engine.core.inputs import CancelRun, RegisterAgent, ResolveAsk
from handrail_server.runs.engine.core.sources import kind_to_record, sources_of
from handrail_server.runs.engine.core.state import Call, CallCounts, DynamicAgent, Run, State
from handrail_server.runs.engine.core.waits import AskKind, OnAsk, OnCaller, OnRelease, OnTask
from handrail_server.runs.engine.core.world import World
from handrail_server.runs.engine.model.files import for_message
from handrail_server.tenants.base.errors import Conflict
from handrail_server.tenants.base.schemas import suggest

_MAX_SUGGESTIONS = 5


class DecisionContext:
    """Collects the events and effects of one decision, and holds the state that the events have led to so far.

    Only `record` changes `state`, `run` and `live_run`.
    """

    run: Run
    """The conversation's latest run, live or ended. Unset until the first run has started."""

    def __init__(self, state: State, world: World) -> None:
        self.state = state
        self.live_run = state.live_run
        if state.run:
            self.run = state.run
        self.world = world
        self.events: list[tuple[int, Event]] = []
        """Each event with the id of its run."""
        self.effects: list[Effect] = []
        self.raised: dict[int, dict[str, int]] = {}
        """The usage limits that this decision raises, by the id of a run that has not received them yet."""
        self.launched: set[int] = set()
        """The ids of the stored agents that this decision has launched."""
        self.user_budget_shares = self.live_run.user_budget_shares if self.live_run else ()
        """What the totals hold for the run's model call. `limits.user_budgets` brings it up to date with the state."""
        self.events_charged_to_user = 0
        self._lookups = self._result_bytes = self._suggestions = 0
        self._pending_agents: dict[str, DynamicAgent | None] = {}
        self._total_changes: dict[str, Decimal] = {}
        self._definition: Definition | None = None
        self._model_spec: ModelSpec | None = None
        self._calls_of_others: CallCounts | None = None
        self._schema_allowance: CpuAllowance | None = None

    # What the run is, and what it may do

    @property
    def agent(self) -> AgentConfig:
        return self.world.config.agents[self.state.agent_id]

    @property
    def definition(self) -> Definition:
        """The agent's definition, in the version that the run started with."""
        if self._definition is None:
            origin = self.run.origin
            definition = self.world.definition(self.state.agent_id, origin.agent_version)
            if dynamic := origin.dynamic:
                instructions = self.world.prompt(dynamic.instructions).system_prompt
                definition = definition.for_created_agent(dynamic.name, instructions, dynamic.tools)
            self._definition = definition
        return self._definition

    @property
    def compaction_rules(self) -> CompactionRules | None:
        """None if the history is never compacted. A caller that sends the history shortens it itself."""
        return None if self.run.caller and self.run.caller.owns_history else self.definition.compaction_rules

    @property
    def model_spec(self) -> ModelSpec:
        if self._model_spec is None:
            self._model_spec = self.world.config.model_spec(self.run.model)
        return self._model_spec

    @property
    def policy_stack(self) -> PolicyStack:
        return self.world.config.policy_stack(self.state.agent_id, self.run.origin.ancestors)

    @property
    def is_in_tree(self) -> bool:
        """Whether the conversation has a parent, or has ever had a child."""
        return self.state.has_children or (self.state.run is not None and self.run.origin.parent_id is not None)

    @property
    def created_agents(self) -> dict[str, DynamicAgent]:
        """The agents that models have created in this tree. Empty unless the run's agent may create agents."""
        if not self.definition.creates_agents:
            return {}
        root_id = self.run.origin.root_id
        root = self.state if root_id == self.state.id else self.world.conversation(root_id, root_id)
        assert root
        return {name: agent for name, agent in (root.agents | self._pending_agents).items() if agent}

    def register_agent(self, name: str, agent: DynamicAgent | None) -> None:
        """Adds a created agent to the root conversation. With None, removes it."""
        if self.run.origin.root_id == self.state.id:
            self.record(AgentCreated(agent) if agent else AgentRemoved(name))
        else:  # The root gets the input after this decision, but the turn's later calls must see the change at once.
            self._pending_agents[name] = agent
            self.effects.append(SendInput(self.run.origin.root_id, RegisterAgent(name, agent)))

    def is_paused(self, tool: str) -> bool:
        """Whether a pause holds this run's calls of the tool."""
        pauses = self.world.config.pauses
        return bool(pauses and pauses.holding((*self.run.origin.ancestors, self.state.agent_id), tool))

    def count_tools_called(self) -> int:
        """An upper bound on the number of different tools whose calls a rule with `after_calls` adds up."""
        return len(self.state.calls_made) + max(map(len, self.calls_of_others().values()), default=0)

    def calls_of_others(self) -> CallCounts:
        """The call counts of the rest of the tree. Read once, since they can't change during this decision."""
        if self._calls_of_others is None:
            self._calls_of_others = call_counts.of_others(self.world.conversation, self.state)
        return self._calls_of_others

    @property
    def schema_allowance(self) -> CpuAllowance:
        """The CPU time that all of this decision's schema checks share."""
        if self._schema_allowance is None:
            self._schema_allowance = CpuAllowance(self.world.limits)
        return self._schema_allowance

    def allow_lookup(self, call: Call, count: int = 1) -> bool:
        """Counts a built-in call that is costly for the writer, as `count` lookups.

        If the turn has used up its lookups, this gives the call an error and returns False.
        """
        limits = self.world.limits
        if self._lookups and self._lookups + count > limits.lookups_per_turn:
            exceeded = "lookups_per_turn"
        elif self._result_bytes >= limits.lookup_bytes_per_turn:
            exceeded = "lookup_bytes_per_turn"
        else:
            self._lookups += count
            return True
        cause = f"this turn has asked for too much at once ({limits.describe(exceeded)})"
        self.give_error(call, f"{call.name} did not run: {cause}. Call it again in your next turn, if you need it.")
        return False

    def suggestion(self, word: str, known: Callable[[], Iterable[str]]) -> str:
        """A "did you mean" sentence with a leading space. It is slow, so only a turn's first mistakes get one."""
        self._suggestions += 1
        return f" {suggest(word, known())}" if self._suggestions <= _MAX_SUGGESTIONS else ""

    def is_being_cancelled(self, child_id: int) -> bool:
        """Also true if this decision cancels the child, which has not received that input yet."""
        sent = (effect for effect in self.effects if isinstance(effect, SendInput))
        if any(effect.conversation_id == child_id and isinstance(effect.input, CancelRun) for effect in sent):
            return True
        child = self.world.conversation(self.run.origin.root_id, child_id)
        return bool(child and child.live_run and child.live_run.cancelled_by is not None)

    def require_resumable(self) -> None:
        """Refuses to wake a run if its agent, or the agent of a run above it, was removed."""
        for agent_id in (*self.run.origin.ancestors, self.state.agent_id):
            if (agent := self.world.config.agents[agent_id]).removed:
                raise Conflict(f"The agent '{agent.name}' was removed, so its run can't be resumed. Cancel the run.")

    # Recording events and effects

    def record(self, event: Event, run_id: int | None = None) -> None:
        """Applies the event and adds it to the log of the latest run, or of `run_id`."""
        self.state = apply(self.state, event)
        run = self.state.run
        assert run
        self.run, self.live_run = run, None if run.ending else run
        if type(event) is RunStarted:
            self._definition = self._model_spec = None
        elif type(event) is ModelSwitched:
            self._model_spec = None
        self.events.append((run_id or run.origin.run_id, event))

    def add_message(
        self, text: str, sender: str, files: Sequence[FileRef] = (), message_ids: tuple[str, ...] | None = None
    ) -> None:
        """Adds a user message. The model reads it in its next request, never between a call and its result."""
        if files:
            self.add_sources(self.world.file_sources([file.id for file in files]))
        marked = self._mark(files, are_results=sender == "children") if files else ()
        self.record(MessageReceived(UserMessage(text, marked), self.state.place_for_input(), sender, message_ids))

    def _mark(self, files: Sequence[FileRef], *, are_results: bool) -> tuple[FileRef, ...]:
        """The run's own model decides, even while a fallback stands in for it."""
        run = self.run
        spec, staying = self.world.config.model_spec(run.origin.model), run.input_file_tokens + run.unsent_file_tokens
        return for_message(spec, files, staying_tokens=staying, are_results=are_results)

    def add_files_of_answer(self, files: Sequence[FileRef], sender: str) -> None:
        """An answer is a tool's result, in which providers take only pictures. So its files follow as a message."""
        if files:
            self.add_message("These files came with the answer.", sender, files)

    def audit(self, action: str, target: str, **details: Any) -> None:
        id, user = self.run.id, self.run.origin.user
        self.effects.append(WriteAudit(f"agent:{self.agent.name}", action, target, {"run_id": id, **details}, id, user))

    def drop_tasks(self) -> None:
        self.effects += [DropTask(str(task)) for task in open_tasks(self.run)]

    # The sources of text, which `core.sources` explains

    @property
    def sources(self) -> Sources:
        return sources_of(self.state)

    def add_sources(self, arriving: Sources | None) -> None:
        """Call this whenever text arrives that a model wrote elsewhere, before this conversation can act on it."""
        if not arriving:
            return
        # A served agent's run counts as unknown text only until it has shown its calls.
        if new := new_in(arriving, self.state.sources if self.run.is_served else self.sources):
            self.record(SourcesAdded(new))

    def add_sources_of_created_agents(self) -> None:
        """Any run of the tree may have written the names and descriptions that the model is about to be shown."""
        if created := self.created_agents:
            self.add_sources(merge({}, *(agent.sources or {} for agent in created.values())))

    # Running totals

    def total(self, key: str, within: int) -> Decimal:
        """What the total stands at, including this decision's own changes."""
        return EXACT.add(self.world.total(key, within), self._total_changes.get(key, ZERO))

    def change_total(self, change: ChangeTotal) -> None:
        share = change.share
        self.world.total(share.key, share.within)  # A total must be locked before it is changed.
        by = share.amount.copy_negate() if change.is_return else share.amount
        self._total_changes[share.key] = EXACT.add(self._total_changes.get(share.key, ZERO), by)
        self.effects.append(change)

    def return_shares(self, call: Call) -> None:
        """Takes a call that is not out now from its totals, unless an earlier attempt may have run."""
        if call.shares and not call.may_have_run and (shares := self.current(call).shares):
            self.record(SharesReturned(call.id))
            for share in shares:
                if share.is_in_window(self.world.now):
                    self.change_total(ChangeTotal(share, is_return=True))

    # Tool calls and asks

    def current(self, call: Call) -> Call:
        """The call as it is after the events recorded so far."""
        current = self.run.call(call.id)
        assert current
        return current

    def give_result(
        self, call: Call, content: str, *, is_error: bool = False, truncate: bool = True, files: Sequence[FileRef] = ()
    ) -> None:
        """Closes a tool call with this result, and drops the task or closes the ask that it was waiting on."""
        if isinstance(call.on, OnTask):
            self.effects.append(DropTask(str(TaskId.of(self.run, call))))
        elif isinstance(call.on, OnAsk):
            self.close_ask(call, "cancelled")
        elif isinstance(call.on, OnCaller):
            if len(self.run.calls) == 1 and self.run.is_served:
                self.effects.append(DropTask(str(TaskId.of_release(self.run, call))))
        elif is_error and (call.on is None or isinstance(call.on, OnRelease)):
            # It was never sent, its tool demanded approval, or a built-in refused it.
            self.return_shares(call)
        content = self.truncate_result(content) if truncate else content
        self._result_bytes += len(content) if content.isascii() else len(content.encode())
        content = f"{content}\n\n[{call.note}]" if call.note else content
        marked = self._mark(files, are_results=True) if files else ()
        message = ToolMessage(call.id, call.name, content, is_error, marked)
        kind = kind_to_record(
            self.state, self.run, self.current(call), call.caller_tool or self.world.config.tool(call.name)
        )
        self.record(ToolResult(message, self.state.place_for_result(call), kind))

    def give_error(self, call: Call, cause: str) -> None:
        # Some workers hide `is_error` from the model, so the text also says that it is an error.
        self.give_result(call, f"Error: {cause}", is_error=True)

    def truncate_result(self, result: str) -> str:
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
        describe: str | None = None,
        audience: Audience | None = None,
        sources: tuple[NamedSource, ...] = (),
    ) -> None:
        to_confirm = {"tool": call.name, "arguments": call.arguments} if kind == "approval" and audience else None
        asked = WaitingForUser(
            call.id,
            self.world.new_id("ask"),
            kind,
            question,
            choices,
            until,
            reason,
            audience=audience,
            to_confirm=to_confirm,
        )
        self.record(asked)
        tool, arguments = (None, None) if kind == "question" else (call.name, call.arguments)
        self.effects.append(OpenAsk(asked, tool, arguments, approvers or [], describe, sources=sources))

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
        self, outcome: AskOutcome, resolution: ResolveAsk | None = None, edited: dict[str, Any] | None = None
    ) -> None:
        """Closes the ask that belongs to no tool call: one about a usage limit, or about a lost served agent."""
        assert self.run.ask_id
        closed = AskClosed("", self.run.ask_id, outcome, resolution.by if resolution else self.run.cancelled_by)
        self.record(closed)
        answer, on_behalf_of = (resolution.text, resolution.on_behalf_of) if resolution else (None, None)
        self.effects.append(CloseAsk(closed, answer, on_behalf_of, edited))
