"""Begins the reply to a request, and releases it to its listener.

A request does the first of these that it can:

1. It takes up the unreleased reply to an equal request.
2. It reports the results that a live run waits for, and that run goes on.
3. It starts a run. That run inherits the sources and the counts of whatever work its history continues.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from django.conf import settings
from django.core.files.uploadedfile import SimpleUploadedFile
from msgspec.structs import replace

from handrail import wire
from handrail.tracing import TraceParent
from handrail.wire import AssistantMessage, FileRef, Message, ReportedResult, ToolCall, UserMessage, to_json
from handrail_server.agents.config.cache import config_at
from handrail_server.agents.config.snapshot import AgentConfig, Config
from handrail_server.runs import bulk
from handrail_server.runs.actions import callers
from handrail_server.runs.completions import ids, outcomes
from handrail_server.runs.completions.errors import CompletionError
from handrail_server.runs.completions.history import History, Inheritance, calls_in
from handrail_server.runs.completions.ids import CallId
from handrail_server.runs.completions.listeners import Listener
from handrail_server.runs.completions.models import Completion
from handrail_server.runs.completions.request import CompletionRequest, InlineFile, NamedTool, UserTurn
from handrail_server.runs.engine.core.caller_requests import CallerRequest, CallerStart
from handrail_server.runs.engine.core.inputs import CancelRun
from handrail_server.runs.files import storage as file_storage
from handrail_server.runs.files.actions import store_file
from handrail_server.runs.files.media import safe_name
from handrail_server.runs.models import File, Run, RunFile
from handrail_server.runs.queries.access import RunHead, get_run_head
from handrail_server.runs.tasks.queue import ConversationRef
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command
from handrail_server.runs.writer.writer import commit
from handrail_server.tenants.base import clock
from handrail_server.tenants.base.errors import Conflict, Invalid, NotFound, RequestError
from handrail_server.tenants.base.schemas import suggest
from handrail_server.tenants.roles import Actor, Permission

TRIGGER = "openai"
_NOT_OFFERED = ("ask_human", "wait")
"""These would hold the request. The model can ask the caller's user in its reply."""
_DELEGATION_TOOLS = ("launch_agent", "list_agents")

Download = Callable[[InlineFile], bytes]
"""Gives the content of a picture that has a web address."""


@dataclass(frozen=True)
class Pending:
    """A reply that its listener is waiting for."""

    row: Completion
    listener: Listener
    run: RunHead
    agent: AgentConfig
    question_digest: str
    """Of the user's latest message."""

    @property
    def conversation(self) -> ConversationRef:
        return _conversation_of(self.run.tenant_id, self.row)


def usable_agents(actor: Actor) -> dict[str, AgentConfig]:
    """By name, the agents that the key can give as its `model`."""
    actor.require(Permission.SEND)
    return {name: agent for name, agent in _config(actor).agents_by_name.items() if actor.agent_id in (None, agent.id)}


def agent_for(actor: Actor, model: str) -> AgentConfig:
    """A key that is bound to an agent gets that one, whatever `model` says."""
    actor.require(Permission.SEND)
    config = _config(actor)
    if actor.agent_id is None and not model:
        raise Invalid.field("model", "is required. It is the name of an agent")
    agent = config.agents_by_name.get(model) if actor.agent_id is None else config.agents.get(actor.agent_id)
    if agent is None:
        advice = suggest(model, usable_agents(actor))
        message = f"`model` names an agent, and this tenant has no agent {model[:100]!r}. {advice}"
        raise CompletionError("model_not_found", message, 404, "model")
    return agent


def begin(
    actor: Actor, request: CompletionRequest, listener: Listener, download: Download, trace: TraceParent | None = None
) -> Pending:
    """Raises `ListenerInDoubt` if it is too early to say whether the request takes up a reply."""
    agent, scope = agent_for(actor, request.model), ids.scope_of(actor, request.user)
    fingerprint = ids.digest(scope, agent.id, replace(request, model=""))
    if (row := listener.take_up(fingerprint)) is None:
        history = History(scope, request)
        row = Completion(
            id=ids.new_reply_id(),
            scope=scope,
            agent_id=agent.id,
            parent_id=history.latest.id if history.latest else None,
            history_digest=history.digest(),
            fingerprint=fingerprint,
            listener=listener.id,
            node_id=listener.node_id,
        )
        declared, files = _declarations(request, agent), _Files(actor, history, download)
        try:
            if not _report(actor, declared, history, files, row):
                _start(actor, request, declared, history, files, row, trace)
        except RequestError:
            files.discard_unused()
            raise
    question = next((item.content for item in reversed(request.history) if isinstance(item, UserTurn)), "")
    return Pending(row, listener, get_run_head(actor.tenant, row.run_id), agent, ids.question_digest(scope, question))


def _config(actor: Actor) -> Config:
    """As new as the actor's key, with no query. The writer checks what it needs of the installation's part."""
    config = config_at(actor.tenant.id, 0)
    return config_at(actor.tenant.id, config.version + actor.tenant.config_version - config.tenant_version)


def _conversation_of(tenant_id: int, row: Completion) -> ConversationRef:
    return ConversationRef(tenant_id, row.conversation_id, row.conversation_id)


