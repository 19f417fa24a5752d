import asyncio
import threading
from collections import Counter
from itertools import chain

import pytest

from handrail_server.dashboard.server.request_threads import ViewThreads
from handrail_server.tenants.base.errors import TooManyRequests, Unavailable


def test_each_caller_gets_half_of_the_threads_that_are_left_and_the_rest_are_refused_unbegun():
    async def story():
        threads, release, begun = ViewThreads("test", 8, patience_seconds=0.05), threading.Event(), []

        def request(caller):
            return asyncio.create_task(threads.run(caller, lambda: begun.append(caller) or release.wait(30)))

        requests = {caller: [request(caller) for _ in range(6)] for caller in "abcde"}
        for caller, refusal in (("a", TooManyRequests), ("d", TooManyRequests), ("e", Unavailable)):
            with pytest.raises(refusal, match="Nothing was done"):
                await requests[caller][-1]
        release.set()
        await asyncio.gather(*chain(*requests.values()), return_exceptions=True)
        assert Counter(begun) == {"a": 4, "b": 2, "c": 1, "d": 1}

    asyncio.run(story())


def test_a_burst_waits_its_turn_and_clients_that_hang_up_lose_no_thread():
    async def story():
        threads, release, done = ViewThreads("test", 2, patience_seconds=30), threading.Event(), []

        def request(caller, number):
            return asyncio.create_task(threads.run(caller, lambda: release.wait(30) and done.append((caller, number))))

        burst = [request("busy", number) for number in range(50)]
        await asyncio.sleep(0)
        for hung_up in burst[:10]:
            hung_up.cancel()
        release.set()
        await asyncio.gather(*burst[10:])
        assert [number for _, number in done] == [0, *range(10, 50)]
        together = threading.Barrier(2, timeout=30)
        await asyncio.gather(threads.run("busy", together.wait), threads.run("quiet", together.wait))

    asyncio.run(story())
