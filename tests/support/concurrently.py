"""Runs calls at the same moment, each on its own thread and database connection, so that they race."""

import threading
from concurrent.futures import ThreadPoolExecutor

from django.db import connection

from handrail_server.tenants.base.errors import RequestError


def together(*calls):
    """Returns what each call returned, or the `RequestError` that it raised."""
    gate = threading.Barrier(len(calls))

    def run(call):
        gate.wait()
        try:
            return call()
        except RequestError as refusal:
            return refusal
        finally:
            connection.close()

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(run, calls))
