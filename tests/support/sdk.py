"""The SDK's workers, each on a thread of its own."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from handrail.connection import Connection
from tests.support.waiting import until


@contextlib.contextmanager
def serving(url, key, worker_id="sdk", **options):
    """Yields the connection, with `ended`, the future of its `run`, and `loop`."""
    connection = Connection(url, key, worker_id=worker_id, **options)
    connection.loop = loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    connection.ended = asyncio.run_coroutine_threadsafe(connection.run(), loop)
    try:
        until(lambda: connection.joined.is_set() or connection.ended.done())
        yield connection
    finally:
        connection.ended.cancel()
        until(lambda: not asyncio.all_tasks(loop))
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextlib.contextmanager
def working(worker):
    """A `Worker` that has joined, and is drained at the end."""
    with ThreadPoolExecutor(1) as thread:
        ended = thread.submit(asyncio.run, worker.serve())
        until(lambda: worker.connected or (ended.done() and ended.result()))
        try:
            yield worker
        finally:
            worker.drain()
            ended.result(30)