def _is_set_up_to_delegate(agent: AgentConfig) -> bool:
    """By default an agent may launch any other. That would change a caller's agent, and widen a bound key."""
    definition, policies = agent.definition, [layer.policy for layer in agent.layers]
    in_rules = (rule.tool for policy in policies for rule in policy.rules if rule.verdict != "deny")
    return (
        "launch_agent" in (*definition.tools, *in_rules)
        or definition.delegation != "default"
        or any(policy.subagents.mode == "allowlist" for policy in policies)
    )


def _declarations(request: CompletionRequest, agent: AgentConfig) -> CallerRequest:
    choice, output = request.tool_choice, request.output
    return CallerRequest(
        instructions=request.instructions,
        tools=tuple(wire.OfferedTool(t.name, t.description, t.parameters, bool(t.strict)) for t in request.tools),
        tool_choice="required" if isinstance(choice, NamedTool) else choice,
        allowed_tools=(choice.name,) if isinstance(choice, NamedTool) else (),
        output=wire.OutputFormat(output.schema, output.name, output.description or "", bool(output.strict))
        if output
        else None,
        settings=request.settings or None,
        max_tokens=request.max_tokens,
        without=_NOT_OFFERED if _is_set_up_to_delegate(agent) else (*_NOT_OFFERED, *_DELEGATION_TOOLS),
    )


class _Files:
    """Stores a request's files. A history brings them again each time, so those of its earlier runs are used again."""

    def __init__(self, actor: Actor, history: History, download: Download) -> None:
        self._download = download
        self._actor, self._conversation_ids = actor, {link.conversation_id for link in history.links}
        self._by_digest: dict[str, FileRef] = {}
        self._new_ids: list[str] = []

    def store(self, given: InlineFile) -> FileRef:
        if given.url:
            given = replace(given, content=self._download(given))
        if (digest := hashlib.sha256(given.content).hexdigest()) not in self._by_digest:
            listed = RunFile.objects.filter(conversation_id__in=self._conversation_ids).values("file_id")
            if (file := File.objects.filter(id__in=listed, sha256=digest).first()) is None:
                try:
                    file = store_file(
                        self._actor, SimpleUploadedFile(safe_name(given.name), given.content, given.media_type)
                    )
                except Invalid as error:
                    raise Invalid.field(given.param, error.message.removeprefix("file: ")) from None
                self._new_ids.append(file.id)
            if (given.url or given.media_type.startswith("image/")) and not file.media_type.startswith("image/"):
                raise Invalid.field(given.param, "is no picture that Handrail can read")
            self._by_digest[digest] = file.ref
        return self._by_digest[digest]

    def discard_unused(self) -> None:
        if self._new_ids:
            file_storage.expire(File.objects.filter(id__in=self._new_ids, expires_at__isnull=False))
            file_storage.purge_expired(self._actor.tenant.id)


def _report(actor: Actor, declared: CallerRequest, history: History, files: _Files, row: Completion) -> bool:
    """Returns False if no run waits for this history's results: it is new, or it has branched."""
    if not ((latest := history.latest) and latest.agent_id == row.agent_id and latest.message.tool_calls):
        return False
    results = history.results_for_latest()
    appended = history.appended_messages(files.store)
    whole = history.messages(files.store) if appended is None else None
    size = callers.check(declared, whole) + sum(len(result.content) for result in results)
    size += callers.check(CallerRequest(), appended) if appended else 0
    row.family_id = latest.family_id
    try:
        commit(_Report(actor, row, latest, declared, results, appended or (), whole, size))
    except (Conflict, NotFound):
        # A new run would ignore a cancel that came while the caller was executing its tools.
        if history.ends_with_results and Run.objects.filter(id=latest.run_id, state="cancelled").exists():
            raise outcomes.cancelled(latest.run_id) from None
        return False
    return True


def _start(
    actor: Actor,
    request: CompletionRequest,
    declared: CallerRequest,
    history: History,
    files: _Files,
    row: Completion,
    trace: TraceParent | None,
) -> None:
    if pause := _config(actor).pauses.holding([row.agent_id]):
        raise outcomes.paused(pause)
    if request.metadata:
        settings.LIMITS.require("metadata_bytes", "metadata", to_json(request.metadata))
    latest, inherited = history.latest, history.inheritance()
    if question := history.next_question():
        caller = CallerStart(declared, (question,), is_appended=True)
        with suppress(_ConversationMovedOn):
            commit(_Start(actor, row, request, caller, latest, inherited, trace, callers.check(declared, [question])))
            return
    caller = CallerStart(declared, history.messages(files.store))
    commit(_Start(actor, row, request, caller, latest, inherited, trace, callers.check(declared, caller.history)))


class _ConversationMovedOn(Conflict):
    """The stored conversation is not the caller's history any more, so the run needs a copy of that."""


def _insert(batch: Batch, row: Completion, conversation: ConversationRef) -> None:
    row.conversation_id, row.history_turn = conversation.id, batch.state(conversation).view.first_turn
    row.inserted_at = clock.to_datetime(batch.now)
    values = {column.attname: getattr(row, column.attname) for column in Completion._meta.concrete_fields}
    bulk.insert(Completion, [values | {"inserted_at": batch.rows.at}])


