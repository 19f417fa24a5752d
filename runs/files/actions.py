"""Uploading, reading, attaching and deleting files: for people and programs, and for the worker that holds a task."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
from django.conf import settings
from django.core.files.uploadedfile import UploadedFile
from django.db import transaction
from django.db.models import Count, Sum

from handrail.wire import SERVED_AGENT, FileRef
from handrail_server.agents.config.cache import current_config
from handrail_server.runs.engine.core.effects import ToolWork
from handrail_server.runs.engine.core.ids import TaskId
from handrail_server.runs.engine.core.state import State
from handrail_server.runs.files import storage
from handrail_server.runs.models import File, Holder, Run, RunFile, Task
from handrail_server.runs.tasks.queue import Pool, Route
from handrail_server.tenants import audit
from handrail_server.tenants.base.errors import Conflict, Forbidden, Invalid, NotFound, TooLarge
from handrail_server.tenants.keys.user_tokens import UPLOADER_PREFIX, Token
from handrail_server.tenants.roles import Actor, Permission

_NO_SUCH_FILE = "This tenant has no file with that id. An upload expires if no message takes it within 24 hours."
_NO_SUCH_TASK = "No worker with this key holds that task. It may have ended, or have been cancelled."


def upload_file(actor: Actor, upload: "UploadedFile[bytes]") -> File:
    """Stores a file, which expires unless a message takes it."""
    _record(actor, "file.upload", file := store_file(actor, upload))
    return file


def store_file(actor: Actor, upload: "UploadedFile[bytes]") -> File:
    """Like `upload_file`, for a file that comes inside a message. Like the message, it gets no audit entry."""
    actor.require(Permission.SEND)
    file, limits = storage.describe(actor.tenant.id, upload, actor.name), settings.LIMITS
    file.save(force_insert=True)  # Saved before it is counted, so that simultaneous uploads count each other.
    unattached = storage.readable(actor.tenant.id).filter(expires_at__isnull=False, task_id=None)
    unattached = unattached.exclude(uploaded_by__startswith=UPLOADER_PREFIX)
    for limit, used in unattached.aggregate(unattached_bytes=Sum("size"), unattached_files=Count("id")).items():
        if used > getattr(limits, limit):
            file.delete()
            raise TooLarge(
                f"This tenant has too many uploads that no message has taken ({limits.describe(limit)}). "
                "Attach or delete some, or wait until they expire."
            )
    storage.write(file, upload)
    return file


def upload_for_user(token: Token, upload: "UploadedFile[bytes]") -> File:
    """Tokens' uploads are counted apart from those of keys and members, and one user gets only a little of the room.

    They are not audited, because any visitor could then fill the log by uploading and deleting.
    """
    if token.user is None:
        return store_file(replace(token.actor, name=token.uploader), upload)
    file, limits = storage.describe(token.tenant.id, upload, token.uploader), settings.LIMITS
    file.save(force_insert=True)
    unattached = storage.readable(token.tenant.id).filter(expires_at__isnull=False)
    for files, max_count, max_bytes in (
        (unattached.filter(uploaded_by=token.uploader), limits.files_per_message, 2 * limits.file_bytes),
        (unattached.filter(uploaded_by__startswith=UPLOADER_PREFIX), limits.unattached_files, limits.unattached_bytes),
    ):
        used = files.aggregate(count=Count("id"), bytes=Sum("size", default=0))
        if used["count"] > max_count or used["bytes"] > max_bytes:
            file.delete()
            raise TooLarge("Too many uploads wait for a message. Attach or delete some, or wait until they expire.")
    storage.write(file, upload)
    return file


def get_file(actor: Actor, id: str) -> File:
    """An id can't be guessed, and uploads are not listed. So a caller knows only its own files and those of runs."""
    actor.require(Permission.READ)
    return _find(actor.tenant.id, id)


def delete_file(actor: Actor, id: str) -> None:
    """Deletes an upload that no message has taken. Deleting someone else's needs the permission to operate."""
    actor.require(Permission.SEND)
    if (file := _find(actor.tenant.id, id)).uploaded_by != actor.name:
        actor.require(Permission.OPERATE)
    with transaction.atomic():
        _expire_unattached(file)
        _record(actor, "file.delete", file)
    storage.purge_expired(file.tenant_id)


def delete_unattached(file: File) -> None:
    """Deletes a token's upload, with no audit entry. The caller has checked that the file is that user's."""
    _expire_unattached(file)
    storage.purge_expired(file.tenant_id)


