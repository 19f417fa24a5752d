"""Makes tool calls with the real `mcp` client, and prints the list of tools and the results as JSON.

Its arguments are the URL, the key, the client's mode, and a JSON list of names with arguments.
"""

import asyncio
import json
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


async def main(url, key, mode, calls):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=30) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        tools = [tool.name for tool in (await client.list_tools()).tools]
        results = [await client.call_tool(name, arguments) for name, arguments in json.loads(calls)]
        shown = [each.model_dump(mode="json", by_alias=True) for each in results]
        print(json.dumps({"revision": client.protocol_version, "tools": tools, "results": shown}))


asyncio.run(main(*sys.argv[1:]))