@dataclass
class _Start(Command):
    actor: Actor
    row: Completion
    request: CompletionRequest
    caller: CallerStart
    latest: Completion | None
    inherited: Inheritance
    trace: TraceParent | None
    size: int = field()

    def __post_init__(self) -> None:
        self.tenant_id = self.actor.tenant.id

    def run(self, batch: Batch) -> int:
        row, latest, idle = self.row, self.latest, self._idle(batch)
        if self.caller.is_appended and not (
            idle and latest and (run := batch.state(idle).run) and run.id == latest.run_id
        ):
            raise _ConversationMovedOn("The conversation has gone on since that answer.")
        conversation, row.run_id = callers.start(
            batch,
            self.actor,
            row.agent_id,
            self.caller if idle else replace(self.caller, calls_made=self.inherited.calls),
            trigger=TRIGGER,
            user=self.request.user,
            conversation=idle,
            metadata=self.request.metadata,
            sources=self.inherited.sources,
            trace=self.trace,
        )
        row.after_sequence = 0
        row.family_id = (latest.family_id or (None if idle else latest.conversation_id)) if latest else None
        _insert(batch, row, conversation)
        return row.run_id

    def _idle(self, batch: Batch) -> ConversationRef | None:
        """The conversation of the history's latest reply, if it can take the run and has counted all of the calls."""
        if self.latest is None or self.latest.agent_id != self.row.agent_id:
            return None
        if not batch.exists(conversation := _conversation_of(self.tenant_id, self.latest)):
            return None
        state = batch.state(conversation)
        return None if state.live_run or Counter(self.inherited.calls) - calls_in(state) else conversation


@dataclass
class _Report(Command):
    actor: Actor
    row: Completion
    latest: Completion
    declared: CallerRequest
    results: Sequence[ReportedResult]
    appended: Sequence[UserMessage]
    whole: Sequence[Message] | None
    size: int = field()

    def __post_init__(self) -> None:
        self.tenant_id = self.actor.tenant.id
        self.conversation = _conversation_of(self.tenant_id, self.latest)

    def run(self, batch: Batch) -> int:
        row, run_id, step = self.row, self.latest.run_id, self.latest.step
        assert self.conversation
        assert step is not None
        batch.state(self.conversation)
        row.run_id, row.after_sequence = run_id, batch.rows.sequences.get(run_id, 0)
        about = (self.actor, self.conversation, run_id, step)
        callers.report(batch, *about, self.results, messages=self.appended, request=self.declared, history=self.whole)
        _insert(batch, row, self.conversation)
        return run_id


@dataclass
class Release(Command):
    """Records that the reply goes to its listener: the calls of `step`, or else the answer of a run that has ended.

    It is safe to run twice. Afterwards `reply` is None if the calls are not ready after all.
    """

    pending: Pending
    text: str
    step: int
    calls_made: int
    """How many calls the model has made in all steps of the reply."""
    ended_at_sequence: int | None = None
    reply: AssistantMessage | None = None

    def __post_init__(self) -> None:
        self.tenant_id, self.conversation = self.pending.run.tenant_id, self.pending.conversation

    def run(self, batch: Batch) -> None:
        pending, row = self.pending, self.pending.row
        state = batch.state(pending.conversation)
        own = Completion.objects.filter(id=row.id, listener=pending.listener.id)
        if not (stored := list(own.select_for_update().values_list("reply", flat=True))):
            raise CompletionError("reply_taken", "An equal request has taken up this reply.")
        self.reply = Completion(reply=stored[0]).message if stored[0] else None
        if self.reply or not pending.listener.is_open:
            return
        calls: tuple[ToolCall, ...] = ()
        if self.ended_at_sequence is None:
            released = callers.take(batch, pending.conversation, row.run_id, self.step)
            if not (calls := tuple(ToolCall(str(CallId(row.id, c.id)), c.name, c.arguments) for c in released)):
                return
        self.reply = AssistantMessage(self.text, calls)
        is_worth_finding = not calls and (row.parent_id or state.sources or calls_in(state))
        own.update(
            fingerprint=None,
            reply=to_json(self.reply),
            step=self.step,
            last_sequence=self.ended_at_sequence or batch.rows.sequences[row.run_id],
            has_unseen_calls=self.calls_made > len(calls),
            text_digest=ids.text_digest(pending.question_digest, self.text) if is_worth_finding else None,
        )


@dataclass
class CancelIfNotStarted(Command):
    """For a request that is refused. Left in the queue, its run would spend money later with nobody listening."""

    pending: Pending

    def __post_init__(self) -> None:
        self.tenant_id, self.conversation = self.pending.run.tenant_id, self.pending.conversation

    def run(self, batch: Batch) -> None:
        run = batch.state(self.pending.conversation).live_run
        if run and run.id == self.pending.run.id and run.step <= 1 and not run.calls and not run.tool_calls:
            batch.deliver(self.pending.conversation, CancelRun(run.id, run.origin.started_by or "", force=True))