def attachments(tenant_id: int, ids: Sequence[str]) -> tuple[FileRef, ...]:
    """The files that a message names. Call it on the writer, where it keeps them from expiring before the commit."""
    if not ids:
        return ()
    if len(ids := list(dict.fromkeys(ids))) > settings.LIMITS.files_per_message:
        raise Invalid.field("files", f"has {len(ids)} files, and {settings.LIMITS.describe('files_per_message')}")
    found = storage.lock(tenant_id, ids)
    if missing := [id for id in ids if id not in found]:
        raise Invalid.field("files", f"{missing[0][:100]!r} is unknown. {_NO_SUCH_FILE}")
    return tuple(found[id].ref for id in ids)


def get_task_file(pool: Pool, task_id: str, file_id: str) -> File:
    """A model call may read its conversation's files, and a tool call only those that its arguments name."""
    if (task := _held_task(pool, task_id)) is None:
        raise NotFound(_NO_SUCH_TASK)
    if task.kind == "tool" and task.run_id:
        may_read = any(file.id == file_id for file in msgspec.json.decode(task.work, type=ToolWork).files)
    else:
        may_read = RunFile.objects.filter(conversation_id=task.conversation_id or 0, file_id=file_id).exists()
    if not may_read:
        raise NotFound("This task was given no file with that id.")
    return _find(task.tenant_id, file_id)


def upload_task_file(pool: Pool, task_id: str, upload: "UploadedFile[bytes]") -> File:
    """Stores a file for the result of a tool or a served agent. It expires unless that result names it."""
    task = _held_task(pool, task_id) or _lost_task(pool, task_id)
    if task is None:
        raise NotFound(_NO_SUCH_TASK)
    if task.run_id is None or not (task.kind == "tool" or task.name.startswith(SERVED_AGENT)):
        raise Forbidden("Only a tool call or a served agent can store a file.")
    file, limits = storage.describe(task.tenant_id, upload, f"tool:{task.name}", task.id), settings.LIMITS
    file.save(force_insert=True)
    if (
        storage.readable(task.tenant_id).filter(expires_at__isnull=False, task_id=task.id).count()
        > limits.files_per_message
    ):
        file.delete()
        raise TooLarge(f"This call has stored too many files ({limits.describe('files_per_message')}).")
    storage.write(file, upload)
    return file


def _expire_unattached(file: File) -> None:
    if not storage.expire(File.objects.filter(id=file.id, expires_at__isnull=False)):
        raise Conflict("This file belongs to a conversation, and is deleted with it.")


def _record(actor: Actor, action: str, file: File) -> None:
    """The name is left out. It may be personal, and an upload has no end user by which an erasure could find it."""
    audit.record(actor, action, f"file:{file.id}", media_type=file.media_type, size=file.size)


def _find(tenant_id: int, id: str) -> File:
    if (file := storage.readable(tenant_id).filter(id=id).first()) is None:
        raise NotFound(_NO_SUCH_FILE)
    return file


def _held_task(pool: Pool, task_id: str) -> Task | None:
    """The task, if a worker of the caller's pool holds it. Only that worker was sent the task's signed id."""
    task = Task.objects.filter(id=task_id).first()
    holder = Holder.objects.filter(id=task.holder_id).first() if task and task.holder_id else None
    return task if holder and holder.pool == pool else None


def _lost_task(pool: Pool, task_id: str) -> Task | None:
    """An unsaved row for an attempt that has timed out or lost its lease, if its late result would still be taken.

    As with that result, the id's signature shows that the worker was sent the task. A hosted worker's is never taken.
    """
    if pool == "hosted" or (id := TaskId.parse(task_id)) is None or Task.objects.filter(id=str(id)).exists():
        return None
    found = Run.objects.filter(id=id.run_id).values_list("tenant_id", "conversation__state").first()
    if found is None or (run := msgspec.json.decode(found[1], type=State).live_run) is None:
        return None
    if (call := run.call(id.subject)) and call.takes_result:
        latest, route = TaskId.of(run, call), Route(found[0], "tool", call.name)
    elif run.request:
        latest, route = TaskId.of(run), Route(found[0], "model", run.model)
    else:
        return None
    # The signature doesn't cover the attempt, and each attempt may store `files_per_message` files.
    was_sent = id.key == latest.key and 1 <= id.attempt <= latest.attempt
    if not was_sent or pool not in route.pools(current_config(route.tenant_id)):
        return None
    return Task(id=str(id), tenant_id=route.tenant_id, kind=route.kind, name=route.name, run_id=run.id)
