"""Permanently deleting conversations, an end user's conversations, and tenants.

The tables of runs have no foreign key constraints, so nothing cascades to them. This module deletes from each one.
"""

import logging
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from axes.models import AccessAttempt, AccessLog
from django.db import OperationalError, connection, transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Coalesce, Length

from handrail_server.agents.models import Agent, Memory
from handrail_server.runs import bulk
from handrail_server.runs.completions.models import Completion
from handrail_server.runs.engine.core.effects import WriteAudit
from handrail_server.runs.engine.core.ids import TaskId
from handrail_server.runs.engine.core.inputs import CancelRun
from handrail_server.runs.files import storage as file_storage
from handrail_server.runs.models import (
    Ask,
    Conversation,
    DirectCall,
    ErasedRun,
    Event,
    Feedback,
    File,
    McpSession,
    ModelCooldown,
    Prompt,
    Run,
    RunningTotal,
    Task,
    Usage,
)
from handrail_server.runs.queries import access
from handrail_server.runs.search import removal as search_removal
from handrail_server.runs.signals import deleting_runs
from handrail_server.runs.tasks.queue import ConversationRef
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command
from handrail_server.runs.writer.writer import commit
from handrail_server.tenants import audit, owner_actions
from handrail_server.tenants.audit_chain.appending import locked_chain
from handrail_server.tenants.audit_chain.removal import delete_log_of
from handrail_server.tenants.base.errors import Conflict
from handrail_server.tenants.models import Receipt, SignInLink, Tenant, User
from handrail_server.tenants.roles import Actor, Owner, Permission

logger = logging.getLogger(__name__)

_TREES_AT_ONCE = 50
_TREES_ON_THE_WRITER = 20
_RUNS_ON_THE_WRITER = 200
_ROWS_AT_ONCE = 2000
_CHARS_AT_ONCE = 4_000_000
_CHECKPOINT_TIMEOUT_MS = 50
_SCRUB_SECONDS = 1
_VACUUM_BYTES = 64 * 1024 * 1024


def delete_conversation(actor: Actor, agent: Agent, key: str) -> None:
    """Deletes a conversation with its runs, and with their children, events, asks and files."""
    actor.require(Permission.OPERATE)
    conversation = access.get_conversation(agent, key)
    commit(_DeleteConversation(actor, ConversationRef(actor.tenant.id, conversation.id, conversation.id)))
    purge_events(actor.tenant.id)
    search_removal.scrub(_SCRUB_SECONDS)
    truncate_sqlite_wal()


@dataclass
class _DeleteConversation(Command):
    actor: Actor
    conversation: ConversationRef = field()

    def __post_init__(self) -> None:
        self.tenant_id = self.actor.tenant.id

    def run(self, batch: Batch) -> int:
        state = batch.state(self.conversation)
        assert state.run
        if state.live_run:
            raise Conflict(f"Run {state.run.id} of this conversation is still live. Cancel it first.")
        batch.rows.flush()
        conversations, deleted = delete_trees([state.id])
        batch.forget(conversations)
        details = {"key": state.run.origin.conversation_key, "agent_id": state.agent_id, "runs": deleted}
        target, user = f"conversation:{state.id}", state.run.origin.user
        entry = WriteAudit(self.actor.name, "conversation.delete", target, details, state.run.id, user)
        batch.rows.audit(self.tenant_id, entry)
        batch.rows.touch(self.tenant_id, state.run.id)
        return state.run.id


def delete_conversations_of(tenant_id: int, user: str, by: str) -> None:
    """Deletes the conversations that an end user has now, and cancels their live runs in the name of `by`.

    The writer gets a few at a time, and other work has at least as long in between.
    """
    conversations = Conversation.objects.filter(tenant=tenant_id, user=user, key__isnull=False).order_by("-id")
    remaining = conversations.values_list("id", flat=True)
    while root_ids := list(remaining[:_TREES_ON_THE_WRITER]):
        root_ids = _with_few_runs(root_ids)
        began = time.monotonic()
        commit(_CancelAndDelete(tenant_id, root_ids, by))
        time.sleep(time.monotonic() - began)
        purge_events(tenant_id)
        remaining = conversations.filter(id__lt=root_ids[-1]).values_list("id", flat=True)


