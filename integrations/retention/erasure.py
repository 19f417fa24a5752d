"""Erases an end user: their conversations, memories and prompts, and what receipts and the audit log hold about them.

An erasure takes many short transactions. The first stores a `PendingErasure`, and the last deletes it. Each step in
between can be repeated, so after a crash another request or any node's pruner does the rest.
"""

import logging
import time
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Annotated, Any

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from pydantic import Field

from handrail_server.agents.models import Memory
from handrail_server.integrations.notifications.models import Delivery
from handrail_server.runs.actions import deletion
from handrail_server.runs.engine.core.state import LIVE_STATES
from handrail_server.runs.engine.limits import user_budgets
from handrail_server.runs.evals.models import EvalCall, EvalCase, discard_calls
from handrail_server.runs.files import storage
from handrail_server.runs.models import Ask, Conversation, File, PendingErasure, Prompt, Run, RunFile, RunningTotal
from handrail_server.runs.search import indexer
from handrail_server.runs.search import removal as search_removal
from handrail_server.runs.search.models import ToolCall
from handrail_server.tenants.audit_chain import digests
from handrail_server.tenants.audit_chain.appending import locked_chain
from handrail_server.tenants.audit_chain.removal import erase_details
from handrail_server.tenants.base import idempotency, pubsub
from handrail_server.tenants.base.encryption import decrypt_key
from handrail_server.tenants.base.end_users import EndUser
from handrail_server.tenants.base.errors import Conflict, RequestError
from handrail_server.tenants.base.schemas import ResponseSchema, StrictSchema, parse
from handrail_server.tenants.keys import user_tokens
from handrail_server.tenants.models import AuditChain, AuditEntry, Role, Tenant, UserToken
from handrail_server.tenants.roles import Actor, Permission

logger = logging.getLogger(__name__)

_ROWS_AT_ONCE = 200
_PASSES = 5
"""How often an erasure starts again because new data about the user has arrived meanwhile."""
_CHECKPOINT_TRIES = 20


class HeldCounts(ResponseSchema):
    conversations: Annotated[int, Field(description="With forks and retries, and without children.")]
    runs: Annotated[int, Field(description="With children.")]
    live_runs: Annotated[int, Field(description="The runs that have not ended.")]
    asks: int
    calls: Annotated[int, Field(description="The tool calls that are in the search index.")]
    files: Annotated[int, Field(description="The files that only this user's runs have.")]
    shared_files: Annotated[int, Field(description="The files that stay, because someone else's run has them too.")]
    memories: int
    notifications: int
    audit_entries: Annotated[int, Field(description="The entries whose details are erased. The entries stay.")]


class Erasure(HeldCounts):
    dry_run: bool
    audit_target: Annotated[
        str, Field(description="The `target` of this user's exports and erasures in the audit log.")
    ]
    erased_at: Annotated[datetime | None, Field(description="When the user was last erased, if the audit log says.")]
    unfinished: Annotated[bool, Field(description="An erasure has begun, and is still under way or was interrupted.")]


class _Named(StrictSchema):
    user: EndUser


