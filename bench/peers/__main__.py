"""Runs the workload on one peer, and prints the outcome as JSON.

The arguments are the peer's module and function, the workload as JSON, a database URL, and options as JSON.
"""

import asyncio
import dataclasses
import gc
import importlib
import json
import os
import sys

from bench.workload import Workload, measure


async def main(module: str, function: str, load: str, url: str, options: str) -> None:
    workload, loop = Workload(**json.loads(load)), asyncio.get_running_loop()
    engine = getattr(importlib.import_module(f"bench.peers.{module}"), function)
    async with engine(workload.turns, url, **json.loads(options)) as one_run:
        gc.set_threshold(20_000, 20, 20)  # The same settings as `handrail serve` uses.
        gc.freeze()

        async def runs(count: int) -> None:
            await asyncio.gather(*(one_run() for _ in range(count)))

        outcome = await asyncio.to_thread(
            measure, workload, url, lambda count: asyncio.run_coroutine_threadsafe(runs(count), loop).result()
        )
    print(json.dumps(dataclasses.asdict(outcome)), flush=True)
    os._exit(0)  # DBOS leaves threads running.


asyncio.run(main(*sys.argv[1:]))
