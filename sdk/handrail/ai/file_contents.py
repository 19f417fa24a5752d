"""Fetches the files that a model is to be shown, and converts each to pydantic-ai's content.

Every step of a conversation sends its files again, so the converted content is cached.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from pydantic_ai.messages import BinaryContent

from handrail.files import MAX_MEGAPIXELS, File, decode_text
from handrail.text import clean_text
from handrail.wire import MIB, AssistantMessage, FileRef, ModelTask
from handrail.worker.task_files import fetch_file

Content = BinaryContent | str
Contents = Mapping[str, Content]
"""The content of each shown file, by the file's id."""

_converters = ThreadPoolExecutor(2, "handrail-file")
"""Few threads, because decoding one large picture can take hundreds of megabytes."""


class ContentCache:
    """The most recently used contents, up to `max_bytes` in total. A stored file never changes."""

    def __init__(self, max_bytes: int = 128 * MIB) -> None:
        self._contents: OrderedDict[str, Content] = OrderedDict()
        self._max_bytes = max_bytes
        self._bytes = 0

    def get(self, file_id: str) -> Content | None:
        if (content := self._contents.pop(file_id, None)) is not None:
            self._contents[file_id] = content
        return content

    def put(self, file_id: str, content: Content) -> None:
        if file_id not in self._contents:
            self._contents[file_id] = content
            self._bytes += _size(content)
        while self._bytes > self._max_bytes:
            self._bytes -= _size(self._contents.popitem(last=False)[1])


_cache = ContentCache()


def files_in(task: ModelTask) -> Iterator[FileRef]:
    for message in task.messages:
        if not isinstance(message, AssistantMessage):
            yield from message.files


async def load_contents(task: ModelTask) -> Contents:
    """Raises FileUnavailable."""
    contents: dict[str, Content] = {}
    for ref in files_in(task):
        if ref.shown and ref.id not in contents:
            if (content := _cache.get(ref.id)) is None:
                file = await fetch_file(task.task_id, ref)
                content = await asyncio.get_running_loop().run_in_executor(_converters, _content_of, file)
                _cache.put(ref.id, content)
            contents[ref.id] = content
    return contents


def _content_of(file: File) -> Content:
    if file.media_type == "application/pdf":
        return BinaryContent(file.read(), media_type=file.media_type, identifier=file.id)
    if file.media_type not in MAX_MEGAPIXELS:
        return _framed_text(file)
    from handrail.ai.pictures import UnreadablePicture, fit_picture

    try:
        content, media_type = fit_picture(file.read())
    except UnreadablePicture as reason:
        return f"[The picture {file.id} can't be shown, because {reason}.]"
    return BinaryContent(content, media_type=media_type, identifier=file.id)


def _framed_text(file: File) -> str:
    """The text can't imitate its own end mark, because the id was chosen after the file was written."""
    try:
        text, caveat = decode_text(file.read())
    except UnicodeDecodeError:
        return f"[The file {file.id} can't be shown, because it is binary, and not text.]"
    note = f". {caveat}" if caveat else ""
    return f"[Start of {file.id}{note}]\n{clean_text(text)}\n[End of {file.id}]"


def _size(content: Content) -> int:
    return content.__sizeof__() if isinstance(content, str) else len(content.data)
