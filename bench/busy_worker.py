"""A worker process for a tenant that loads the node. Its model makes the calls that the run's message describes.

It prints a line once it has joined. Its arguments are the node's URL, how many tools to declare, and a word that makes
their descriptions differ from those of an earlier join.
"""

import asyncio
import json
import sys
from collections import Counter
from functools import reduce
from typing import Any

from handrail.wire import ModelReply, ModelTask, ProposedCall, Tool, ToolMessage, ToolReply, ToolTask
from handrail.worker.connection import Connection, OnText

MODEL = "busy"
NESTED: dict[str, Any] = reduce(lambda inner, _: {"allOf": [inner], "unevaluatedProperties": False}, range(24), {})
"""A schema whose check takes more than twice as long with each level of nesting."""


def tools(count: int, edition: str) -> list[Tool]:
    fields = {
        "id": {"type": "integer", "description": "Of the record."},
        "to": {"type": "string", "description": "Who is told."},
        "labels": {"type": "array", "items": {"type": "string"}},
    }
    schema = {"type": "object", "properties": fields}
    ordinary = [Tool(f"update_record_{n}", f"Updates a record of kind {n}. {edition}", schema) for n in range(count)]
    return [*ordinary, Tool("nested", input_schema={"type": "object", "properties": {"value": NESTED}})]


async def think(task: ModelTask, on_text: OnText) -> ModelReply:
    """Plays the model. The message is a count and a call, which is made that many times, with NUMBER replaced by 0, 1,
    2...

    The final answer says how many of the calls gave results and how many gave errors.
    """
    if task.step == 1:
        count, _, call = task.messages[0].content.partition(" ")
        calls = (json.loads(call.replace("NUMBER", str(number))) for number in range(int(count)))
        return ModelReply(tool_calls=tuple(ProposedCall(name, arguments) for name, arguments in calls))
    results = (message for message in task.messages if isinstance(message, ToolMessage))
    return ModelReply(json.dumps(Counter("errors" if result.is_error else "results" for result in results)))


async def serve(task: ToolTask) -> ToolReply:
    return ToolReply("Done.")


async def main(url: str, count: str, edition: str, key: str) -> None:
    offer = {"tools": tools(int(count), edition), "models": [MODEL], "serve_model": think, "serve_tool": serve}
    connection = Connection(url, key, worker_id="busy", concurrency=256, **offer)
    serving = asyncio.create_task(connection.run())
    await asyncio.wait([serving, asyncio.create_task(connection.joined.wait())], return_when=asyncio.FIRST_COMPLETED)
    print("refused" if serving.done() else "joined", flush=True)
    await serving


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:], input()))
