"""The engine in a world of its own, where a seeded die plays the models, the workers, the people and the clock."""

import contextlib
import itertools
import random
from collections import defaultdict, deque

import msgspec

from agents.config import AgentConfig, Config
from agents.definition import Definition
from handrail.wire import ApprovalRequired, Deferred, Failure, ModelReply, ProposedCall, Tool, ToolReply, to_json
from policies.schema import Layer, Policy
from runs import event_log, models
from runs.engine import effects as fx
from runs.engine import inputs as i
from runs.engine.decide import decide
from runs.engine.state import OnResult, State
from runs.engine.task_ids import TaskId
from tenants.limits import Limits
from tenants.refusals import Refusal

POLICIES = [{}, {"max_depth": 1}, {"mode": "allowlist", "allowed_agents": [1, 2]}, {"child_humans": "never"}]
RULES = [
    [],
    [{"tool": "pay", "verdict": "ask", "expires_after": 20, "valid_for": 2}],
    [{"tool": "@side_effect", "verdict": "deny", "after_calls": 2}, {"tool": "launch_agent", "verdict": "ask"}],
]
TOOLS = [Tool("read"), Tool("pay", side_effect=True), Tool("put", side_effect=True, idempotent=True)]
FAILURES = [Failure("Down", "transport"), Failure("Slow", "http", 429, 5), Failure("Bad", "http", 400)]


