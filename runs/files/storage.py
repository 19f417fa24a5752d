"""Stores a file's content in chunks, reads it back, and deletes it. No step holds a whole file in memory.

A file that no run lists has an `expires_at`. After that time it can't be read, and `purge_expired` deletes it.
"""

import hashlib
import secrets
from collections.abc import Collection, Iterator
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.core.files.uploadedfile import UploadedFile
from django.db import transaction
from django.db.models import Q, QuerySet

from handrail_server.runs.files import media
from handrail_server.runs.models import File, FileChunk, RunFile
from handrail_server.tenants.base import clock
from handrail_server.tenants.base.errors import Invalid, NotFound, TooLarge

CHUNK_BYTES = 256 * 1024
UNATTACHED_FOR = timedelta(hours=24)

_LONG_AGO = clock.to_datetime(0)


def readable(tenant_id: int) -> QuerySet[File]:
    return File.objects.filter(Q(expires_at=None) | Q(expires_at__gt=clock.now()), tenant_id=tenant_id)


def digest_of(upload: "UploadedFile[bytes]") -> str:
    digest = hashlib.sha256()
    for chunk in upload.chunks(CHUNK_BYTES):
        digest.update(chunk)
    return digest.hexdigest()


def describe(tenant_id: int, upload: "UploadedFile[bytes]", uploaded_by: str, task_id: str | None = None) -> File:
    """Checks the upload, and returns its row, which is not saved yet."""
    name, size = media.safe_name(upload.name or ""), upload.size or 0
    if not size:
        raise Invalid.field("file", f"'{name}' is empty")
    if size > settings.LIMITS.file_bytes:
        raise TooLarge(f"The file '{name}' is too large: it has {size} bytes, and {settings.LIMITS.describe_file()}.")
    assert upload.file
    type, tokens = media.identify(tenant_id, upload.file, size, name, upload.content_type or "")
    return File(
        id=f"file_{secrets.token_hex(12)}",
        tenant_id=tenant_id,
        name=name,
        media_type=type,
        size=size,
        tokens=tokens,
        sha256=digest_of(upload),
        uploaded_by=uploaded_by,
        task_id=task_id,
        inserted_at=clock.now(),
        expires_at=clock.now() + UNATTACHED_FOR,
    )


def write(file: File, upload: "UploadedFile[bytes]") -> None:
    """Stores the content of a saved row. Each chunk is a transaction, so that a large file doesn't hold up the writer.

    Nobody knows the file's id before this returns, so nobody can read half of it.
    """
    upload.seek(0)
    try:
        for number, data in enumerate(iter(lambda: upload.read(CHUNK_BYTES), b"")):
            FileChunk.objects.create(file_id=file.id, number=number, data=data)
    except Exception:
        expire(File.objects.filter(id=file.id))
        raise


def read(file: File) -> Iterator[bytes]:
    """Each chunk is a query of its own, so a slow reader keeps no cursor open."""
    for number in range(-(-file.size // CHUNK_BYTES)):
        chunk = FileChunk.objects.filter(file_id=file.id, number=number).values_list("data", flat=True)
        if not (found := list(chunk)):
            raise NotFound(f"The content of {file.id} is gone.")
        yield bytes(found[0])


def is_intact(file: File) -> bool:
    digest = hashlib.sha256()
    try:
        for chunk in read(file):
            digest.update(chunk)
    except NotFound:
        return False
    return digest.hexdigest() == file.sha256


def lock(tenant_id: int, ids: Collection[str]) -> dict[str, File]:
    """Those of the files that exist, by id. They can't be deleted until the transaction ends."""
    return {file.id: file for file in readable(tenant_id).filter(id__in=ids).order_by("id").select_for_update()}


def expire(files: QuerySet[File]) -> int:
    return files.update(expires_at=_LONG_AGO)


def release(run_ids: QuerySet[Any, Any]) -> None:
    """For runs that are being deleted. Their files expire at once, unless another run lists them too."""
    listed = RunFile.objects.filter(run_id__in=run_ids)
    files = File.objects.filter(id__in=listed.values("file_id"))
    # With the locks, two deletions can't each leave a shared file to the other, and a fork can't take one meanwhile.
    if list(files.order_by("id").select_for_update().values_list("id")):
        others = RunFile.objects.filter(file_id__in=listed.values("file_id")).exclude(run_id__in=run_ids)
        expire(files.exclude(id__in=others.values("file_id")))
        listed.delete()


def purge_expired(tenant_id: int | None = None) -> None:
    """Deletes the expired files of one tenant or of all, each in a transaction of its own."""
    expired = File.objects.filter(expires_at__lte=clock.now())
    if tenant_id is not None:
        expired = expired.filter(tenant_id=tenant_id)
    for id in list(expired.values_list("id", flat=True)):
        with transaction.atomic():
            if list(expired.filter(id=id).select_for_update().values_list("id")):
                FileChunk.objects.filter(file_id=id).delete()
                File.objects.filter(id=id).delete()
