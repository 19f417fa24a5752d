"""Runs the engine in memory. A seeded random generator plays the models, the workers, the people and the clock."""

import contextlib
import itertools
import random
from collections import Counter, defaultdict, deque
from dataclasses import replace

import msgspec

from handrail.wire import FileRef, ModelReply, ProposedCall, ToolReply, to_json
from handrail_server.agents.config.snapshot import Config
from handrail_server.policies.schema import Policy
from handrail_server.runs import event_log, models
from handrail_server.runs.engine.core import effects, events, inputs
from handrail_server.runs.engine.core.ids import TaskId
from handrail_server.runs.engine.core.state import ChildReport, State
from handrail_server.runs.engine.core.waits import OnAsk, OnDeferredResult
from handrail_server.runs.engine.decide import decide
from handrail_server.runs.engine.limits.amounts import UNKNOWN_COST, TreeUsage
from handrail_server.runs.engine.model.transcript import SUMMARY_SLOT, MessageSize, size_of
from handrail_server.tenants.base.errors import RequestError
from handrail_server.tenants.base.limits import Limits
from tests.runs.engine import callers, generators, http_callers, totals
from tests.support.transcripts import require_valid

_TOTALS_SEEDS = range(10**8, 10**9)
_DIRECT_SEEDS = range(10**6, 10**7)
"""In these histories, most runs are direct calls."""
_QUORUM_SEEDS = 10**9
_CALLER_SEEDS = (range(10**7, 10**8), range(2 * 10**9, 3 * 10**9))
_HTTP_CALLER_SEEDS = (range(10**5, 10**6), range(3 * 10**9, 4 * 10**9))
"""In each pair, the second range has quorums too."""


def histories(seeds):
    """The arguments of each history's `Simulation`.

    Every third seed is played again, with fallbacks. Every fifth adds a history with quorums, one with totals, one
    in which served agents execute tools, and one in which callers over HTTP do.
    """
    with_quorums = [(_QUORUM_SEEDS + seed, False) for seed in seeds if seed % 5 == 4]
    with_totals = [(_TOTALS_SEEDS[seed], False) for seed in seeds if seed % 5 == 2]
    with_fallbacks = [(seed, True) for seed in seeds if seed % 3 == 0]
    with_callers = [(_CALLER_SEEDS[seed % 2][seed], False) for seed in seeds if seed % 5 == 1]
    with_callers += [(_HTTP_CALLER_SEEDS[seed % 2][seed], seed % 3 == 0) for seed in seeds if seed % 5 == 3]
    with_direct = [(_DIRECT_SEEDS[seed], False) for seed in seeds if seed % 20 == 0]
    return [(seed, False) for seed in seeds] + with_direct + with_fallbacks + with_quorums + with_totals + with_callers


