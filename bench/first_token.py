"""The time that Handrail's OpenAI endpoint adds before a reply's first token."""

import contextlib
import http.client
import itertools
import json
import time
from collections.abc import Callable, Iterator
from statistics import median, quantiles
from typing import Any
from urllib.parse import urlsplit

from bench.findings import Finding
from bench.installation import Installation, provider
from bench.processes import new_database

_REQUESTS_A_ROUND = 100
_WARM_UP = 10
_TOKEN = b'"done"'
"""The one token of the mock's reply, as each API quotes it."""
_INSTRUCTIONS = "You help customers with their orders. " * 50
_FUNCTION = {
    "name": "look_up",
    "description": "Looks up an order.",
    "parameters": {"type": "object", "properties": {"order": {"type": "integer"}}},
}


def first_token(rounds: int, requests_a_round: int = _REQUESTS_A_ROUND) -> Iterator[Finding]:
    """Sends one streamed request at a time: to the mock, to `chat/completions` and to `responses`, in turn."""
    with new_database() as url, Installation(url) as handrail, provider() as (mock_url, _):
        handrail.vault_agent("mock", mock_url)
        policy = {"otherwise": "deny", "rules": [{"tool": "look_up", "verdict": "allow"}]}
        handrail.agent("support", model="mock", policy=policy)
        endpoint = f"{handrail.urls[0]}/openai/v1"
        routes: dict[str, tuple[str, Callable[[str], dict[str, Any]]]] = {
            "direct": (f"{mock_url}/chat/completions", _chat),
            "chat/completions": (f"{endpoint}/chat/completions", _chat),
            "responses": (f"{endpoint}/responses", _responses),
        }
        took: dict[str, list[float]] = {name: [] for name in routes}
        with contextlib.ExitStack() as stack:
            timers = {name: stack.enter_context(_timer(route[0], handrail.key)) for name, route in routes.items()}
            turns = itertools.product(range(_WARM_UP + rounds * requests_a_round), routes.items())
            for number, (name, (_, body)) in turns:
                took[name].append(timers[name](body(f"Where is order {number}, by {name}?")))
    direct = median(took.pop("direct")[_WARM_UP:])
    for name, every in took.items():
        times = every[_WARM_UP:]
        basis = (
            f"{median(times):.1f} and {direct:.1f} ms; 95% under {quantiles(times, n=20)[-1]:.1f} ms; the goal is 15"
        )
        yield Finding(f"Added to the first token by {name}", median(times) - direct, "ms", at_most=50, basis=basis)


def _chat(text: str) -> dict[str, Any]:
    messages = [{"role": "system", "content": _INSTRUCTIONS}, {"role": "user", "content": text}]
    return {"messages": messages, "tools": [{"type": "function", "function": _FUNCTION}]}


def _responses(text: str) -> dict[str, Any]:
    return {"instructions": _INSTRUCTIONS, "input": text, "tools": [{"type": "function", **_FUNCTION}]}


@contextlib.contextmanager
def _timer(url: str, key: str) -> Iterator[Callable[[dict[str, Any]], float]]:
    """Gives a function that posts on one kept connection, and returns the milliseconds until the first token."""
    address, headers = urlsplit(url), {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}

    def post(body: dict[str, Any]) -> float:
        content = json.dumps({"model": "support", "stream": True, **body}).encode()
        began = time.perf_counter()
        connection.request("POST", address.path, content, headers)
        response = connection.getresponse()
        assert response.status == 200, response.read()
        has_token = any(_TOKEN in line for line in response)
        took = time.perf_counter() - began
        assert has_token, f"The reply from {url} had no token."
        response.read()
        return took * 1000

    with contextlib.closing(http.client.HTTPConnection(address.netloc, timeout=60)) as connection:
        yield post
