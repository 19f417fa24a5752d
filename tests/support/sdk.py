"""Runs the SDK's workers inside a test, each on a thread of its own."""

import asyncio
import contextlib
import threading

from handrail.worker.connection import Connection
from tests.support.waiting import until


@contextlib.contextmanager
def serving(url, key, worker_id="sdk", **options):
    """Runs a `Connection`. It gets two more attributes: `loop`, and `ended`, which is the future of its `run`."""
    connection = Connection(url, key, worker_id=worker_id, **options)
    with _running(connection.run()) as (connection.loop, connection.ended):
        until(lambda: connection.joined.is_set() or connection.ended.done())
        yield connection


@contextlib.contextmanager
def working(worker):
    """Runs a `Worker`, waits until it has joined, and drains it at the end of the block."""
    with _running(worker.serve()) as (_, ended):
        until(lambda: worker.connected or (ended.done() and ended.result()))
        yield worker
        worker.drain()
        ended.result(30)


@contextlib.contextmanager
def _running(coroutine):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    ended = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        yield loop, ended
    finally:
        ended.cancel()
        until(lambda: not asyncio.all_tasks(loop))
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
