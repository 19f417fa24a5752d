"""Takes one eval forward: it closes finished cases, opens the next ones, and queues their calls.

A pass first reads and computes, with no lock. It then stores everything in one short transaction, if the eval's
`revision` has not changed meanwhile. So any node can make the next pass, and a crash loses nothing. A pass handles only
the few open cases, so its cost doesn't grow with the size of the eval.
"""

import logging
import random
import secrets
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import msgspec
from django.db import transaction
from django.db.models import F
from msgspec.structs import replace

from handrail.wire import Failure
from handrail_server.agents.config.cache import current_config, definition_at
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.definition import Definition, Retry
from handrail_server.policies.schema import Policy
from handrail_server.runs import bulk
from handrail_server.runs.database_errors import is_temporary
from handrail_server.runs.engine.model import retries
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.evals import judge
from handrail_server.runs.evals.drafts import Draft, Plan, Unplannable
from handrail_server.runs.evals.models import Eval, EvalCall, EvalCase, withdraw_queued
from handrail_server.runs.evals.recordings import REPLAYABLE, StateCache, Step, why_not_replayable
from handrail_server.runs.evals.review import CaseResult, CaseReview
from handrail_server.runs.evals.schema import EvalTotals, Variant
from handrail_server.runs.evals.suites.schema import read_checks
from handrail_server.runs.models import Prompt as StoredPrompt
from handrail_server.runs.models import Run, Task
from handrail_server.runs.queries.usage import spent_this_month
from handrail_server.runs.tasks.queue import EVAL_TASK_PREFIX, QueuedTask, Route
from handrail_server.runs.writer.commands import internal_fault
from handrail_server.tenants.base import clock, pubsub
from handrail_server.tenants.base.money import format_dollars

logger = logging.getLogger(__name__)

MAX_CALLS_IN_FLIGHT = 8
"""For each eval."""
_CALLS_AHEAD = 2 * MAX_CALLS_IN_FLIGHT
_MAX_OPEN_CASES = 32
_PRIORITY = -2
"""Lower than that of any run's task."""
_MAX_WAIT_MS = 300_000
"""The longest wait before a retry, whatever the provider or the agent's settings ask for."""

State = EvalCall.State
_UNFINISHED = (State.WAITING, State.SENT, State.FAILED)
_CALL_COLUMNS = ("state", "task_id", "reserved", "tokens", "due_at", "failures", "failure", "needs_fewer_tokens")
"""The columns of a call that a pass may change."""


@dataclass
class _Changes:
    """What a pass will store."""

    cases: dict[int, EvalCase] = field(default_factory=dict)
    new_calls: list[EvalCall] = field(default_factory=list)
    calls: dict[int, EvalCall] = field(default_factory=dict)
    tasks: list[tuple[EvalCall, Plan]] = field(default_factory=list)
    settled_cost: int = 0
    settled_tokens: int = 0
    ending: tuple[Eval.Status, str | None] | None = None

    def __bool__(self) -> bool:
        return bool(self.cases or self.new_calls or self.calls or self.tasks or self.ending)


