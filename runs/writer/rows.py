"""The rows that a batch's decisions amount to, gathered so that each table takes one statement."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from operator import attrgetter

from handrail.wire import to_json
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.memory import actions as memory_actions
from handrail_server.runs import bulk, event_log, models
from handrail_server.runs.bulk import Row
from handrail_server.runs.engine.core import effects as fx
from handrail_server.runs.engine.core import events as e
from handrail_server.runs.engine.core.inputs import Input, StartRun
from handrail_server.runs.engine.core.state import Origin, Run, State
from handrail_server.runs.engine.decide import Decision
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.tasks.queue import ConversationRef, QueuedTask, Route
from handrail_server.runs.writer.observers import ObservedEvent
from handrail_server.runs.writer.usage import Charge, TreeShares, UsageLedger
from handrail_server.tenants.base.clock import to_datetime
from handrail_server.tenants.base.pubsub import Changed, Topic
from handrail_server.tenants.models import AuditEntry, Receipt

_NO_ENDING: Row = {"output": None, "failure_reason": None, "ended_at": None}
_ONLY_LOGGED = frozenset({e.LlmRequest, e.ToolCall, e.ToolResult})
"""Most events are of these, for which `_follow` would find nothing to do."""


def run_columns(run: Run) -> Row:
    """The columns of a run's row that repeat its state, for lists and filters."""
    reserved = run.reserved
    return {
        "agent_version": run.origin.agent_version,
        "model": run.origin.model,
        "state": run.state,
        "step": run.step,
        "error": run.error,
        "retry_count": run.retry_count,
        "input_tokens": run.input_tokens,
        "output_tokens": run.output_tokens,
        "requests": run.requests,
        "tool_calls": run.tool_calls,
        "cost": run.cost,
        "unpriced_calls": run.unpriced_calls,
        "reserved_tokens": reserved.input_tokens + reserved.max_tokens if reserved else 0,
        "reserved_cost": (reserved and reserved.cost) or 0,
        "held_for": run.held_for,
        "trace_id": run.origin.trace_id,
    }


def queued_run_columns(event: e.Event) -> Row:
    """The same for a run that never started, from its last event."""
    if isinstance(event, e.RunFailed | e.RunCancelled):
        return {"state": "failed" if isinstance(event, e.RunFailed) else "cancelled", "error": event.error}
    return {"state": "queued"}


