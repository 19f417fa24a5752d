"""Calls that start at the same moment, each on its own thread and connection."""

import threading
from concurrent.futures import ThreadPoolExecutor

from django.db import connection

from handrail_server.tenants.base.errors import RequestError


def together(*calls):
    """What each call returned, or the refusal that it raised."""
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
