"""What the three `streamed.py` programs share. It runs in a client's environment, so it imports nothing of Handrail."""

import asyncio
import json
import sys

from pydantic import BaseModel

PROMPT = "Refund order 1042."


class Receipt(BaseModel):
    refunded: int


def look_up(order: int) -> str:
    """Look up an order."""
    sys.stdout.write(f"Looking up {order}\n")  # One write, because the stories' tools run on threads.
    return "Paid in full."


def refund(order: int, amount: int) -> str:
    """Refund part or all of an order."""
    print("Refunding", amount)
    return f"Refunded {amount}."


def tell(story):
    """Plays `story(api, pieces)` over both of OpenAI's APIs, as far as the approval and then to its end.

    A story is an async generator. It yields the code of the error that stopped it, and then its typed output. It adds
    each piece of streamed text to `pieces`.
    """

    async def both():
        pieces = {"chat": [], "responses": []}
        stories = {api: story(api, pieces[api]) for api in pieces}
        codes = dict(zip(stories, await asyncio.gather(*map(anext, stories.values())), strict=True))
        await asyncio.to_thread(input, f"{json.dumps(codes)} Then press Enter.\n")
        outputs = {api: (await anext(each)).model_dump() for api, each in stories.items()}
        print(json.dumps({api: {"output": outputs[api], "pieces": pieces[api]} for api in pieces}))

    asyncio.run(both())
