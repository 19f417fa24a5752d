"""Turns the engine's decisions into database rows, and collects them so that a batch writes them all at once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter

import msgspec

from handrail.wire import to_json
from handrail_server.agents.config.cache import cached_per_config
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.memory import actions as memory_actions
from handrail_server.runs import bulk, event_log, models
from handrail_server.runs.bulk import Row
from handrail_server.runs.engine.core import effects as fx
from handrail_server.runs.engine.core import events as e
from handrail_server.runs.engine.core.inputs import Input, StartRun
from handrail_server.runs.engine.core.sources import sources_of
from handrail_server.runs.engine.core.state import Origin, Run, State
from handrail_server.runs.engine.decide import Decision
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.search.models import RunChange
from handrail_server.runs.tasks.cooldowns import BatchCooldowns
from handrail_server.runs.tasks.queue import ConversationRef, QueuedTask, Route
from handrail_server.runs.writer.observers import ObservedEvent
from handrail_server.runs.writer.totals import BatchTotals
from handrail_server.runs.writer.usage import Charge, TreeShares, UsageLedger
from handrail_server.tenants.base.clock import to_datetime
from handrail_server.tenants.base.pubsub import Changed, Topic
from handrail_server.tenants.models import AuditEntry, Receipt

_MAX_REMEMBERED_PROMPTS = 20_000
"""A caller over HTTP may bring a new prompt with each request. One that is forgotten is only written again."""
_NO_ENDING: Row = {"output": None, "failure_reason": None, "ended_at": None}


def run_columns(run: Run) -> Row:
    """The columns of a run's row that copy its state, so that lists and filters need not parse the state."""
    reserved = run.reserved
    return {
        "agent_version": run.origin.agent_version,
        "model": run.origin.model,
        "fallback_model": run.fallback_model,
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
    """The columns that the last event determines, for a run that never started and so has no state."""
    if isinstance(event, e.RunFailed | e.RunCancelled):
        return {"state": "failed" if isinstance(event, e.RunFailed) else "cancelled", "error": event.error}
    return {"state": "queued"}


class Rows:
    """The rows that a batch has yet to write, and what the writer must announce once they are committed."""

    def __init__(self) -> None:
        self.at = ""
        """The timestamp for the rows."""
        self.sequences: dict[int, int] = {}
        """By run, the sequence number of its last event."""
        self.receipts: list[Row] = []
        self.tasks: dict[str, QueuedTask] = {}
        """The new tasks, by id."""
        self.dropped: dict[str, float | None] = {}
        """The stored tasks that have ended, each with the seconds that its worker has to stop. None is the default."""
        self.observed: list[ObservedEvent] = []
        self.ledger = UsageLedger()
        self.shares = TreeShares()
        self.cooldowns = BatchCooldowns()
        self.totals = BatchTotals()
        self._writes = bulk.Writes()
        self._changed_states: dict[int, State] = {}
        self._changed_runs: dict[int, Run] = {}
        self._queued_runs: dict[int, Row] = {}
        self._endings: dict[int, Row] = {}
        self._runs_with_duplicates: set[int] = set()
        self._new_conversations: dict[int, Row] = {}
        self._new_runs: dict[int, Row] = {}
        self._events: list[Row] = []
        self._files: list[Row] = []
        self._new_asks: list[Row] = []
        self._closed_asks: list[Row] = []
        self._audits: list[Row] = []
        self._ended_tasks: list[str] = []
        self._prompts: dict[tuple[int, str], tuple[Config, Prompt]] = {}
        self._topics: defaultdict[int, set[Topic]] = defaultdict(set)
        """By tenant, what to publish after the commit."""
        self._changed_trees: defaultdict[int, set[int]] = defaultdict(set)
        """By tenant, the ids of the root runs."""

    def add_conversation(
        self, conversation: ConversationRef, agent_id: int, key: str | None, user: str | None = None
    ) -> None:
        row = {"tenant_id": conversation.tenant_id, "agent_id": agent_id, "key": key, "root_id": conversation.root_id}
        self._new_conversations[conversation.id] = {**row, "user": user, "inserted_at": self.at}

    def unwritten_conversation(self, agent_id: int, key: str) -> int | None:
        """The id of the conversation with that key, if this batch created it and has not written it yet."""
        new = self._new_conversations.items()
        return next((id for id, row in new if row["key"] == key and row["agent_id"] == agent_id), None)

    def unwritten_prompt(self, tenant_id: int, digest: str) -> Prompt | None:
        return self._prompts.get((tenant_id, digest), (None, None))[1]

    def audit(self, tenant_id: int, entry: fx.WriteAudit) -> None:
        row = {"actor": entry.actor, "action": entry.action, "target": entry.target, "details": to_json(entry.details)}
        about = {"run_id": entry.run_id, "user": entry.user}
        self._audits.append({"tenant_id": tenant_id, **row, **about, "inserted_at": self.at})

    def add_requesters(self, run_id: int, people: Iterable[str]) -> None:
        """The caller must have locked the run's tree."""
        self.flush()
        row = models.Run.objects.filter(id=run_id)
        known = row.values_list("requesters", flat=True).get() or []
        if new := [person for person in people if person not in known]:
            row.update(requesters=known + new)

    def touch(self, tenant_id: int, root_run_id: int) -> None:
        """Marks a tree as changed, so that live pages and streams read it again."""
        self._topics[tenant_id].add("runs")
        self._changed_trees[tenant_id].add(root_run_id)

    def take(self, conversation: ConversationRef, input: Input, decision: Decision, config: Config) -> None:
        """Records one decision: the new state, the events, and the rows that the effects call for."""
        if not decision.events:
            return
        state, run = decision.state, decision.state.run
        assert run
        self._changed_states[state.id] = state
        self.shares.note(state.id, run)
        self.touch(conversation.tenant_id, run.origin.root_run_id)
        if isinstance(input, StartRun):
            self._add_run(conversation, state.agent_id, input, config)
        for run_id, event in decision.events:
            if run_id not in self.sequences:
                self.sequences[run_id] = models.Run.objects.values_list("last_sequence", flat=True).get(id=run_id)
            self.sequences[run_id] = sequence = self.sequences[run_id] + 1
            self._events.append(row := event_log.to_row(event, state.id, run_id, sequence, self.at))
            self.observed.append(ObservedEvent(config, state, run_id, sequence, event, row))
            if isinstance(event, e.ToolDuplicate):  # This can come after the run's end. Only `last_sequence` changes.
                self._runs_with_duplicates.add(run_id)
            elif run_id == run.origin.run_id:
                self._changed_runs[run_id] = run
            if state.has_files or state.queue:
                self._add_files(state, run_id, sequence, event)
            self._add_consequences(config, state, run_id, event)
        for effect in decision.effects:
            self._add_effect(conversation, run, effect, config)

    def flush(self) -> None:
        """Writes the pending rows. Call it before reading rows that this batch may have changed.

        Charges, totals, new tasks, prompts and receipts are left for `flush_tasks`.
        """
        self._queue_writes()
        self._writes.send()

    def flush_charges(self) -> None:
        """Does what `flush` does, and also writes the charges, which the budget gate is about to read."""
        self.ledger.flush(self._writes, self.at)
        self.flush()

    def mark_paused_tasks(self, config: Config) -> None:
        for id, task in self.tasks.items():
            tenant_id, kind, name = task.route
            if tenant_id == config.tenant_id and isinstance(task.work, fx.ModelWork | fx.ToolWork):
                pause = config.pauses.holding((*task.ancestors, task.work.agent_id), name if kind == "tool" else None)
                self.tasks[id] = msgspec.structs.replace(task, pause_id=pause.id) if pause else task

    def flush_tasks(self, reserve: Callable[[QueuedTask], str | None]) -> None:
        """Writes all that is left, at the end of the batch.

        `reserve` returns the `Holder` id of the worker that gets a task at once, or None if the task must queue.
        """
        urgent_first = sorted(self.tasks.values(), key=attrgetter("priority"), reverse=True)
        tasks = [task.to_row(reserve(task), self.at) for task in urgent_first]
        self._queue_writes()
        prompts = [prompt.to_row(id) for (id, _), (_, prompt) in self._prompts.items()]
        self._writes.insert(models.Prompt, prompts, skip_existing=True)
        self.ledger.flush(self._writes, self.at)
        self.totals.flush(self._writes)
        self._writes.insert(Receipt, self.receipts)
        self._writes.insert(models.Task, tasks)
        self._writes.send()

    def after_commit(self) -> None:
        for (_, digest), (config, prompt) in self._prompts.items():
            if type(prompt) is Prompt:  # A private one can be deleted, and may then be needed again.
                if len(stored := _stored_prompts(config)) >= _MAX_REMEMBERED_PROMPTS:
                    stored.clear()
                stored.add(digest)

    def changes(self) -> Iterator[Changed]:
        """The messages to publish after the commit, one for each tenant."""
        for tenant_id, topics in self._topics.items():
            yield Changed(tenant_id, frozenset(topics), frozenset(self._changed_trees[tenant_id]))

    def _queue_writes(self) -> None:
        writes = self._writes
        conversations = [self._conversation_row(state) for state in self._changed_states.values()]
        _insert_or_update(writes, models.Conversation, conversations, self._new_conversations)
        columns = self._queued_runs | {id: run_columns(run) for id, run in self._changed_runs.items()}
        _insert_or_update(writes, models.Run, [self._run_row(*each) for each in columns.items()], self._new_runs)
        only_duplicates = self._runs_with_duplicates - columns.keys()
        writes.update(models.Run, [{"id": id, "last_sequence": self.sequences[id]} for id in only_duplicates])
        writes.insert(models.Event, self._events)
        if self._events:
            run_ids, tenants = {row["run_id"] for row in self._events}, ",".join(map(str, self._changed_trees))
            writes.insert(RunChange, [{"run_ids": to_json(run_ids), "tenant_ids": f",{tenants},"}])
        if self._files:
            writes.insert(models.RunFile, files := self._files, skip_existing=True)
            attached = models.File.objects.filter(id__in={row["file_id"] for row in files})
            attached.exclude(expires_at=None).update(expires_at=None)
            self._files = []
        writes.insert(models.Ask, self._new_asks)
        if self._new_asks and self._closed_asks:  # One ask may be in both, and a statement can't touch a row twice.
            writes.send()
        writes.update(models.Ask, self._closed_asks)
        writes.insert(AuditEntry, self._audits)
        writes.delete(models.Task, self._ended_tasks)
        self._changed_states, self._new_conversations = {}, {}
        self._changed_runs, self._queued_runs, self._new_runs, self._runs_with_duplicates = {}, {}, {}, set()
        self._events, self._new_asks, self._closed_asks, self._audits, self._ended_tasks = [], [], [], [], []

    def _add_run(self, conversation: ConversationRef, agent_id: int, start: StartRun, config: Config) -> None:
        self.sequences[start.run_id] = 0
        forked = start.inheritance.forked if start.inheritance else None
        self._new_runs[start.run_id] = {
            "tenant_id": conversation.tenant_id,
            "agent_id": agent_id,
            "conversation_id": conversation.id,
            "parent_run_id": start.lineage[-1] if start.lineage else None,
            "root_run_id": start.lineage[0] if start.lineage else start.run_id,
            "lineage": to_json(start.lineage),
            "name": start.name or config.agents[agent_id].name,
            "trigger_type": start.trigger,
            "user": start.user,
            "started_by": start.started_by,
            "user_message": start.text,
            "context": None if start.context is None else to_json(start.context),
            "metadata": to_json(start.metadata),
            "limits": None if start.limits is None or start.lineage else to_json(start.limits),
            "requesters": to_json(start.requesters) if start.requesters else None,
            "forked_from_run_id": forked.from_run_id if forked else None,
            "forked_from_step": forked.step if forked else None,
            "inserted_at": self.at,
        }

    def _add_files(self, state: State, run_id: int, sequence: int, event: e.Event) -> None:
        row = {"run_id": run_id, "conversation_id": state.id, "sequence": sequence}
        self._files += [
            {**row, "file_id": file.id, "position": at, "source": _source_of_files(state, event), "unread": file.unread}
            for at, file in enumerate(e.files_in(event))
        ]
        if (files := e.files_in(event)) and _source_of_files(state, event) == "tool":
            # Only new uploads still expire. A tool that returns one of the conversation's files has not changed it.
            made = models.File.objects.filter(id__in=[file.id for file in files]).exclude(expires_at=None)
            made.update(sources=msgspec.to_builtins(sources_of(state)))

    def _add_queued(self, config: Config, agent_id: int, run_id: int, event: e.Event) -> None:
        """A run that never started has no state, so its row shows the agent's current version and model."""
        agent = config.agents[agent_id]
        origin = Origin(run_id, agent.version, agent.name, config.model_for(agent) or "", "", "", root_id=0)
        self._queued_runs[run_id] = run_columns(Run(origin)) | queued_run_columns(event)
        self.touch(config.tenant_id, run_id)

    def _add_consequences(self, config: Config, state: State, run_id: int, event: e.Event) -> None:
        """Records what an event changes beside its own row: usage, a queued run, a run's ending, or the timers."""
        if isinstance(event, Charge):
            assert state.run
            model = event.fallback.model if event.fallback else state.run.origin.model
            self.ledger.charge(config.tenant_id, state.agent_id, model, event)
            return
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

    def _add_effect(self, conversation: ConversationRef, run: Run, effect: fx.Effect, config: Config) -> None:
        match effect:
            case fx.DropTask():
                if self.tasks.pop(effect.task_id, None) is None:
                    self.dropped[effect.task_id] = run.origin.cancel_grace
                    self._ended_tasks.append(effect.task_id)
            case fx.StartTask():
                id, work = effect.task_id, effect.work
                route = Route(conversation.tenant_id, "tool" if isinstance(work, fx.ToolWork) else "model", effect.name)
                self.tasks[id] = QueuedTask(
                    id, route, work, run.id, conversation, effect.priority, run.origin.ancestors
                )
            case fx.StartCooldown():
                self.cooldowns.start(config, effect.model, effect.cooldown)
            case fx.StorePrompt():
                if effect.prompt.digest not in _stored_prompts(config):
                    self._prompts[conversation.tenant_id, effect.prompt.digest] = (config, effect.prompt)
            case fx.OpenAsk():
                self._new_asks.append(self._ask_row(conversation, run, effect))
                self._topics[conversation.tenant_id].add("asks")
            case fx.MoveAskDeadline():
                models.Ask.objects.filter(id=effect.ask_id).update(expires_at=to_datetime(effect.until))
                self._topics[conversation.tenant_id].add("asks")
            case fx.DescribeAsk():
                self.flush()  # The ask may be new.
                models.Ask.objects.filter(id=effect.ask_id).update(describe=effect.describe)
            case fx.ListApprovals():
                self.flush()  # The ask may be new.
                models.Ask.objects.filter(id=effect.ask_id).update(approvals=msgspec.to_builtins(effect.approvals))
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
                    conversation.tenant_id,
                    effect.agent_id,
                    run.id,
                    effect.title,
                    effect.body,
                    effect.tags,
                    run.origin.user,
                    effect.sources,
                )
            case fx.WriteAudit():
                self.audit(conversation.tenant_id, effect)
            case fx.ChangeTotal():
                self.totals.change(conversation.tenant_id, effect)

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
            "audience": asked.audience,
            "tool": effect.tool,
            "arguments": None if effect.arguments is None else to_json(effect.arguments),
            "describe": effect.describe,
            "reason": asked.reason,
            "sources": to_json(effect.sources) if effect.sources else None,
            "approvers": to_json(effect.approvers),
            "expires_at": bulk.timestamp(asked.until) if asked.until else None,
            "inserted_at": self.at,
        }

    def _conversation_row(self, state: State) -> Row:
        assert state.run
        run_id, wake_at, text = state.run.id, state.run.wake_at, to_json(state)
        return {"id": state.id, "run_id": run_id, "state": text, "wake_at": wake_at, "updated_at": self.at}

    def _run_row(self, id: int, columns: Row) -> Row:
        row = {"id": id, "last_sequence": self.sequences[id], "updated_at": self.at}
        return row | columns | self._endings.get(id, _NO_ENDING)


def _source_of_files(state: State, event: e.Event) -> str:
    """See `models.RunFile.source`."""
    assert state.run
    match event:
        case e.FilesReturned():
            return "tool"
        case e.MessageCopied():
            return "history"
        case e.ToolResult(message=result):
            return "agent" if result.name in BUILTINS else "tool"
        case e.RunStarted() if state.run.origin.parent_id is not None:
            return "agent"
        case e.MessageReceived(sender=sender) if sender in ("parent", "children") or sender.startswith("child:"):
            return "agent"
    return "attached"


def _insert_or_update(
    writes: bulk.Writes, model: type[models.Conversation | models.Run], rows: list[Row], new: dict[int, Row]
) -> None:
    """`new` has, for each row that does not exist yet, the columns that are written only once."""
    writes.insert(model, [row | new[row["id"]] for row in rows if row["id"] in new])
    writes.update(model, [row for row in rows if row["id"] not in new])


@cached_per_config
def _stored_prompts(config: Config) -> set[str]:
    """The digests of the prompts that this node has committed under this configuration, and need not write again."""
    return set()
