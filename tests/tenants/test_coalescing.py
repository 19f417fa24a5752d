"""Threads share database reads, and none gets a result that is older than its request."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from handrail_server.tenants.keys.authentication import CoalescedReads


def test_a_burst_shares_reads_and_none_gets_an_answer_from_before_it_asked():
    ticks = itertools.count()

    @CoalescedReads
    def read(key):
        began = next(ticks)
        time.sleep(0.005)
        return key, began

    def ask(key):
        asked = next(ticks)
        answered, began = read(key)
        assert (answered, began > asked) == (key, True)
        return began

    with ThreadPoolExecutor(20) as threads:
        assert len(set(threads.map(ask, "ab" * 200))) < 400


def test_a_read_that_hangs_or_fails_takes_no_later_one_with_it():
    began, give_up = threading.Event(), threading.Event()

    @CoalescedReads
    def read(key):
        if began.is_set():
            return "found"
        began.set()
        give_up.wait(30)
        raise ConnectionError

    with ThreadPoolExecutor() as threads:
        hanging = threads.submit(read, "a")
        assert began.wait(30)
        assert (read("a"), hanging.done()) == ("found", False)
        give_up.set()
        with pytest.raises(ConnectionError):
            hanging.result()
    assert read("a") == "found"
