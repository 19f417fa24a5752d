"""A file that is sent while it is being made, so that its size costs no memory."""

import asyncio
import logging
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import cast

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from handrail_server.dashboard.streams.pacing import paced
from handrail_server.runs.background import run_in_thread
from handrail_server.workers.gateway.socket import Receive, Send

logger = logging.getLogger(__name__)

_PIECE_CHARS = 64 * 1024

_readers = ThreadPoolExecutor(4, "download")
"""Apart from the default threads, on which workers' joins may be waiting to write."""


class FileStream(StreamingHttpResponse):
    def __init__(self, filename: str, content_type: str, texts: Iterable[str]) -> None:
        self._pieces = _in_pieces(texts)
        disposition = content_disposition_header(as_attachment=True, filename=filename)
        super().__init__(content_type=content_type, headers={"Content-Disposition": disposition})
        # Given a generator, Django would close it when the view's thread is done, which is before it is sent.
        self.streaming_content = iter(partial(next, self._pieces, b""), b"")

    async def send_body(self, receive: Receive, send: Send) -> None:
        sending = asyncio.create_task(self._send_pieces(send))
        try:
            await receive()  # All that is left to come is the disconnect, which also follows the body's end.
        finally:
            sending.cancel()

    async def _send_pieces(self, send: Send) -> None:
        send_when_free = paced(send)
        try:
            # Each piece gives its connection back, so slow readers can't use up the pool.
            while piece := await run_in_thread(partial(next, self._pieces, b""), _readers):
                await send_when_free({"type": "http.response.body", "body": piece, "more_body": True})
            await send({"type": "http.response.body"})
        except ConnectionError:
            pass
        except Exception:
            logger.exception("A download failed")
            # After a proper end, half a file would pass for a whole one.
            cast("partial[object]", send).args[0].transport.abortConnection()


def _in_pieces(texts: Iterable[str]) -> Iterator[bytes]:
    held, size = [], 0
    for text in texts:
        held.append(text)
        if (size := size + len(text)) >= _PIECE_CHARS:
            yield "".join(held).encode(errors="replace")
            held, size = [], 0
    if size:
        yield "".join(held).encode(errors="replace")
