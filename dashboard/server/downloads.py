"""A download that is sent while it is being made, so that a large file needs little memory."""

from collections.abc import AsyncIterator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from handrail_server.runs.background import run_in_thread

_CHUNK_CHARS = 64 * 1024

_threads = ThreadPoolExecutor(4, "download")


class FileStream(StreamingHttpResponse):
    def __init__(self, filename: str, content_type: str, texts: Iterable[str]) -> None:
        self._chunks = _in_chunks(texts)
        disposition = content_disposition_header(as_attachment=True, filename=filename)
        super().__init__(self._chunks, content_type=content_type, headers={"Content-Disposition": disposition})

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """Makes one chunk at a time, where Django would read a synchronous iterator whole into memory.

        The database connection is given back after each chunk, so slow readers can't use up the pool.
        """
        while chunk := await run_in_thread(partial(next, self._chunks, b""), _threads):
            yield chunk


def _in_chunks(texts: Iterable[str]) -> Iterator[bytes]:
    held, size = [], 0
    for text in texts:
        held.append(text)
        if (size := size + len(text)) >= _CHUNK_CHARS:
            yield "".join(held).encode(errors="replace")
            held, size = [], 0
    if size:
        yield "".join(held).encode(errors="replace")
