"""The tables of evals and suites. They hold no history: a case names its run, and a call names a step of that run."""

from collections import defaultdict
from typing import Any

from django.db import models
from django.db.models import Exists, F, OuterRef, Q, QuerySet, Sum
from django.dispatch import receiver

from handrail_server.agents.models import Agent
from handrail_server.runs.models import Run, Task
from handrail_server.runs.signals import deleting_runs
from handrail_server.tenants.fields import JSONText
from handrail_server.tenants.models import Tenant, Timestamped


class Suite(Timestamped):
    tenant = models.ForeignKey(Tenant, models.CASCADE, db_index=False)
    agent = models.ForeignKey(Agent, models.CASCADE)
    name = models.CharField(max_length=100)
    judge = models.CharField(max_length=100, null=True)
    max_cost = models.BigIntegerField(null=True)
    """In nanodollars, for each eval."""

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "name"], name="suite_name_once")]


class SuiteRun(Timestamped):
    """One run in a suite. It is deleted with the run."""

    suite = models.ForeignKey(Suite, models.CASCADE, db_index=False, related_name="runs")
    run_id = models.BigIntegerField(db_index=True)
    conversation_id = models.BigIntegerField(db_index=True)
    """Retention spares this conversation, because a replay needs the earlier runs too."""
    checks = JSONText()
    """A list of `Check`s."""
    check_count = models.PositiveSmallIntegerField()
    added_by = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["suite", "run_id"], name="suite_run_once")]


class Eval(models.Model):
    class Status(models.TextChoices):
        RUNNING = "running"
        COMPLETED = "completed"
        CANCELLED = "cancelled"
        CAPPED = "capped"
        FAILED = "failed"

    tenant = models.ForeignKey(Tenant, models.CASCADE, db_index=False)
    agent = models.ForeignKey(Agent, models.CASCADE)
    agent_version = models.PositiveIntegerField()
    """The version that the draft is based on, which is also the control."""
    suite = models.ForeignKey(Suite, models.SET_NULL, null=True, related_name="evals")
    suite_name = models.CharField(max_length=100, null=True)
    """As it was at the start. It outlasts the suite."""
    changes = JSONText()
    definition = JSONText()
    """The draft's whole `Definition`."""
    policy = JSONText(null=True)
    """The draft's policy in its stored form. None if the draft leaves the policy alone."""
    model = models.CharField(max_length=100)
    control_model = models.CharField(max_length=100, null=True)
    """None if there is no control."""
    judge = models.CharField(max_length=100, null=True)
    ignore = JSONText()
    max_cost = models.BigIntegerField(null=True)
    """In nanodollars. None if all of its models are unpriced."""
    max_total_tokens = models.BigIntegerField(null=True)
    """The cap that an eval has if any of its models is unpriced."""
    estimate = JSONText()
    """An `EvalEstimate`."""
    case_count = models.PositiveIntegerField()
    status = models.CharField(max_length=16, choices=Status, default=Status.RUNNING)
    error = models.TextField(null=True)
    totals = JSONText()
    """The `EvalTotals` of the cases that are done."""
    settled_cost = models.BigIntegerField(default=0)
    """In nanodollars: the cost of all calls except those of open cases. See `spent`."""
    settled_tokens = models.BigIntegerField(default=0)
    """The `tokens` of the same calls."""
    reserved_for_discarded = models.BigIntegerField(default=0)
    """In nanodollars: the reservations of calls that were discarded with their run while a worker had them."""
    revision = models.PositiveBigIntegerField(default=0)
    """Raised with each change. A node stores its work only if this is still the number that it read beforehand."""
    started_by = models.TextField()
    ci_key_id = models.BigIntegerField(null=True)
    """The `ci` key that started it, if one did. The names of keys can repeat."""
    inserted_at = models.DateTimeField()
    updated_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["tenant", "-id"], name="eval_newest"),
            models.Index(fields=["tenant"], condition=Q(status="running"), name="eval_running"),
        ]

    @property
    def open_calls(self) -> "QuerySet[EvalCall]":
        return EvalCall.objects.filter(case__in=self.cases.filter(status=EvalCase.Status.OPEN))

    def spent(self) -> int:
        """What its calls have been charged. The writer charges a call's own row, so it never waits for this one."""
        return self.settled_cost + _sum("cost", self.open_calls)