class Simulation:
    """It is also the engine's World."""

    limits = Limits(live_runs_per_tree=12)

    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.now = 1_000_000
        agents = {id: self._agent(id) for id in (1, 2, 3)}
        self.config = Config(1, "acme", 1, agents, {}, "model", {tool.name: tool for tool in TOOLS})
        self.states = {id: State(id, self.dice.choice(list(agents))) for id in (1, 2)}
        self.events = defaultdict(list)
        """By conversation, each with its run, as read back from storage."""
        self.tasks, self.held, self.asks, self.prompts = {}, set(), {}, {}
        self.requests = []
        self._task_ids = set()
        self._past = []
        self._ids = itertools.count(10)

    def _agent(self, id):
        order = self.dice.choice(["in_order", "parallel"])
        definition = Definition(name=f"agent{id}", max_steps=self.dice.choice([2, 4, 6]), side_effects=order)
        policy = Policy.model_validate({"subagents": self.dice.choice(POLICIES), "rules": self.dice.choice(RULES)})
        return AgentConfig(id, 1, definition, (Layer(f"agent:agent{id}", policy),))

    def new_id(self, of):
        return next(self._ids)

    def new_secret(self):
        return self.dice.randbytes(8).hex()

    def jitter(self):
        return self.dice.random()

    def definition(self, agent_id, version):
        return self.config.agents[agent_id].definition

    def prompt(self, digest):
        return self.prompts[digest]

    def is_out(self, task_id):
        return task_id in self.held

    def secret_of(self, run_id):
        logs = itertools.chain(*self.events.values())
        return next(event.origin.secret for run, event in logs if run == run_id)

    def admit_run(self, root_run_id):
        return sum(run.origin.root_run_id == root_run_id for _, run in self.live()) < self.limits.live_runs_per_tree

    def live(self):
        return [(id, state.run) for id, state in self.states.items() if state.live_run]

    def commit(self, conversation_id, input):
        """One transaction. The state goes through its stored form, as it would after a crash."""
        self._past.append((conversation_id, input))
        pending = deque([(conversation_id, input)])
        with contextlib.suppress(Refusal):
            while pending:
                id, input = pending[0]
                decision = decide(self.states[id], input, self)
                pending.popleft()
                self.states[id] = msgspec.json.decode(to_json(decision.state), type=State)
                for run_id, event in decision.events:
                    row = models.Event(**event_log.to_row(event, id, run_id, 0, ""))
                    self.events[id].append((run_id, event_log.from_row(row)))
                for effect in decision.effects:
                    self._carry_out(id, effect, pending)
        assert not pending or (len(pending) == 1 and id == conversation_id), "a refusal came half-way"

    def _carry_out(self, id, effect, pending):
        match effect:
            case fx.StartTask():
                assert effect.task_id not in self._task_ids, "a task id is used twice"
                self._task_ids.add(effect.task_id)
                self.tasks[effect.task_id] = id
                if isinstance(effect.work, fx.ModelWork):
                    self.requests.append((id, effect.work, self.transcript(id, effect.work.turn)))
            case fx.DropTask():
                del self.tasks[effect.task_id]
            case fx.KeepPrompt():
                self.prompts[effect.prompt.digest] = effect.prompt
            case fx.OpenAsk():
                self.asks[effect.asked.ask_id] = id
            case fx.CloseAsk():
                del self.asks[effect.closed.ask_id]
            case fx.Launch():
                self.states[effect.child_id] = State(effect.child_id, effect.agent_id)
                pending.append((effect.child_id, effect.start))
            case fx.Send():
                pending.append((effect.conversation_id, effect.input))

    def transcript(self, id, last_turn):
        said = [event for _, event in self.events[id] if hasattr(event, "place") and event.place.turn <= last_turn]
        said.sort(key=lambda event: (event.place.turn, event.place.slot))
        return msgspec.to_builtins([event.message for event in said])

    def disturb(self):
        moves = [self.progress] * 10 + [self.take_task] * 3 + [self.send, self.send, self.repeat, self.repeat]
        self.dice.choice([*moves, self.lose_task, self.lose_task, self.late_result, self.cancel])()

    def progress(self):
        """One of the things that runs are waiting for happens. False if they wait for nothing."""
        timers = [(run.wake_at, id) for id, run in self.live() if run.wake_at]
        moves = [(self.end_task, task) for task in self.tasks] + [(self.settle, ask) for ask in self.asks]
        deferred = [(id, run, call) for id, run in self.live() for call in run.calls if call.on == OnResult()]
        moves += [(self.bring_result, (id, TaskId.of(run, call))) for id, run, call in deferred]
        if moves := moves + [(self.tick, timer) for timer in timers]:
            move, subject = self.dice.choice(moves)
            move(subject)
        return bool(moves)

    def send(self):
        self.commit(self.dice.choice((1, 2)), i.Start(self.new_id("run"), "Go", "key", "message"))

    def take_task(self):
        if self.tasks:
            self.held.add(self.dice.choice(list(self.tasks)))

    def end_task(self, task_id):
        self.held.add(task_id)
        task = TaskId.parse(task_id)
        self.commit(self.tasks[task_id], i.TaskEnded(task, self._result(task)))

    def bring_result(self, deferred):
        self.commit(deferred[0], i.TaskEnded(deferred[1], ToolReply("At last")))

    def lose_task(self):
        if self.tasks:
            task_id = self.dice.choice(list(self.tasks))
            cause = self.dice.choice(["worker", "worker", "node", "unsent"])
            self.commit(self.tasks[task_id], i.TaskMissing(TaskId.parse(task_id), cause))

    def late_result(self):
        if lost := [(id, input.task) for id, input in self._past if isinstance(input, i.TaskMissing)]:
            id, task = self.dice.choice(lost)
            self.commit(id, i.TaskEnded(task, self._result(task)))

    def repeat(self):
        """Messages are left out: the writer's receipts keep those from coming twice."""
        if past := [(id, input) for id, input in self._past if not isinstance(input, i.Start)]:
            self.commit(*self.dice.choice(past))

    def settle(self, ask_id):
        outcome = self.dice.choice(["answered", "answered", "approved", "denied"])
        text, edit = self.dice.choice(["yes", "maybe"]), self.dice.choice([None, None, {"amount": 1}])
        self.commit(self.asks[ask_id], i.Settle(ask_id, outcome, text, "someone", "admin", arguments=edit))

    def tick(self, timer):
        self.now = max(self.now, timer[0])
        self.commit(timer[1], i.Tick())

    def cancel(self):
        if live := self.live():
            id, run = self.dice.choice(live)
            self.commit(id, i.Cancel(run.id, "someone", force=self.dice.random() < 0.4))

    def _result(self, task):
        roll = self.dice.random()
        if roll < 0.15:
            return self.dice.choice(FAILURES)
        if not task.is_model_call:
            return self.dice.choice([ToolReply("Fine")] * 4 + [ApprovalRequired(), Deferred()])
        return ModelReply("Done") if roll < 0.35 else ModelReply("", tuple(self._calls(self.dice.randint(0, 4))))

    def _calls(self, count):
        launches = [("launch_agent", {"agent_name": f"agent{n}", "message": "Part"}) for n in (1, 2, 3, 4)]
        questions = [{}, {"choices": ["yes", "no"]}, {"timeout_seconds": 9}]
        calls = launches + [("ask_human", {"question": "Well?", **more}) for more in questions]
        calls += [(tool.name, {}) for tool in TOOLS] + [("pay", '{"a":'), ("un known", {}), ("wait", {})]
        calls += [("wait", {"seconds": 3}), ("list_agents", None)]
        return [ProposedCall(*call) for call in self.dice.choices(calls, k=count)]
