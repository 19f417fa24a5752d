"""An agent loop, for the engines that have none of their own."""

from collections.abc import Awaitable, Callable

OneRun = Callable[[], Awaitable[None]]


def reply(turns_left: int) -> dict:
    return {"call": "fetch"} if turns_left else {"text": "done"}


async def converse(turns: int, think: Callable[[int], Awaitable[dict]], fetch: Callable[[], Awaitable[str]]) -> None:
    """The model gets a count instead of the history, so the engine doesn't have to store or send the history."""
    results: list[str] = []
    while "call" in await think(turns - len(results)):
        results.append(await fetch())
    assert len(results) == turns