class Replay:
    """One eval on one node. Between passes it keeps only caches."""

    def __init__(self) -> None:
        self._config: Config | None = None
        self._drafts: dict[Variant, Draft] = {}
        self._states = StateCache()
        self._steps: dict[int, dict[int, Step]] = {}
        """By open case, its recorded steps by number."""

    def advance(self, eval: Eval) -> float | None:
        """Makes one pass. Returns the seconds until another has work, or None if only a result can bring work."""
        config = current_config(eval.tenant_id)
        if config.suspended or config.pauses.of("tenant"):
            return None
        self._begin(eval, config)
        is_capped_only_by_cost = eval.max_cost is not None and eval.max_total_tokens is None
        if error := unpriced_error(config, models_of(eval), needs_prices=is_capped_only_by_cost):
            self._changes.ending = Eval.Status.FAILED, error
        else:
            self._decide_retries()
            self._continue_cases()
            self._open_next()
            self._queue_calls()
            if self._totals.done == eval.case_count:
                self._changes.ending = Eval.Status.COMPLETED, None
        if self._changes:
            self._store()
            return None if self._changes.tasks else 0
        due = [call.due_at for call in self._calls() if call.state == State.WAITING and call.due_at > self._now]
        return (min(due) - self._now) / 1000 if due else None

    def _begin(self, eval: Eval, config: Config) -> None:
        self._eval, self._now, self._changes = eval, clock.now_ms(), _Changes()
        self._totals = EvalTotals.model_validate(eval.totals)
        if config is not self._config:
            self._config, self._drafts = config, _drafts_of(eval, config)
        unspent = None
        if config.monthly_budget is not None:
            unspent = max(config.monthly_budget - spent_this_month(eval.tenant_id, self._now), 0)
        for draft in self._drafts.values():
            draft.world.now, draft.world.unspent = self._now, unspent
        self._open = {case.id: case for case in eval.cases.filter(status=EvalCase.Status.OPEN).order_by("id")}
        self._steps = {id: steps for id, steps in self._steps.items() if id in self._open}
        self._of_case: defaultdict[int, list[EvalCall]] = defaultdict(list)
        """By open case, its calls that have not ended."""
        calls = EvalCall.objects.filter(case__in=list(self._open), state__in=_UNFINISHED)
        for call in calls.order_by("case", "id"):
            self._of_case[call.case_id].append(call)
        # Costs are read last. A call that ends in between then counts twice against the cap, but is never missed.
        sql = "SELECT case_id, sum(cost), sum(tokens) FROM evals_evalcall WHERE case_id IN (...) GROUP BY case_id"
        sums = list(bulk.query_in(sql, list(self._open)))
        self._costs = Counter({id: int(cost) for id, cost, _ in sums})
        self._tokens = Counter({id: int(tokens) for id, _, tokens in sums})

    def _calls(self) -> list[EvalCall]:
        return [call for calls in self._of_case.values() for call in calls]

    # Cases

    def _continue_cases(self) -> None:
        """Gives each open case the calls for its next steps, or its judge's questions, or else closes it."""
        for case in list(self._open.values()):
            if (steps := self._steps_of(case)) is None:
                continue
            self._add_next_steps(case, steps)
            if self._of_case[case.id]:
                continue
            checks = read_checks(case.checks)
            review = CaseReview(list(steps.values()), case.calls.all(), self._drafts, self._eval.ignore, checks)
            try:
                if self._eval.judge and (questions := review.questions()):
                    for role, step, text in questions[: 4 * _CALLS_AHEAD]:
                        self._add_call(case, role, step, self._eval.judge, text)
                else:
                    self._close(case, review.result())
            except Exception as error:
                self._fail_on_fault(case, error)

    def _open_next(self) -> None:
        """Opens cases until there are enough calls to keep the workers busy."""
        if len(self._calls()) >= _CALLS_AHEAD or (room := _MAX_OPEN_CASES - len(self._open)) <= 0:
            return
        pending = self._eval.cases.filter(status=EvalCase.Status.PENDING).order_by("id")
        for case in pending[: min(room, _CALLS_AHEAD)]:
            case.status = EvalCase.Status.OPEN
            self._open[case.id] = self._changes.cases[case.id] = case
            if steps := self._steps_of(case):
                self._add_next_steps(case, steps)
            if len(self._calls()) >= _CALLS_AHEAD:
                return

    def _add_next_steps(self, case: EvalCase, steps: dict[int, Step]) -> None:
        """A run can have thousands of steps, so they get their calls a few at a time."""
        for number in (number for number in steps if number > case.last_step):
            if len(self._of_case[case.id]) >= _CALLS_AHEAD:
                return
            case.last_step, self._changes.cases[case.id] = number, case
            for variant, draft in self._drafts.items():
                self._add_call(case, variant, number, draft.model)

    def _steps_of(self, case: EvalCase) -> dict[int, Step] | None:
        """The case's recording. If there is none, this closes the case with the reason."""
        if case.id not in self._steps:
            runs = Run.objects.filter(tenant=self._eval.tenant_id, id=case.run_id).defer("user_message", "output")
            if (run := runs.filter(REPLAYABLE, agent=self._eval.agent_id).first()) is None:
                self._fail(case, why_not_replayable(runs.first(), case.run_id, self._eval.agent_id))
                return None
            case.last_sequence = case.last_sequence or run.last_sequence
            try:
                self._steps[case.id] = {step.number: step for step in self._states.steps_of(run, case.last_sequence)}
            except Exception as error:
                self._fail_on_fault(case, error)
                return None
        return self._steps[case.id]

    def _fail_on_fault(self, case: EvalCase, error: Exception) -> None:
        if is_temporary(error):
            raise error
        logger.error("Run %s could not be replayed", case.run_id, exc_info=error, extra={"run_id": case.run_id})
        self._fail(case, internal_fault(error).error)

    def _fail(self, case: EvalCase, error: str) -> None:
        self._close(case, CaseResult("error", "error" if self._eval.control_model else None, error, None))

    def _close(self, case: EvalCase, result: CaseResult) -> None:
        case.status, case.error = EvalCase.Status.DONE, result.error
        case.outcome, case.control_outcome = result.outcome, result.control_outcome
        case.report = result.report and result.report.model_dump()
        self._totals.add(result.outcome, result.control_outcome, result.report)
        self._changes.cases[case.id] = self._open.pop(case.id)
        self._changes.settled_cost += self._costs[case.id]
        self._changes.settled_tokens += self._tokens[case.id]
        self._of_case.pop(case.id, None)

    # Calls

    def _add_call(self, case: EvalCase, role: str, step: int, model: str, question: str | None = None) -> None:
        call = EvalCall(case=case, role=role, step=step, model=model, question=question)
        self._changes.new_calls.append(call)
        self._of_case[case.id].append(call)

    def _decide_retries(self) -> None:
        """As in a run, except that a call never goes to a fallback, and a failure starts no cooldown."""
        for call in self._calls():
            if call.state == State.WAITING and call.losses >= retries.MAX_LOSSES:
                self._abandon(call, f"The model call was lost with its worker {retries.MAX_LOSSES} times.")
            elif call.state == State.FAILED:
                failure, draft = msgspec.convert(call.failure, Failure), self._draft_for(call)
                rules = draft.definition.retry if draft else Retry()
                self._changes.calls[call.id], call.state = call, State.WAITING
                if draft and not call.needs_fewer_tokens and draft.rejects_max_tokens(failure):
                    call.needs_fewer_tokens = True
                elif retries.is_transient(failure, rules) and call.failures < rules.max_retries:
                    delay = retries.backoff_ms(rules, call.failures, random.random())
                    call.due_at = self._now + min(max(delay, retries.retry_after_ms(failure)), _MAX_WAIT_MS)
                    call.failures += 1
                else:
                    tries = f" (after {call.failures + 1} attempts)" if call.failures else ""
                    self._abandon(call, failure.error + tries)

    def _abandon(self, call: EvalCall, error: str) -> None:
        call.state, call.failure = State.ABANDONED, {"error": error}
        if call.id:
            self._changes.calls[call.id] = call

    def _draft_for(self, call: EvalCall) -> Draft | None:
        return next((draft for variant, draft in self._drafts.items() if variant == call.role), None)

    def _queue_calls(self) -> None:
        calls, cap = self._calls(), self._eval.max_cost
        sent = [call for call in calls if call.state == State.SENT]
        waiting = [call for call in calls if call.state == State.WAITING]
        spent = self._eval.settled_cost + self._costs.total()
        reserved, in_flight = self._eval.reserved_for_discarded + sum(call.reserved for call in sent), len(sent)
        tokens, token_cap = self._eval.settled_tokens + self._tokens.total(), self._eval.max_total_tokens
        room = self._room_by_model(waiting)
        for call in waiting:
            if in_flight >= MAX_CALLS_IN_FLIGHT:
                return
            if call.due_at > self._now or room[call.model] <= 0:
                continue
            if (plan := self._plan(call, None if cap is None else max(cap - spent, 0))) is None:
                continue
            cost, most_tokens, error = plan.work.reserved.cost or 0, plan.work.reserved.amount.max_tokens, None
            if cap is not None and cost and spent + reserved + cost > cap:
                error = _cap_error(cap, spent, cost)
            elif token_cap is not None and tokens + most_tokens > token_cap:
                error = _token_cap_error(token_cap, tokens, most_tokens)
            if error:
                # The calls that are under way may leave room, and a case that has just ended must be counted first.
                if not (in_flight or reserved or self._changes):
                    self._changes.ending = Eval.Status.CAPPED, error
                return
            call.state, call.reserved, call.due_at = State.SENT, cost, self._now
            call.tokens, tokens = call.tokens + most_tokens, tokens + most_tokens
            call.task_id = f"{EVAL_TASK_PREFIX}{secrets.token_hex(12)}"
            self._changes.tasks.append((call, plan))
            if call.id:
                self._changes.calls[call.id] = call
            reserved, in_flight, room[call.model] = reserved + cost, in_flight + 1, room[call.model] - 1

    def _room_by_model(self, waiting: list[EvalCall]) -> dict[str, int]:
        """How many more calls each model may get. The rest of a provider's capacity is left to live runs."""
        assert self._config
        room = dict.fromkeys((call.model for call in waiting), MAX_CALLS_IN_FLIGHT)
        for model in room:
            if (entry := self._config.models.get(model)) and entry.max_concurrency:
                of_tenant = Task.objects.filter(tenant_id=self._eval.tenant_id, name=model, priority=_PRIORITY)
                room[model] = max(entry.max_concurrency // 2, 1) - of_tenant.count()
        for call in waiting:
            if call.due_at > self._now and retries.status_of(msgspec.convert(call.failure, Failure)) == 429:
                room[call.model] = 0
        return room

    def _plan(self, call: EvalCall, allowance: int | None) -> Plan | None:
        """None if the call can't be made. The call has then been abandoned, or its case closed."""
        if call.case_id not in self._open or (steps := self._steps_of(self._open[call.case_id])) is None:
            return None
        if (draft := self._draft_for(call)) is None:
            return judge.plan(self._drafts["draft"].world, self._eval.agent_id, call.model, call.question or "")
        state = steps[call.step].before
        assert state
        try:
            return draft.plan(state, call.step, allowance=allowance, fewer_tokens=call.needs_fewer_tokens)
        except Unplannable as error:
            self._abandon(call, str(error))
        except Exception as error:
            if is_temporary(error):
                raise
            logger.exception("A call of eval %s could not be planned", self._eval.id)
            self._abandon(call, internal_fault(error).error)
        return None

    # Storing

    def _store(self) -> None:
        eval, changes, at = self._eval, self._changes, clock.to_datetime(self._now)
        ending = dict(zip(("status", "error"), changes.ending, strict=True), ended_at=at) if changes.ending else {}
        with transaction.atomic():
            if not Eval.objects.filter(id=eval.id, revision=eval.revision, status=Eval.Status.RUNNING).update(
                revision=F("revision") + 1,
                settled_cost=F("settled_cost") + changes.settled_cost,
                settled_tokens=F("settled_tokens") + changes.settled_tokens,
                totals=self._totals.model_dump(),
                updated_at=at,
                **ending,
            ):
                self._steps.clear()
                return
            for case in changes.cases.values():
                case.save(force_update=True)
            if done := [id for id, case in changes.cases.items() if eval.judge and case.status == EvalCase.Status.DONE]:
                EvalCall.objects.filter(case__in=done).exclude(question=None).update(question=None)
            EvalCall.objects.bulk_create(changes.new_calls)
            for call in changes.calls.values():
                call.save(update_fields=_CALL_COLUMNS)
            self._store_tasks()
            if ending:
                withdraw_queued(eval.open_calls)
        topics: set[pubsub.Topic] = {"evals", "tasks"} if changes.tasks else {"evals"}
        pubsub.publish(pubsub.Changed(eval.tenant_id, frozenset(topics)))

    def _store_tasks(self) -> None:
        config, tasks, tenant_id = self._config, [], self._eval.tenant_id
        assert config
        prompts: dict[str, Prompt] = {}
        for call, (work, prompt) in self._changes.tasks:
            assert call.task_id
            price, stamp = config.model_spec(call.model).price, config.stamp(call.model)
            work = replace(work, eval_id=self._eval.id, call_id=call.id, price=price, stamp=stamp)
            task = QueuedTask(call.task_id, Route(tenant_id, "model", call.model), work, priority=_PRIORITY)
            # The conversation's id lets the worker fetch the files of the history.
            tasks.append(task.to_row(None, bulk.timestamp(self._now)) | {"conversation_id": work.conversation_id})
            prompts[prompt.digest] = prompt
        rows = [prompt.to_row(tenant_id) for prompt in prompts.values()]
        bulk.insert(StoredPrompt, rows, skip_existing=True)
        bulk.insert(Task, tasks)


def models_of(eval: Eval) -> list[str]:
    return [model for model in (eval.model, eval.control_model, eval.judge) if model]


def unpriced_error(config: Config, models: list[str], *, needs_prices: bool) -> str | None:
    """A model without a price can't be held to an amount of money."""
    unpriced = next((model for model in models if config.model_spec(model).price_source == "unpriced"), None)
    if unpriced is None or not (needs_prices or config.monthly_budget is not None):
        return None
    return (
        f"The model '{unpriced}' is unpriced, and the {'eval has a cap' if needs_prices else 'tenant has a budget'}. "
        "Give a vault model `input_usd_per_mtok` and `output_usd_per_mtok`: 0 if it is free. "
        "The installation's owner prices a worker's model."
    )


def _drafts_of(eval: Eval, config: Config) -> dict[Variant, Draft]:
    policy = None if eval.policy is None else Policy.model_validate(eval.policy)
    drafts: dict[Variant, Draft] = {
        "draft": Draft(config, eval.agent_id, Definition.model_validate(eval.definition), eval.model, policy)
    }
    if eval.control_model:
        current = definition_at(config.agents[eval.agent_id], eval.agent_version)
        drafts["control"] = Draft(config, eval.agent_id, current, eval.control_model)
    return drafts


def _cap_error(cap: int, spent: int, cost: int) -> str:
    return (
        f"The eval has spent {format_dollars(spent)} of its cap of {format_dollars(cap)}, and its next call could cost "
        f"{format_dollars(cost)}. Start it again with a higher `max_cost_usd`."
    )


def _token_cap_error(cap: int, used: int, most: int) -> str:
    return (
        f"The eval has used {used:,} of its {cap:,} tokens, and its next call could take {most:,}. It has this cap "
        "because a model is unpriced. Give the model a price, which is 0 if it is free, and start the eval again."
    )
