"""The local end of an upload or a download: opening what is sent, and saving what arrives."""

import io
import itertools
import mimetypes
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from handrail.client.records import StoredFile
from handrail.files import File
from handrail.text import clean_text

Source = str | os.PathLike[str] | bytes | IO[bytes] | File
"""What can be uploaded: a path, the content itself, a file that is open in binary mode, or a `File`."""
Attachment = StoredFile | str | os.PathLike[str] | File
"""A file for a message: an uploaded file, its id, or a `Path` or a `File` to upload first."""

_FILE_ID = re.compile(r"file_[\w-]+", re.ASCII)
_UNSAFE_IN_NAMES = re.compile(r'[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069/\\:*?"<>|]')
_MAX_STEM_BYTES, _MAX_SUFFIX_CHARS = 180, 16


class Upload(NamedTuple):
    """One part of a multipart body, in the order that httpx2 takes. `content` can be read again for a retry."""

    name: str
    content: IO[bytes]
    media_type: str


def open_upload(source: Source, name: str | None = None, media_type: str | None = None) -> Upload:
    """The caller must close the upload's `content`. An open file is read from its position, and is left open."""
    if isinstance(source, File):
        return Upload(clean_text(name or source.name), source.open(), media_type or source.media_type)
    path = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    if not (name := name or (Path(path).name if isinstance(path, str | os.PathLike) else None)):
        raise ValueError("this content has no file name. Pass one, such as name='invoice.pdf'")
    if isinstance(source, io.TextIOBase):
        raise TypeError(f"{name} is open as text. Open it in binary mode, with 'rb'")
    media_type = media_type or mimetypes.guess_type(name)[0] or "application/octet-stream"
    return Upload(clean_text(name), _rereadable(source), media_type)


def _rereadable(source: str | os.PathLike[str] | bytes | IO[bytes]) -> IO[bytes]:
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if not isinstance(source, str | os.PathLike):
        return _temporary_copy(source)
    if Path(source).is_file():
        return Path(source).open("rb")
    with Path(source).open("rb") as pipe:
        return _temporary_copy(pipe)


def _temporary_copy(stream: IO[bytes]) -> IO[bytes]:
    """A pipe can't be read twice, and a file from `gzip.open` doesn't know its length."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
    except BaseException:
        copy.close()
        raise
    return copy


def file_id(file: StoredFile | str) -> str:
    """A string is never taken for a path, so an id that a program passes on from its user can't name a local file."""
    if not (isinstance(file, str) or hasattr(file, "id")):
        raise TypeError(f"A file can't be given as {type(file).__name__}. Call upload() first, or pass a pathlib.Path")
    if not _FILE_ID.fullmatch(id := file if isinstance(file, str) else file.id):
        raise ValueError(f"{id!r} is not the id of a file. For a local file, call upload() or pass a pathlib.Path")
    return id


class PartialFile(NamedTuple):
    path: Path
    content: IO[bytes]
    destination: Path

    def finish(self, name: str) -> Path:
        """Moves the file to its destination. If that is a folder, the file gets a name like `name`."""
        self.content.close()
        return self.path.replace(claim_path(self.destination, name) if self.destination.is_dir() else self.destination)


@contextmanager
def partial_file(destination: Path) -> Iterator[PartialFile]:
    """A temporary file beside the destination, so that a download that fails leaves no half of a file."""
    folder = destination if destination.is_dir() else destination.parent
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder} to save the file in.")
    path = folder / f".handrail-{secrets.token_hex(8)}.part"
    try:
        with path.open("xb") as content:
            yield PartialFile(path, content, destination)
    finally:
        path.unlink(missing_ok=True)


def claim_path(folder: Path, name: str) -> Path:
    """Creates an empty file in the folder, with a name like `name` that no other file has.

    A model or a tool may have chosen the name. So it can't lead out of the folder, or make a hidden file.
    """
    safe = Path(_UNSAFE_IN_NAMES.sub("_", name).strip(". ") or "file")
    stem, suffix = safe.stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore"), safe.suffix[:_MAX_SUFFIX_CHARS]
    numbers = itertools.count(2)
    path = folder / f"{stem}{suffix}"
    while True:
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            path = folder / f"{stem}-{next(numbers)}{suffix}"
        else:
            return path