class Simulation:
    """Takes the place of the writer, and is also the engine's `World`."""

    limits = Limits(runs_per_tree=12, queued_runs=2)

    def __init__(self, seed, with_fallbacks=False):
        self.random = random.Random(seed)
        self.now = 1_000_000
        agents = {id: generators.agent(self.random, id) for id in (1, 2, 3)}
        self._outages = random.Random(f"outages {seed}") if with_fallbacks else None
        """A history with fallbacks also has many more failures of models."""
        self._senders = random.Random(f"senders {seed}")
        self._files = random.Random(f"files {seed}") if seed % 4 == 1 else None
        """Every fourth history has files in its results."""
        vault = generators.models(self._outages) if self._outages else generators.MODELS
        self.config = Config(1, "acme", 1, agents, vault, "model", {tool.name: tool for tool in generators.TOOLS})
        self._totals = totals.Totals(random.Random(f"totals {seed}")) if seed in _TOTALS_SEEDS else None
        """In a history with totals, the tenant's policy has them, and models make many more payments."""
        if self._totals:
            self.config = replace(self.config, policy=totals.POLICY)
        self._people = random.Random(f"people {seed}") if seed >= _QUORUM_SEEDS else None
        """In a history with quorums, different people start, steer and decide, and side effects need several."""
        if self._people:
            policy = Policy.model_validate({"rules": generators.QUORUM_RULES})
            self.config = replace(self.config, policy=policy, groups=generators.GROUPS)
        self.callers = callers.ServedCallers(self, seed) if any(seed in each for each in _CALLER_SEEDS) else None
        self._has_direct_calls = seed in _DIRECT_SEEDS
        self._over_http = any(seed in each for each in _HTTP_CALLER_SEEDS)
        if self._over_http:
            self.callers = http_callers.HttpCallers(self, seed)
        self.asked_by = defaultdict(set)
        """By run, the people who have started or steered it."""
        self.approved = defaultdict(list)
        """By conversation and call, each approval that the engine accepted: who, when, and of which arguments."""
        self.quorums_checked = 0
        self.states = {id: State(id, self.random.choice(list(agents))) for id in (1, 2)}
        self.events = defaultdict(list)
        """By conversation: each event with its run's id, after a round trip through its stored form."""
        self.tasks, self.held, self.asks, self.prompts = {}, set(), {}, {}
        self.requests, self.runs = [], {}
        self.transitions = set()
        """Each change of a run's state, as the old state, the name of the input and the new state."""
        self.called = {}
        """By the key of each model call, the model that its tasks went to."""
        self._cooldowns = {}
        self._task_ids = set()
        self._runs_in_tree = Counter()
        self._past = []
        self._ids = itertools.count(10)

    def new_id(self, of):
        return next(self._ids)

    def new_secret(self):
        return self.random.randbytes(8).hex()

    def jitter(self):
        return self.random.random()

    def definition(self, agent_id, version):
        return self.config.agents[agent_id].definition

    def prompt(self, digest):
        return self.prompts[digest]

    def cached_prompt(self, key, build):
        return build()

    def is_held_by_worker(self, task_id):
        return task_id in self.held

    def secret_of(self, run_id):
        return self._first(events.RunStarted, run_id).origin.secret

    def outcome_of(self, child_id, run_id):
        return ChildReport(child_id, run_id, "child", "completed", self._first(events.RunCompleted, run_id).output)

    def _first(self, kind, run_id):
        logs = itertools.chain(*self.events.values())
        return next(event for run, event in logs if run == run_id and isinstance(event, kind))

    def admit_run(self, root_run_id):
        self._runs_in_tree[root_run_id] += 1
        return "runs_per_tree" if self._runs_in_tree[root_run_id] > self.limits.runs_per_tree else None

    def conversation(self, root_id, id):
        return self.states.get(id)

    def queued_start(self, run_id, conversation_key):
        return inputs.StartRun(run_id, "Go", conversation_key, "message")

    def sizes(self, conversation_id, view):
        return [MessageSize(event.place, size_of(event.message)) for event in self.message_events(conversation_id)]

    def usage_by_run(self, root_run_id):
        return {id: run.share for id, run in self.runs.items() if run.origin.root_run_id == root_run_id}

    def tree_usage(self, root_run_id):
        return TreeUsage(self.usage_by_run(root_run_id).items())

    def files(self, conversation_id, ids):
        brought = (file for _, event in self.events[conversation_id] for file in events.files_in(event))
        return {file.id: _stored_file(file.id) for file in brought if ids is None or file.id in ids}

    def uploads(self, ids):
        return {id: _stored_file(id) for id in ids}

    def requesters(self, run_ids):
        return {person for id in run_ids for person in self.asked_by[id]}

    def possible_approvers(self):
        return generators.APPROVERS

    def file_sources(self, ids):
        return {}

    def unspent_budget(self):
        return None

    def cooldowns(self):
        return {model: cooldown for model, cooldown in self._cooldowns.items() if cooldown.until > self.now}

    def total(self, key, within):
        if self.callers:
            return self.callers.ledger[key]
        return self._totals.read(key, within, self.now)

    def held_conversations(self, root_run_id, reason):
        tree = sorted((run.id, id) for id, run in self.live() if run.origin.root_run_id == root_run_id)
        return [id for _, id in tree if self.states[id].run.held_for == reason]

    def message_events(self, id):
        return sorted((event for _, event in self.events[id] if hasattr(event, "place")), key=lambda event: event.place)

    def live(self):
        return [(id, state.run) for id, state in self.states.items() if state.live_run]

    def commit(self, conversation_id, input):
        """One transaction. The state goes through its stored form, as it would after a crash."""
        self._past.append((conversation_id, input))
        pending = deque([(conversation_id, input)])
        with contextlib.suppress(RequestError):
            while pending:
                id, input = pending[0]
                decision = decide(self.states[id], input, self, self.random.choice([0, 0, 0, 5000]))
                pending.popleft()
                self._note_transitions(self.states[id], input, decision)
                if self._people:
                    self._note_people(id, input)
                self.states[id] = msgspec.json.decode(to_json(decision.state), type=State)
                if run := self.states[id].run:
                    self.runs[run.id] = run
                for run_id, event in decision.events:
                    row = models.Event(**event_log.to_row(event, id, run_id, 0, ""))
                    self.events[id].append((run_id, event_log.from_row(row)))
                for effect in decision.effects:
                    self._carry_out(id, effect, pending)
                if self.callers:
                    self.callers.take(id, input, decision)
                if self._totals:
                    self._totals.take(self, input, decision)
        assert not pending or (len(pending) == 1 and id == conversation_id), "a refusal came half-way"

    def _note_people(self, id, input):
        """Keeps the simulation's own record of who did what, from the inputs alone."""
        run = self.states[id].live_run
        if isinstance(input, inputs.StartRun) and input.parent_id is None:
            self.asked_by[input.run_id].add(self._people.choice(generators.APPROVERS).person)
        elif isinstance(input, inputs.DeliverMessage) and input.sender == "someone" and run:
            self.asked_by[run.id].add(self._people.choice(generators.APPROVERS).person)
        elif isinstance(input, inputs.ResolveAsk) and input.outcome == "approved":
            for call in (each for each in run.calls if isinstance(each.on, OnAsk) and each.on.ask_id == input.ask_id):
                shown = call.arguments if input.arguments is None else input.arguments
                self.approved[id, call.id].append((input, self.now, shown, call.on.kind))

    def check_quorum(self, id, call_id, sent_arguments):
        """A side effect goes out only with fresh approvals of its arguments: two from finance, and an admin's."""
        run = self.states[id].run
        call = run.call(call_id)
        excluded = self.requesters((*run.origin.lineage, run.id))
        given = [
            input
            for input, at, arguments, kind in self.approved[id, call.id]
            if kind == "approval" and arguments == sent_arguments and self.now < at + 60_000
            if input.person not in excluded
        ]
        assert len({each.person for each in given} & generators.GROUPS["finance"]) >= 2, "too few people approved"
        assert any(each.role == "admin" for each in given), "no admin approved"
        self.quorums_checked += 1
        return {each.by for each in given}

    def _note_transitions(self, state, input, decision):
        before, after = _run_states(state), _run_states(decision.state)
        for run_id, event in decision.events:  # These runs have ended, and the state no longer shows them.
            if run_id not in after and isinstance(event, events.RunFailed | events.RunCancelled):
                after[run_id] = "failed" if isinstance(event, events.RunFailed) else "cancelled"
        changes = ((before.get(run_id, "new"), new) for run_id, new in after.items())
        self.transitions |= {(old, type(input).__name__, new) for old, new in changes if old != new}

    def _carry_out(self, id, effect, pending):
        match effect:
            case effects.StartTask():
                assert effect.task_id not in self._task_ids, "a task id is used twice"
                self._task_ids.add(effect.task_id)
                self.tasks[effect.task_id] = id
                if callers.is_for_caller(effect.work):
                    return
                if self._people and isinstance(effect.work, effects.ToolWork) and effect.work.side_effect:
                    approvers = self.check_quorum(id, TaskId.parse(effect.task_id).subject, effect.work.arguments)
                    assert set() < set(effect.work.approved_by) <= approvers
                if isinstance(effect.work, effects.ModelWork):
                    self._check_model_task(self.states[id].run, effect)
                if isinstance(work := effect.work, effects.ModelWork) and not work.summary:
                    self.requests.append((id, work, self.transcript(id, work.turn)))
                    shown = self.shown(id, work)
                    require_valid(shown)
                    run = self.states[id].run
                    has_input = run.input_place in work.view.kept or run.input_place.turn >= work.view.first_turn
                    assert has_input or run.caller.owns_history, "a request lacks its run's input"
            case effects.DropTask():
                del self.tasks[effect.task_id]
            case effects.StartCooldown():
                self._cooldowns[effect.model] = effect.cooldown
            case effects.StorePrompt():
                self.prompts[effect.prompt.digest] = effect.prompt
            case effects.OpenAsk():
                self.asks[effect.asked.ask_id] = id
            case effects.CloseAsk():
                del self.asks[effect.closed.ask_id]
            case effects.LaunchChild():
                self.states[effect.child_id] = State(effect.child_id, effect.agent_id)
                pending.append((effect.child_id, effect.start))
            case effects.SendInput():
                pending.append((effect.conversation_id, effect.input))

    def _check_model_task(self, run, task):
        """A call is planned and priced for the model that gets it, and all its attempts go to that model."""
        spec, reserved = self.config.model_spec(task.name), task.work.reserved
        assert self.called.setdefault(TaskId.parse(task.task_id).key, task.name) == task.name
        assert task.name in self.config.fallback_chain(run.origin.model)
        assert (reserved.terms, run.price) == (spec.digest, spec.price)
        worst = spec.price.worst_cost(reserved.input_tokens, reserved.max_tokens, self.now)
        assert reserved.cost == worst or (run.is_served and (worst, reserved.cost) == (None, UNKNOWN_COST))
        assert reserved.max_tokens <= spec.output.tokens

    def transcript(self, id, last_turn):
        message_events = (
            event
            for event in self.message_events(id)
            if event.place.turn <= last_turn and event.place.slot != SUMMARY_SLOT
        )
        return msgspec.to_builtins([event.message for event in message_events])

    def shown(self, id, work):
        """The messages of a request as compaction has left them, without stubs."""
        by_place = {event.place: event.message for event in self.message_events(id)}
        later = [place for place in by_place if work.view.first_turn <= place.turn <= work.turn]
        return msgspec.to_builtins([by_place[place] for place in (*work.view.kept, *later)])

    def play(self):
        """Makes 150 random moves, then lets all runs finish. Yields after each move."""
        for _ in range(150):
            self.disturb()
            yield
        while self.progress():
            yield

    def disturb(self):
        """Makes one random move: mostly progress, and sometimes a new message, a loss, a repeat or a cancel."""
        moves = [self.progress] * 20 + [self.take_task] * 3 + [self.send, self.send, self.repeat, self.repeat]
        self.random.choice([*moves, self.lose_task, self.lose_task, self.late_result, self.cancel, self.intervene])()

    def progress(self):
        """Makes one of the things happen that runs are waiting for. Returns False if they wait for nothing."""
        timers = [(run.wake_at, id) for id, run in self.live() if run.wake_at]
        moves = [(self.end_task, task) for task in self.tasks] + [(self.resolve_ask, ask) for ask in self.asks]
        deferred = [(id, run, call) for id, run in self.live() for call in run.calls if call.on == OnDeferredResult()]
        moves += [(self.bring_result, (id, TaskId.of(run, call))) for id, run, call in deferred]
        moves += self.callers.moves() if self._over_http else []
        if moves := moves + [(self.tick, timer) for timer in timers]:
            move, subject = self.random.choice(moves)
            move(subject)
        return bool(moves)

    def call_directly(self):
        id = self.new_id("conversation")
        self.states[id] = State(id, self.random.choice(list(self.config.agents)))
        call = ProposedCall(self.random.choice(["read", "pay", "pay", "put", "wait"]), {"amount": 500})
        self.commit(id, inputs.StartRun(self.new_id("run"), "Call", "key", "mcp", started_by="key", direct_call=call))

    def send(self):
        if self._has_direct_calls and self.random.random() < 0.9:
            self.call_directly()
            return
        self.commit(
            self.random.choice((1, 2)),
            inputs.StartRun(
                self.new_id("run"),
                "Go",
                "key",
                "message",
                may_queue=self.random.random() < 0.2,
                started_by=self._sender(),
                caller=self.callers.start() if self._over_http else None,
            ),
        )

    def _sender(self):
        """None stands for a run that 0.1.0 has stored."""
        return self._senders.choice([*["someone"] * 6, "hook:mail", None])

    def take_task(self):
        if self.tasks:
            self.held.add(self.random.choice(list(self.tasks)))

    def end_task(self, task_id):
        if self.callers and self.callers.ends_pause(task_id):
            return
        self.held.add(task_id)
        task = TaskId.parse(task_id)
        ended = inputs.TaskEnded(task, self._result(id := self.tasks[task_id], task))
        if self._files and isinstance(ended.result, ModelReply | ToolReply) and self._files.random() < 0.5:
            made = msgspec.structs.replace(ended.result, files=(_stored_file(f"file_{task_id}"),))
            ended = inputs.TaskEnded(task, made, unread_files=tuple(self.files(id, None).values())[:1])
        self.commit(id, ended)
        if self._outages and self.states[id].run.state == "retrying" and self._outages.random() < 0.2:
            calls = self._outages.choice([(), (ProposedCall("read", {}),)])
            self.commit(id, inputs.TaskEnded(task, ModelReply("The failed attempt has answered after all.", calls)))

    def bring_result(self, deferred):
        self.commit(deferred[0], inputs.TaskEnded(deferred[1], ToolReply("At last")))

    def lose_task(self):
        if self.tasks:
            task_id = self.random.choice(list(self.tasks))
            cause = self.random.choice(["worker", "worker", "node", "unsent"])
            self.commit(self.tasks[task_id], inputs.TaskMissing(TaskId.parse(task_id), cause))

    def late_result(self):
        if lost := [(id, input.task) for id, input in self._past if isinstance(input, inputs.TaskMissing)]:
            id, task = self.random.choice(lost)
            self.commit(id, inputs.TaskEnded(task, self._result(id, task)))

    def repeat(self):
        """Sends an earlier input again. Messages are left out, because the writer's idempotency check stops those."""
        if past := [
            (id, input) for id, input in self._past if not isinstance(input, inputs.StartRun | inputs.DeliverMessage)
        ]:
            self.commit(*self.random.choice(past))

    def resolve_ask(self, ask_id):
        outcome = self.random.choice(["answered", "answered", "approved", "denied"])
        text, edit = self.random.choice(["yes", "maybe"]), self.random.choice([None, None, {"amount": 1}])
        if not self._people:
            self.commit(self.asks[ask_id], inputs.ResolveAsk(ask_id, outcome, text, "someone", "admin", arguments=edit))
            return
        for name, role, person, _ in self._people.choices(generators.APPROVERS, k=5):
            if ask_id in self.asks:
                decided = outcome if self._people.random() < 0.2 else "approved"
                edited = edit if self._people.random() < 0.2 else None
                decision = inputs.ResolveAsk(ask_id, decided, text, name, role, arguments=edited, person=person)
                self.commit(self.asks[ask_id], decision)

    def tick(self, timer):
        self.now = max(self.now, timer[0])
        self.commit(timer[1], inputs.Tick())

    def cancel(self):
        if live := self.live():
            id, run = self.random.choice(live)
            self.commit(
                id,
                inputs.CancelRun(
                    self.random.choice([run.id, *self.states[id].queue]),
                    "someone",
                    force=(dice := self.random.random()) < 0.4,
                    interrupt=dice > 0.7,
                ),
            )

    def intervene(self):
        if live := self.live():
            id, run = self.random.choice(live)
            self.commit(
                id,
                inputs.ParentAnswered(run.id, "Yes", "someone")
                if run.asking_parent
                else inputs.DeliverMessage("Hurry", "someone"),
            )

    def _result(self, id, task):
        if task.is_release:
            return self.callers.report(task)
        if self._outages and task.is_model_call and self._outages.random() < 0.25:
            self.now += self._outages.choice([0, 0, 20_000])
            return generators.outage(self._outages)
        own = [child for child, state in self.states.items() if state.run and state.run.origin.parent_id == id]
        run = self.states[id].run
        result = generators.result(self.random, task, own, list(self.states), run.request and run.request.reserved)
        if self.callers and (run.caller if self._over_http else run.is_served):
            return self.callers.with_own_calls(result)
        return self._totals.with_payments(result) if self._totals else result


def _stored_file(id):
    return FileRef(id, "chart.png", "image/png", 100, tokens=20)


def _run_states(state):
    return dict.fromkeys(state.queue, "queued") | ({state.run.id: state.run.state} if state.run else {})
