"""The workload on Temporal's development server, which stores its data in a SQLite file."""

import asyncio
import contextlib
import socket
import tempfile
import uuid
from collections.abc import AsyncIterator
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

from bench.peers.loop import OneRun, converse, reply
from bench.workload import tool_result


@activity.defn
async def think(turns_left: int) -> dict:
    return reply(turns_left)


@activity.defn
async def fetch() -> str:
    return tool_result()


@workflow.defn(sandboxed=False)
class Conversation:
    @workflow.run
    async def run(self, turns: int) -> None:
        patience = {"start_to_close_timeout": timedelta(minutes=5)}
        await converse(
            turns,
            lambda left: workflow.execute_activity(think, left, **patience),
            lambda: workflow.execute_activity(fetch, **patience),
        )


@contextlib.asynccontextmanager
async def engine(turns: int, url: str) -> AsyncIterator[OneRun]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        place = ["--ip", "127.0.0.1", "--port", str(port), "--db-filename", f"{folder}/temporal.db"]
        flags = ["--headless", "--sqlite-pragma", "journal_mode=WAL", "--log-level", "never"]
        server = await asyncio.create_subprocess_exec(
            "temporal", "server", "start-dev", *place, *flags, stdout=asyncio.subprocess.DEVNULL
        )
        try:
            client = await _connect(port)

            async def one_run() -> None:
                await client.execute_workflow(Conversation.run, turns, id=uuid.uuid4().hex, task_queue="bench")

            async with Worker(client, task_queue="bench", workflows=[Conversation], activities=[think, fetch]):
                yield one_run
        finally:
            server.kill()
            await server.wait()


async def _connect(port: int) -> Client:
    async with asyncio.timeout(60):
        while True:
            await asyncio.sleep(3)
            with contextlib.suppress(RuntimeError):
                return await Client.connect(f"127.0.0.1:{port}")