def _with_few_runs(root_ids: list[int]) -> list[int]:
    """The first of these trees, as many as the writer can delete quickly. A tree is never split."""
    while len(root_ids) > 1 and _runs_in(root_ids)[_RUNS_ON_THE_WRITER:].exists():
        root_ids = root_ids[: len(root_ids) // 2]
    return root_ids


def _runs_in(root_ids: Collection[int]) -> QuerySet[Run]:
    return Run.objects.filter(root_run_id__in=Run.objects.filter(conversation_id__in=root_ids).values("id"))


@dataclass
class _CancelAndDelete(Command):
    """Does both in one transaction, so that no message can start a run in between."""

    tenant_id: int
    root_ids: list[int]
    by: str

    def run(self, batch: Batch) -> int:
        trees = [tree for id in self.root_ids if batch.exists(tree := ConversationRef(self.tenant_id, id, id))]
        for tree in trees:
            state = batch.state(tree)
            assert state.run
            # The queued runs come first, because the end of the live run would start one.
            for run_id in [*state.queue, *([state.run.id] if state.live_run else [])]:
                batch.deliver(tree, CancelRun(run_id, self.by, force=True))
            batch.rows.touch(self.tenant_id, state.run.id)
        batch.rows.flush()
        conversations, deleted = delete_trees([tree.id for tree in trees])
        batch.forget(conversations)
        return deleted


def delete_trees(root_ids: Collection[int]) -> tuple[set[int], int]:
    """Deletes root conversations and their descendants. The caller must hold their locks.

    Returns the ids of the deleted conversations, and the number of deleted runs. The events become unreachable but are
    still stored, so call `purge_events` after the commit.
    """
    runs = _runs_in(root_ids)
    conversations = set(runs.values_list("conversation_id", flat=True))
    deleting_runs.send(Run, ids=runs.values("id"))
    erased = ErasedRun.objects.bulk_create(ErasedRun(id, tenant) for id, tenant in runs.values_list("id", "tenant_id"))
    file_storage.release(runs.values("id"))
    Ask.objects.filter(run__in=runs).delete()
    DirectCall.objects.filter(run_id__in=runs.values("id")).delete()
    Feedback.objects.filter(run__in=runs).delete()
    Completion.objects.filter(run_id__in=runs.values("id")).delete()
    McpSession.objects.filter(conversation_id__in=runs.values("conversation_id")).delete()
    Conversation.objects.filter(id__in=runs.values("conversation_id")).delete()
    deleted = runs.delete()[0]
    search_removal.delete_calls([run.id for run in erased])
    return conversations, deleted


def purge_events(tenant_id: int) -> None:
    """Deletes the events and search entries of a tenant's deleted runs, and the files and prompts that only they had.

    It uses short transactions. After each one it sleeps for as long as that took, so that others can use the database.
    """
    file_storage.purge_expired(tenant_id)
    erased = ErasedRun.objects.filter(tenant_id=tenant_id).order_by("id")
    while run_ids := list(erased.values_list("id", flat=True)[:_ROWS_AT_ONCE]):
        search_removal.delete_entries(run_ids)
        events = Event.objects.filter(run_id__in=run_ids)
        if end := _end_of_batch(events):
            events = events.filter(Q(run_id__lt=end.run_id) | Q(run_id=end.run_id, sequence__lt=end.sequence))
            run_ids = [id for id in run_ids if id < end.run_id]
        began = time.monotonic()
        with transaction.atomic():
            Prompt.objects.filter(conversation_id__in=events.filter(sequence=1).values("conversation_id")).delete()
            events.delete()
            erased.filter(id__in=run_ids).delete()
        if end:
            time.sleep(time.monotonic() - began)


def purge_abandoned_files(tenant_id: int) -> None:
    """Deletes the files that tools stored for runs that are gone. No result named them, so no run listed them."""
    waiting = File.objects.filter(tenant_id=tenant_id, expires_at__isnull=False, task_id__isnull=False)
    for id, task_id in list(waiting.values_list("id", "task_id")):
        if (task := TaskId.parse(task_id or "")) and not Run.objects.filter(id=task.run_id).exists():
            file_storage.expire(waiting.filter(id=id))
    file_storage.purge_expired(tenant_id)


class _EventKey(NamedTuple):
    run_id: int
    sequence: int


def _end_of_batch(events: QuerySet[Event]) -> _EventKey | None:
    """The first event that does not fit into one transaction, or None if all of them fit."""
    sized = events.annotate(size=Length("data") + Coalesce(Length("message"), 0)).order_by("run_id", "sequence")
    total = 0
    for count, (run_id, sequence, size) in enumerate(
        sized.values_list("run_id", "sequence", "size")[: _ROWS_AT_ONCE + 1].iterator(100)
    ):
        if count == _ROWS_AT_ONCE or total > _CHARS_AT_ONCE:
            return _EventKey(run_id, sequence)
        total += size
    return None


def begin_deleting_tenant(owner: Owner, id: int) -> Tenant:
    """Marks a suspended tenant as being deleted. After this, it can't be resumed."""
    with transaction.atomic():
        if (tenant := owner_actions.lock_tenant(owner, id)).suspended_at is None:
            raise Conflict(f"Suspend {tenant.slug} first. Deleting it can't be undone.")
        tenant.is_being_deleted = True
        tenant.save()
    return tenant


def delete_tenant(owner: Owner, id: int) -> Tenant:
    """Deletes a tenant and all of its data, in short transactions.

    If this is interrupted, the tenant stays suspended, and another call deletes the rest.
    """
    tenant = begin_deleting_tenant(owner, id)
    _delete_runs(id)
    delete_log_of(tenant, owner.name)
    delete_in_batches(Receipt.objects.filter(tenant=id))
    delete_in_batches(RunningTotal.objects.filter(tenant_id=id))
    with transaction.atomic():
        owner_actions.lock_tenant(owner, id)
        _delete_runs(id)  # A request that was already under way may have started another run.
        for table in (Task, Usage, Prompt, ModelCooldown, RunningTotal):
            table.objects.filter(tenant_id=id).delete()
        people = list(User.objects.select_for_update().filter(id__in=tenant.members.values("user"), is_owner=False))
        had_memories = Memory.objects.filter(tenant=id).exists()
        with locked_chain():  # Keeps an entry that commits at this moment from being chained before it is deleted.
            delete_log_of(tenant, owner.name)
            Tenant.objects.filter(id=id).delete()
        leaving = User.objects.filter(id__in=[user.id for user in people], memberships=None)
        for sign_ins in (AccessAttempt, AccessLog):
            sign_ins.objects.filter(username__in=leaving.values("email")).delete()
        if leaving.delete()[0]:
            # If no user is left, an old link for creating the first admin would work again.
            SignInLink.objects.filter(user=None).delete()
        audit.record_for_installation(owner.name, "tenant.delete", f"tenant:{id}", slug=tenant.slug)
    if had_memories:
        search_removal.scrub_memories()
    search_removal.scrub()
    truncate_sqlite_wal()
    return tenant


def vacuum_small_sqlite() -> None:
    """Rewrites SQLite's file, unless it has so much data that the writer would have to wait for long.

    SQLite zeroes a deleted row. But if it had moved that row between pages, an old page may still have a copy.
    """
    if bulk.on_postgres() or connection.in_atomic_block:
        return
    pages, free, size = (bulk.query(f"PRAGMA {name}")[0][0] for name in ("page_count", "freelist_count", "page_size"))
    if (pages - free) * size > _VACUUM_BYTES:
        logger.warning("SQLite's file is too large to vacuum while serving. It may keep fragments of erased rows.")
        return
    began = time.monotonic()
    try:
        bulk.query("VACUUM")
    except OperationalError as error:
        logger.warning("SQLite's file could not be vacuumed, so it may keep fragments of erased rows: %s", error)
    time.sleep(time.monotonic() - began)


def truncate_sqlite_wal(tries: int = 1) -> None:
    """Empties SQLite's write-ahead log, which still has copies of deleted data. Gives up if the log stays in use."""
    if bulk.on_postgres() or connection.in_atomic_block:
        return
    bulk.query("PRAGMA wal_checkpoint(PASSIVE)")  # This does most of the work, and does not block the writer.
    ((usual,),) = bulk.query("PRAGMA busy_timeout")
    bulk.query(f"PRAGMA busy_timeout = {_CHECKPOINT_TIMEOUT_MS}")
    try:
        while bulk.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0] and (tries := tries - 1):
            time.sleep(2 * _CHECKPOINT_TIMEOUT_MS / 1000)
    finally:
        bulk.query(f"PRAGMA busy_timeout = {usual}")


def _delete_runs(tenant_id: int) -> None:
    runs = Run.objects.filter(tenant=tenant_id).order_by("-id").values_list("conversation__root_id", flat=True)
    while root_ids := set(runs[:_TREES_AT_ONCE]):
        with transaction.atomic():
            # Lock the trees, so that no writer adds to one while it is being deleted.
            list(Conversation.objects.select_for_update().filter(id__in=root_ids).order_by("id").values_list("id"))
            delete_trees(root_ids)
    file_storage.expire(File.objects.filter(tenant_id=tenant_id))
    purge_events(tenant_id)


def delete_in_batches(rows: QuerySet[Any]) -> None:
    while rows.filter(pk__in=rows.values("pk")[:_ROWS_AT_ONCE]).delete()[0]:
        pass
