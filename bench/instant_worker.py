"""A worker process that plays the model and the tool, and prints a line as it ends each run."""

import asyncio
import sys

from bench.workload import tool_result
from handrail.connection import Connection, OnText
from handrail.wire import ModelReply, ModelTask, ProposedCall, Tool, ToolReply, ToolTask


async def main(url: str, key: str, turns: int) -> None:
    async def think(task: ModelTask, on_text: OnText) -> ModelReply:
        if len(task.messages) // 2 < turns:
            return ModelReply(tool_calls=(ProposedCall("fetch", {}),))
        print("ended", flush=True)
        return ModelReply("done")

    async def fetch(task: ToolTask) -> ToolReply:
        return ToolReply(tool_result())

    connection = Connection(
        url, key, worker_id="bench", tools=[Tool("fetch")], serve_model=think, serve_tool=fetch, concurrency=1024
    )
    serving = asyncio.create_task(connection.run())
    await connection.joined.wait()
    print("joined", flush=True)
    await serving


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], input(), int(sys.argv[2])))