class EvalCase(models.Model):
    """One past run in an eval."""

    class Status(models.TextChoices):
        PENDING = "pending"
        OPEN = "open"
        DONE = "done"

    eval = models.ForeignKey(Eval, models.CASCADE, db_index=False, related_name="cases")
    run_id = models.BigIntegerField(db_index=True)
    """The run may be gone, or may never have existed."""
    status = models.CharField(max_length=8, choices=Status, default=Status.PENDING)
    last_sequence = models.PositiveIntegerField(null=True)
    """The run's last event when the case was opened. A run that goes on afterwards doesn't change the case."""
    last_step = models.PositiveIntegerField(default=0)
    """The steps up to this one have their calls."""
    checks = JSONText(null=True)
    """The run's `Check`s when the eval started. None without a suite, and once the run is deleted."""
    outcome = models.CharField(max_length=8, null=True)
    control_outcome = models.CharField(max_length=8, null=True)
    error = models.TextField(null=True)
    report = JSONText(null=True)
    """A `CaseReport`. None until the case is done, if it could not be replayed, and once its run is deleted."""

    class Meta:
        constraints = [models.UniqueConstraint(fields=["eval", "run_id"], name="eval_case_once")]
        indexes = [models.Index(fields=["eval", "status", "id"], name="eval_case_by_status")]


class EvalCall(models.Model):
    """One model call of a case, over all of its attempts."""

    class State(models.TextChoices):
        WAITING = "waiting"
        SENT = "sent"  # It has a task. Only the writer changes such a row.
        FAILED = "failed"  # The attempt failed, and the runner has yet to decide about another.
        ANSWERED = "answered"
        ABANDONED = "abandoned"

    case = models.ForeignKey(EvalCase, models.CASCADE, db_index=False, related_name="calls")
    role = models.CharField(max_length=16)
    """`draft` or `control` for a replayed step. Any other role is a question to the judge."""
    step = models.PositiveIntegerField()
    model = models.CharField(max_length=100)
    question = models.TextField(null=True)
    """What the judge is asked. It is cleared once the case is done."""
    state = models.CharField(max_length=10, choices=State, default=State.WAITING)
    task_id = models.CharField(max_length=80, null=True)
    reserved = models.BigIntegerField(default=0)
    """In nanodollars: what the attempt that is under way can cost."""
    due_at = models.BigIntegerField(default=0)
    """In milliseconds since 1970: when a waiting call may be sent, or when a sent call was queued."""
    failures = models.PositiveSmallIntegerField(default=0)
    losses = models.PositiveSmallIntegerField(default=0)
    needs_fewer_tokens = models.BooleanField(default=False)
    """The provider has rejected the default `max_tokens`."""
    failure = JSONText(null=True)
    """The latest attempt's `Failure`."""
    reply = JSONText(null=True)
    """A `runs.evals.comparison.Reply`."""
    cost = models.BigIntegerField(default=0)
    """In nanodollars, for all attempts."""
    tokens = models.BigIntegerField(default=0)
    """Of all attempts. One that is under way counts with its worst case."""

    class Meta:
        constraints = [models.UniqueConstraint(fields=["case", "role", "step"], name="eval_call_once")]


def _sum(column: str, calls: QuerySet[EvalCall]) -> int:
    return int(calls.aggregate(total=Sum(column, default=0))["total"])


def withdraw_queued(calls: QuerySet[EvalCall]) -> None:
    """Deletes the calls' tasks that no worker has. The others end by themselves, and are charged what they used."""
    Task.objects.filter(id__in=calls.filter(state=EvalCall.State.SENT).values("task_id"), holder_id=None).delete()


def discard_calls(cases: QuerySet[EvalCase]) -> None:
    """Deletes all text that these cases hold. An open case starts again, and so finds that its run is gone."""
    by_eval = defaultdict(list)
    for eval_id, id in cases.order_by("eval").values_list("eval_id", "id"):
        by_eval[eval_id].append(id)
    for eval_id, ids in by_eval.items():
        row, own = Eval.objects.filter(id=eval_id), EvalCase.objects.filter(id__in=ids)
        row.update(revision=F("revision") + 1)
        unsettled = EvalCall.objects.filter(case__in=own.filter(status=EvalCase.Status.OPEN))
        withdraw_queued(unsettled)
        list(unsettled.select_for_update().values_list("id"))  # No charge may arrive between the sums and the deletion.
        under_way = unsettled.filter(Exists(Task.objects.filter(id=OuterRef("task_id"))))
        row.update(
            settled_cost=F("settled_cost") + _sum("cost", unsettled),
            settled_tokens=F("settled_tokens") + _sum("tokens", unsettled),
            reserved_for_discarded=F("reserved_for_discarded") + _sum("reserved", under_way),
        )
        EvalCall.objects.filter(case__in=own).delete()
        own.filter(status=EvalCase.Status.OPEN).update(status=EvalCase.Status.PENDING, last_step=0)
        own.update(checks=None)
        done = own.filter(status=EvalCase.Status.DONE)
        done.update(report=None, error="The run has been deleted since, and with it the details of this case.")


@receiver(deleting_runs)
def _forget_runs(sender: type[Run], ids: QuerySet[Run], **_: Any) -> None:
    # This waits for an eval that is copying these checks, so the next statement finds that eval's cases.
    SuiteRun.objects.filter(run_id__in=ids).delete()
    discard_calls(EvalCase.objects.filter(run_id__in=ids))