@dataclass(frozen=True)
class HeldData:
    """The rows that are about one end user of one tenant."""

    tenant_id: int
    user: str

    def __post_init__(self) -> None:
        parse(_Named, {"user": self.user})

    @property
    def conversations(self) -> QuerySet[Conversation]:
        return Conversation.objects.filter(tenant=self.tenant_id, user=self.user)

    @property
    def runs(self) -> QuerySet[Run]:
        return Run.objects.filter(tenant=self.tenant_id, user=self.user)

    @property
    def files(self) -> QuerySet[File]:
        return File.objects.filter(id__in=RunFile.objects.filter(run_id__in=self.runs.values("id")).values("file_id"))

    @property
    def unattached_uploads(self) -> QuerySet[File]:
        """The files that the user's tokens have uploaded, and that no message has taken."""
        uploader = user_tokens.uploader_name(Tenant.objects.get(id=self.tenant_id), self.user)
        return storage.readable(self.tenant_id).filter(expires_at__isnull=False, uploaded_by=uploader)

    @property
    def memories(self) -> QuerySet[Memory]:
        return Memory.objects.filter(tenant=self.tenant_id, user=self.user)

    @property
    def prompts(self) -> QuerySet[Prompt]:
        return Prompt.objects.filter(tenant_id=self.tenant_id, user=self.user)

    @property
    def spending(self) -> QuerySet[RunningTotal]:
        """The totals of the user's budgets."""
        prefix = user_budgets.key_prefix(Tenant.objects.get(id=self.tenant_id).digest_key, self.user)
        return RunningTotal.objects.filter(tenant_id=self.tenant_id, id__startswith=prefix)

    @property
    def audit_entries(self) -> QuerySet[AuditEntry]:
        return AuditEntry.objects.filter(tenant=self.tenant_id, user=self.user)

    @property
    def pending(self) -> QuerySet[PendingErasure]:
        return PendingErasure.objects.filter(tenant=self.tenant_id, user=self.user)

    def audit_target(self) -> str:
        """Names the user by a digest under the audit chain's key, which outlasts a rotation of the vault keys."""
        if row := AuditChain.objects.first():
            key = decrypt_key(row.sealed_key)
        else:
            with locked_chain() as chain:
                key = chain.key
        return f"end_user:{digests.of_end_user(key, self.tenant_id, self.user)}"

    def count(self) -> HeldCounts:
        indexer.catch_up(self.tenant_id)
        run_ids = self.runs.values("id")
        elsewhere = RunFile.objects.filter(file_id=OuterRef("id")).exclude(run_id__in=run_ids)
        return HeldCounts(
            conversations=self.conversations.filter(key__isnull=False).count(),
            runs=self.runs.count(),
            live_runs=self.runs.filter(ended_at=None, state__in=LIVE_STATES).count(),
            asks=Ask.objects.filter(run__in=run_ids).count(),
            calls=ToolCall.objects.filter(tenant_id=self.tenant_id, user=self.user).count(),
            files=self.files.exclude(Exists(elsewhere)).count() + self.unattached_uploads.count(),
            shared_files=self.files.filter(Exists(elsewhere)).count(),
            memories=self.memories.count(),
            notifications=Delivery.objects.filter(run_id__in=run_ids).count(),
            audit_entries=self.audit_entries.count(),
        )


def preview(actor: Actor, user: str) -> Erasure:
    """Counts what an erasure would remove, and says whether there has been one."""
    actor.require(Permission.INSPECT)
    held = HeldData(actor.tenant.id, user)
    return _report(held, held.count(), dry_run=True)


def erase(actor: Actor, user: str, *, force: bool = False) -> Erasure:
    """Returns what was held when the erasure began. Once it has begun, it also takes whatever arrives until its end."""
    actor.require(Permission.ADMINISTER)
    held = HeldData(actor.tenant.id, user)
    held.audit_target()  # Without the chain's key the erasure could not end, so it must not begin.
    if (pending := held.pending.first()) is None:
        if (counts := held.count()).live_runs and not force:
            raise Conflict(
                f"This user has live runs ({counts.live_runs}), so nothing was erased. "
                "Wait until they end, or erase with `force`, which cancels them.",
                live_runs=counts.live_runs,
            )
        begun = {"actor": actor.name, "counts": counts.model_dump()}
        pending, _ = PendingErasure.objects.get_or_create(tenant=actor.tenant, user=user, defaults=begun)
    _finish(pending)
    return _report(held, HeldCounts(**pending.counts), dry_run=False)


def finish_pending() -> None:
    """Finishes the erasures that were interrupted. It does no harm if one of them is still under way elsewhere."""
    for pending in PendingErasure.objects.filter(tenant__is_being_deleted=False):
        try:
            _finish(pending)
        except RequestError as error:
            logger.warning("Erasure %s is not finished, and will be tried again: %s", pending.id, error.message)


def _report(held: HeldData, counts: HeldCounts, *, dry_run: bool) -> Erasure:
    target = held.audit_target()
    erasures = AuditEntry.objects.filter(tenant=held.tenant_id, target=target, action="end_user.erase")
    return Erasure(
        **counts.model_dump(),
        dry_run=dry_run,
        audit_target=target,
        erased_at=erasures.order_by("-id").values_list("inserted_at", flat=True).first(),
        unfinished=held.pending.exists(),
    )