class Rows:
    def __init__(self) -> None:
        self.at = ""
        self.sequences: dict[int, int] = {}
        """The last event of each run."""
        self.receipts: list[Row] = []
        self.tasks: dict[str, QueuedTask] = {}
        self.dropped: dict[str, float | None] = {}
        """Each with its grace, if that is not the usual."""
        self.observed: list[ObservedEvent] = []
        self.shares = TreeShares()
        self.written: dict[int, tuple[State, int]] = {}
        """The state that each conversation's row was last given, with its size there."""
        self._writes = bulk.Writes()
        self.ledger = UsageLedger()
        self._states: dict[int, State] = {}
        self._runs: dict[int, Run] = {}
        self._queued: dict[int, Row] = {}
        self._endings: dict[int, Row] = {}
        self._late: set[int] = set()
        self._new_conversations: dict[int, Row] = {}
        self._new_runs: dict[int, Row] = {}
        self._events: list[Row] = []
        self._new_asks: list[Row] = []
        self._closed_asks: list[Row] = []
        self._audits: list[Row] = []
        self._ended_tasks: list[str] = []
        self._prompts: dict[tuple[int, str], tuple[Config, Prompt]] = {}
        self._topics: defaultdict[int, set[Topic]] = defaultdict(set)
        self._trees: defaultdict[int, set[int]] = defaultdict(set)

    def add_conversation(self, conversation: ConversationRef, agent_id: int, key: str | None) -> None:
        row = {"tenant_id": conversation.tenant_id, "agent_id": agent_id, "key": key, "root_id": conversation.root_id}
        self._new_conversations[conversation.conversation_id] = {**row, "inserted_at": self.at}

    def unwritten_conversation(self, agent_id: int, key: str) -> int | None:
        new = self._new_conversations.items()
        return next((id for id, row in new if row["key"] == key and row["agent_id"] == agent_id), None)

    def unwritten_prompt(self, tenant_id: int, digest: str) -> Prompt | None:
        return self._prompts.get((tenant_id, digest), (None, None))[1]

    def audit(self, tenant_id: int, entry: fx.WriteAudit) -> None:
        row = {"actor": entry.actor, "action": entry.action, "target": entry.target, "details": to_json(entry.details)}
        self._audits.append({"tenant_id": tenant_id, **row, "inserted_at": self.at})

    def touch(self, tenant_id: int, root_run_id: int) -> None:
        self._topics[tenant_id].add("runs")
        self._trees[tenant_id].add(root_run_id)

    def take(self, conversation: ConversationRef, input: Input, decision: Decision, config: Config) -> None:
        if not decision.events:
            return
        state, run = decision.state, decision.state.run
        assert run
        self._states[state.id] = state
        self.shares.note(state.id, run)
        self.touch(conversation.tenant_id, run.origin.root_run_id)
        if isinstance(input, StartRun):
            self._add_run(conversation, state.agent_id, input, config)
        for run_id, event in decision.events:
            if run_id not in self.sequences:
                self.sequences[run_id] = models.Run.objects.values_list("last_sequence", flat=True).get(id=run_id)
            self.sequences[run_id] = sequence = self.sequences[run_id] + 1
            self._events.append(event_log.to_row(event, state.id, run_id, sequence, self.at))
            self.observed.append(ObservedEvent(config, state, run_id, sequence, event))
            if type(event) is e.ToolDuplicate:  # It alone can follow its run's end, and it changes no other column.
                self._late.add(run_id)
            elif run_id == run.origin.run_id:
                self._runs[run_id] = run
            if type(event) not in _ONLY_LOGGED:
                self._follow(config, state, run_id, event)
        for effect in decision.effects:
            self._add_effect(conversation, run, effect, config)

    def flush(self) -> None:
        """Write all but the charges and the new tasks. Call it before reading rows that this batch has changed."""
        self._gather()
        self._writes.send()

    def flush_charges(self) -> None:
        self.ledger.flush(self._writes, self.at)
        self.flush()

    def flush_tasks(self, reserve: Callable[[QueuedTask], str | None]) -> None:
        """The last statement of the batch."""
        urgent_first = sorted(self.tasks.values(), key=attrgetter("priority"), reverse=True)
        tasks = [task.to_row(reserve(task), self.at) for task in urgent_first]
        self._gather()
        prompts = [
            {"tenant_id": id, "digest": digest, "body": prompt.body}
            for (id, digest), (_, prompt) in self._prompts.items()
        ]
        self._writes.insert(models.Prompt, prompts, skip_existing=True)
        self.ledger.flush(self._writes, self.at)
        self._writes.insert(Receipt, self.receipts)
        self._writes.insert(models.Task, tasks)
        self._writes.send()

    def after_commit(self) -> None:
        for (_, digest), (config, _) in self._prompts.items():
            config.memo["stored", digest] = True

    def hints(self) -> Iterator[Changed]:
        for tenant_id, topics in self._topics.items():
            yield Changed(tenant_id, frozenset(topics), frozenset(self._trees[tenant_id]))

    def _gather(self) -> None:
        writes = self._writes
        conversations = [self._conversation_row(state) for state in self._states.values()]
        _save(writes, models.Conversation, conversations, self._new_conversations)
        summaries = self._queued | {id: run_columns(run) for id, run in self._runs.items()}
        _save(writes, models.Run, [self._run_row(id, summary) for id, summary in summaries.items()], self._new_runs)
        late = self._late - summaries.keys()
        writes.update(models.Run, [{"id": id, "last_sequence": self.sequences[id]} for id in late])
        writes.insert(models.Event, self._events)
        writes.insert(models.Ask, self._new_asks)
        if self._new_asks and self._closed_asks:  # They may be the same.
            writes.send()
        writes.update(models.Ask, self._closed_asks)
        writes.insert(AuditEntry, self._audits)
        writes.delete(models.Task, self._ended_tasks)
        for written in (self._states, self._runs, self._queued, self._late, self._new_conversations, self._new_runs):
            written.clear()
        self._events, self._new_asks, self._closed_asks, self._audits, self._ended_tasks = [], [], [], [], []

    def _add_run(self, conversation: ConversationRef, agent_id: int, start: StartRun, config: Config) -> None:
        self.sequences[start.run_id] = 0
        forked = start.inheritance.forked if start.inheritance else None
        self._new_runs[start.run_id] = {
            "tenant_id": conversation.tenant_id,
            "agent_id": agent_id,
            "conversation_id": conversation.conversation_id,
            "parent_run_id": start.lineage[-1] if start.lineage else None,
            "root_run_id": start.lineage[0] if start.lineage else start.run_id,
            "lineage": to_json(start.lineage),
            "name": start.name or config.agents[agent_id].name,
            "trigger_type": start.trigger,
            "user_message": start.text,
            "context": None if start.context is None else to_json(start.context),
            "metadata": to_json(start.metadata),
            "limits": None if start.limits is None or start.lineage else to_json(start.limits),
            "forked_from_run_id": forked.from_run_id if forked else None,
            "forked_from_step": forked.step if forked else None,
            "inserted_at": self.at,
        }

    def _add_queued(self, config: Config, agent_id: int, run_id: int, event: e.Event) -> None:
        """A run that never started has no state to sum up, and shows its agent as that is now."""
        agent = config.agents[agent_id]
        origin = Origin(run_id, agent.version, agent.name, config.model_for(agent) or "", "", "", root_id=0)
        self._queued[run_id] = run_columns(Run(origin)) | queued_run_columns(event)
        self.touch(config.tenant_id, run_id)

    def _follow(self, config: Config, state: State, run_id: int, event: e.Event) -> None:
        """What an event means for rows other than its own."""
        if isinstance(event, Charge):
            assert state.run
            return self.ledger.charge(config.tenant_id, state.agent_id, state.run.origin.model, event)
        if isinstance(event, e.RunQueued) or getattr(event, "queued_run_id", None):
            self._add_queued(config, state.agent_id, run_id, event)
        match event:
            case e.RunCompleted(output=output):
                self._endings[run_id] = _NO_ENDING | {"output": output, "ended_at": self.at}
            case e.RunFailed(reason=reason):
                self._endings[run_id] = _NO_ENDING | {"failure_reason": reason, "ended_at": self.at}
            case e.RunCancelled():
                self._endings[run_id] = _NO_ENDING | {"failure_reason": "cancelled", "ended_at": self.at}
        if getattr(event, "until", None):
            self._topics[config.tenant_id].add("timers")
        return None

    def _add_effect(self, conversation: ConversationRef, run: Run, effect: fx.Effect, config: Config) -> None:
        match effect:
            case fx.DropTask():
                if self.tasks.pop(effect.task_id, None) is None:
                    self.dropped[effect.task_id] = run.origin.cancel_grace
                    self._ended_tasks.append(effect.task_id)
            case fx.StartTask():
                id, work = effect.task_id, effect.work
                route = Route(conversation.tenant_id, "tool" if isinstance(work, fx.ToolWork) else "model", effect.name)
                self.tasks[id] = QueuedTask(id, route, work, run.id, conversation, effect.priority)
            case fx.StorePrompt():
                if ("stored", effect.prompt.digest) not in config.memo:
                    self._prompts[conversation.tenant_id, effect.prompt.digest] = (config, effect.prompt)
            case fx.OpenAsk():
                self._new_asks.append(self._ask_row(conversation, run, effect))
                self._topics[conversation.tenant_id].add("asks")
            case fx.MoveAskDeadline():
                models.Ask.objects.filter(id=effect.ask_id).update(expires_at=to_datetime(effect.until))
                self._topics[conversation.tenant_id].add("asks")
            case fx.CloseAsk(closed=closed):
                decided = {"decided_by": closed.by, "on_behalf_of": effect.on_behalf_of, "decided_at": self.at}
                decided["edited_arguments"] = None if effect.edited is None else to_json(effect.edited)
                self._closed_asks.append(
                    {"id": closed.ask_id, "status": closed.outcome, "answer": effect.answer, **decided}
                )
                self._topics[conversation.tenant_id].add("asks")
            case fx.WriteMemory():
                memory_actions.remember(
                    conversation.tenant_id, effect.agent_id, run.id, effect.title, effect.body, effect.tags
                )
            case fx.WriteAudit():
                self.audit(conversation.tenant_id, effect)

    def _ask_row(self, conversation: ConversationRef, run: Run, effect: fx.OpenAsk) -> Row:
        asked = effect.asked
        return {
            "id": asked.ask_id,
            "tenant_id": conversation.tenant_id,
            "run_id": run.id,
            "root_run_id": run.origin.root_run_id,
            "kind": asked.kind,
            "status": "open",
            "tool_call_id": asked.tool_call_id,
            "question": asked.question,
            "choices": to_json(asked.choices) if asked.choices else None,
            "tool": effect.tool,
            "arguments": None if effect.arguments is None else to_json(effect.arguments),
            "reason": asked.reason,
            "approvers": to_json(effect.approvers),
            "expires_at": bulk.timestamp(asked.until) if asked.until else None,
            "inserted_at": self.at,
        }

    def _conversation_row(self, state: State) -> Row:
        assert state.run
        run_id, wake_at, text = state.run.id, state.run.wake_at, to_json(state)
        self.written[state.id] = (state, len(text))
        return {"id": state.id, "run_id": run_id, "state": text, "wake_at": wake_at, "updated_at": self.at}

    def _run_row(self, id: int, summary: Row) -> Row:
        row = {"id": id, "last_sequence": self.sequences[id], "updated_at": self.at}
        return row | summary | self._endings.get(id, _NO_ENDING)


def _save(
    writes: bulk.Writes, model: type[models.Conversation | models.Run], rows: list[Row], new: dict[int, Row]
) -> None:
    writes.insert(model, [row | new[row["id"]] for row in rows if row["id"] in new])
    writes.update(model, [row for row in rows if row["id"] not in new])
