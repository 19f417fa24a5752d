"""`File`: a file that a tool takes as an argument or returns."""

import io
import logging
import mimetypes
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

from handrail.wire import FILE_FORMAT, MIB, FileRef

logger = logging.getLogger("handrail")

MAX_MEGAPIXELS = {"image/jpeg": 64, "image/png": 36, "image/gif": 36, "image/webp": 16}
"""The largest picture that a model is shown. The formats differ in how much memory a pixel takes to decode."""

known_files: ContextVar[Mapping[str, "File"]] = ContextVar("known_files")
"""The files that the current call's arguments may name, by id. The worker sets this before it validates them."""
file_serializer: ContextVar[Callable[["File"], Any]] = ContextVar("file_serializer")
"""Gives the JSON value for each file in a result. The worker sets this to find the files that it must upload."""


class File:
    """A file with a name. A tool can return one, or take one as an argument, which the model gives by its id.

        File("out/report.pdf")
        File(b"item,total\\nLamp,49\\n", name="totals.csv")

    The content is copied at once, so the original may then be changed or deleted. Content over 1 MiB is kept in a
    temporary file, and not in memory.

    Args:
        source: A path, bytes, or a binary stream, which is read from its current position.
        name: The name that people and the model see. It is required unless the source has a name.
        media_type: The default is guessed from the name.
    """

    id: str | None = None
    """The file's id on the server. It is None for a file that your program made."""

    def __init__(
        self, source: str | os.PathLike[str] | bytes | IO[bytes], name: str | None = None, media_type: str | None = None
    ) -> None:
        if isinstance(source, str) and "\n" in source:
            raise ValueError("A str is taken as a path. To make a file from text, write File(text.encode(), name=...)")
        if isinstance(source, io.TextIOBase):
            raise TypeError("A File needs a binary stream. Open it with the mode 'rb'")
        path = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
        self.name: str = name or (Path(path).name if isinstance(path, str | os.PathLike) else "")
        if not self.name:
            raise ValueError("The file needs a name. Pass one, such as name='report.csv'")
        self.media_type: str = media_type or mimetypes.guess_type(self.name)[0] or "application/octet-stream"
        self._content = tempfile.SpooledTemporaryFile(MIB)  # noqa: SIM115  It is closed with this object.
        self._lock = threading.Lock()
        weakref.finalize(self, self._content.close)
        if isinstance(source, str | os.PathLike):
            with open(source, "rb") as stream:
                shutil.copyfileobj(stream, self._content)
        elif isinstance(source, bytes | bytearray | memoryview):
            self._content.write(source)
        else:
            shutil.copyfileobj(source, self._content)
        self.size: int = self._content.tell()

    def open(self) -> BinaryIO:
        """A new binary stream over the content, for reading and seeking."""
        return io.BufferedReader(_Reader(self))

    def read(self) -> bytes:
        """The whole content."""
        return self._read_at(0, self.size)

    def text(self, encoding: str | None = None) -> str:
        """The content as text. By default the encoding is detected, and a warning is logged if it had to be guessed.

        Raises ValueError if the content is binary, such as a renamed spreadsheet.
        """
        if encoding:
            return self.read().decode(encoding)
        try:
            text, caveat = decode_text(self.read())
        except UnicodeDecodeError:
            raise ValueError(f"The file {self.name!r} is binary, and can't be read as text") from None
        if caveat:
            logger.warning("The file %r is not Unicode. %s.", self.name, caveat)
        return text

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes the content to `path`, for a library that takes only paths. Returns that path."""
        with self.open() as source, open(path, "wb") as target:
            shutil.copyfileobj(source, target)
        return Path(path)

    def __repr__(self) -> str:
        return f"File({self.name!r}, {self.media_type}, {self.size} bytes)"

    def __deepcopy__(self, memo: object) -> "File":
        return self  # The content never changes, and an open file can't be copied.

    def _append(self, chunk: bytes) -> None:
        """Adds to a file that is being downloaded, and that nobody reads yet."""
        self.size += self._content.write(chunk)

    def _read_at(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._content.seek(offset)
            return self._content.read(size)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        by_id = core_schema.no_info_after_validator_function(_known_file, core_schema.str_schema())
        return core_schema.json_or_python_schema(
            json_schema=by_id,
            python_schema=core_schema.no_info_plain_validator_function(_file_or_known_file),
            serialization=core_schema.plain_serializer_function_ser_schema(_serialize_field),
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        return {"type": "string", "format": FILE_FORMAT}


def serialize_file(file: File) -> Any:
    """The JSON value that stands for the file in a result."""
    if serializer := file_serializer.get(None):
        return serializer(file)
    return describe_file(file) if file.id else f"[Not stored: {file.name}. A file can't be returned from here.]"


def describe_file(file: File | FileRef) -> dict[str, Any]:
    return {"id": file.id, "name": file.name, "media_type": file.media_type, "size": file.size}


class DecodedText(NamedTuple):
    text: str
    caveat: str
    """What to tell the reader if the encoding is a guess. Empty for Unicode, which is read exactly."""


def decode_text(content: bytes) -> DecodedText:
    """Raises UnicodeDecodeError if the content is binary."""
    import chardet

    found = chardet.detect(content, max_bytes=max(len(content), 1), encoding_era=chardet.EncodingEra.MODERN_WEB)
    # chardet names no encoding for binary content, but also none for a log with colour codes, which is valid UTF-8.
    encoding = found["encoding"] or "utf-8"
    is_exact = encoding.lower().startswith(("utf", "ascii"))
    caveat = "" if is_exact else f"Its encoding was guessed to be {encoding}, so some symbols may be wrong"
    return DecodedText(content.decode(encoding, "replace" if found["encoding"] else "strict"), caveat)


def _serialize_field(value: object) -> Any:
    if not isinstance(value, File):  # pydantic tries each member of a union in turn.
        from pydantic_core import PydanticSerializationUnexpectedValue

        raise PydanticSerializationUnexpectedValue("Expected a File")
    return serialize_file(value)


def _known_file(file_id: str) -> File:
    if (file := known_files.get({}).get(file_id)) is None:
        raise ValueError(f"{file_id[:100]!r} is not the id of a file in this conversation")
    return file


def _file_or_known_file(value: object) -> File:
    if isinstance(value, File):
        return value
    if isinstance(value, str):
        return _known_file(value)
    raise ValueError("it must be a File, or the id of one")


class _Reader(io.RawIOBase):
    """Reads a file's content from a position of its own, so that several readers don't disturb each other."""

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        start = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._file.size}[whence]
        self._position = max(start + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        chunk = self._file._read_at(self._position, len(buffer))
        buffer[: len(chunk)] = chunk
        self._position += len(chunk)
        return len(chunk)