def _finish(pending: PendingErasure) -> None:
    held, actor = HeldData(pending.tenant_id, pending.user), Actor(pending.tenant, Role.ADMIN, pending.actor)
    for _ in range(_PASSES):
        user_tokens.revoke_tokens_of(held.tenant_id, held.user)
        deletion.delete_conversations_of(held.tenant_id, held.user, actor.name)
        storage.expire(held.unattached_uploads)
        storage.purge_expired(held.tenant_id)
        held.spending.delete()
        _delete_memories(held)
        _delete_leftovers(held)
        _erase_most_audit_details(actor, held)
        if _close(actor, held, pending):
            break
    else:
        raise Conflict(
            "Messages for this user keep arriving, so the erasure is not finished. Stop them, and erase again."
        )
    pubsub.publish(pubsub.Changed(held.tenant_id, frozenset({"runs", "asks"})))
    deletion.vacuum_small_sqlite()
    deletion.truncate_sqlite_wal(_CHECKPOINT_TRIES)


def _delete_memories(held: HeldData) -> None:
    began = time.monotonic()
    while Memory.objects.filter(id__in=held.memories.values("id")[:_ROWS_AT_ONCE]).delete()[0]:
        time.sleep(time.monotonic() - began)
        began = time.monotonic()
    search_removal.scrub_memories()


def _delete_leftovers(held: HeldData) -> None:
    """Deletes what outlasts a run. Most of it no longer says whose it was, so this covers all of the tenant's."""
    deletion.purge_events(held.tenant_id)
    deletion.purge_abandoned_files(held.tenant_id)
    search_removal.scrub()
    # A reminder can be queued just after its run was deleted.
    about_runs = Delivery.objects.filter(tenant=held.tenant_id, run_id__isnull=False)
    if orphans := list(about_runs.exclude(Exists(Run.objects.filter(id=OuterRef("run_id")))).values_list("id")):
        Delivery.objects.filter(id__in=[id for (id,) in orphans]).delete()
    # So can a call of an eval that was started at that moment.
    with transaction.atomic():
        cases = EvalCase.objects.filter(eval__tenant=held.tenant_id)
        cases = cases.filter(Exists(EvalCall.objects.filter(case=OuterRef("id"))))
        discard_calls(cases.exclude(Exists(Run.objects.filter(id=OuterRef("run_id")))))
    idempotency.erase_replies(held.tenant_id, partial(_is_about_erased_data, held.user))


def _is_about_erased_data(user: str, reply: Any) -> bool:
    match reply:
        case {"data": {"user": owner}} | {"token": _, "user": owner}:  # A memory or a token.
            return bool(owner == user)
        case {"id": str(id), "media_type": _}:  # An upload, whose name may be personal.
            return not File.objects.filter(id=id).exists()
    return False


def _erase_most_audit_details(actor: Actor, held: HeldData) -> None:
    """Leaves no more entries than one short transaction can erase. The chain needs a record for each transaction."""
    while len(ids := list(held.audit_entries.values_list("id", flat=True)[: _ROWS_AT_ONCE + 1])) > _ROWS_AT_ONCE:
        began = time.monotonic()
        erase_details(actor, AuditEntry.objects.filter(id__in=ids[:-1]), "end_user.erase_part", held.audit_target())
        time.sleep(time.monotonic() - began)


def _close(actor: Actor, held: HeldData, pending: PendingErasure) -> bool:
    """Ends the erasure and records it. Returns False if more about the user has arrived, which must go first."""
    target = held.audit_target()
    with transaction.atomic():
        if not held.pending.filter(id=pending.id).select_for_update().first():
            return True  # Another request or node has just ended it.
        # Prompts go last and in one statement, so that a conversation that has begun meanwhile keeps its own.
        held.prompts.filter(~Exists(held.conversations)).delete()
        has_token = UserToken.objects.filter(tenant=held.tenant_id, user=held.user).exists()
        if has_token or held.conversations.exists() or held.memories.exists():
            return False
        held.pending.delete()
        counts = {name: count for name, count in pending.counts.items() if name != "audit_entries"}
        erase_details(actor, held.audit_entries, "end_user.erase", target, **counts)
    return True
