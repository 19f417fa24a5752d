import asyncio
import threading
from collections import Counter
from itertools import chain

import pytest

from handrail_server.dashboard.server.request_threads import RequestThreads
from handrail_server.tenants.base.errors import TooManyRequests, Unavailable


async def run(threads, caller, work):
    async with threads.lease(caller) as lease:
        return await lease.run_and_release(work)


def test_each_caller_gets_half_of_the_threads_that_are_left_and_the_rest_are_refused_unbegun():
    async def story():
        threads, release, begun = RequestThreads("test", 8, patience_seconds=0.05), threading.Event(), []

        def request(caller):
            return asyncio.create_task(run(threads, caller, lambda: begun.append(caller) or release.wait(30)))

        requests = {caller: [request(caller) for _ in range(6)] for caller in "abcde"}
        for caller, error in (("a", TooManyRequests), ("d", TooManyRequests), ("e", Unavailable)):
            with pytest.raises(error, match="Nothing was done"):
                await requests[caller][-1]
        release.set()
        await asyncio.gather(*chain(*requests.values()), return_exceptions=True)
        assert Counter(begun) == {"a": 4, "b": 2, "c": 1, "d": 1}

    asyncio.run(story())


def test_a_burst_waits_its_turn_and_requests_that_are_cancelled_lose_no_thread():
    async def story():
        threads, done = RequestThreads("test", 2, patience_seconds=30), []
        began, release = threading.Event(), threading.Event()

        def request(number):
            work = lambda: began.set() or (release.wait(30) and done.append(number))  # noqa: E731
            return asyncio.create_task(run(threads, "busy", work))

        burst = [request(number) for number in range(50)]
        await asyncio.to_thread(began.wait, 30)
        for cancelled in burst[:10]:
            cancelled.cancel()
        release.set()
        await asyncio.gather(*burst[10:])
        assert done == [0, *range(10, 50)]
        together = threading.Barrier(2, timeout=30)
        await asyncio.gather(run(threads, "busy", together.wait), run(threads, "quiet", together.wait))

    asyncio.run(story())
