"""Model calls start one at a time, with tenants taking turns."""

import asyncio

from handrail_server.workers.hosted.models.fair_queue import FairQueue


def test_a_tenants_one_call_waits_behind_no_long_queue_and_a_cancelled_call_behind_nothing():
    turnstile, begun = FairQueue(), []

    async def call(tenant):
        await turnstile.wait_for_turn(tenant)
        begun.append(tenant)

    async def rush():
        calls = [asyncio.create_task(call(tenant)) for tenant in ["loud"] * 100 + ["quiet"]]
        await asyncio.sleep(0)
        calls[50].cancel()
        await asyncio.wait(calls)
        await call("later")

    asyncio.run(rush())
    assert begun == ["loud", "quiet", *["loud"] * 98, "later"]
