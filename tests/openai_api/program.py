"""A program that calls the endpoint with the real `openai` package, on threads, while the test plays the model."""

import json
import queue
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai

AMOUNT = {"type": "object", "properties": {"amount": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": AMOUNT}} for name in ("pay", "wire", "read")]
HELLO = {"role": "user", "content": "Hello"}


class Program:
    """A context manager. It calls the agent `helper`, with `TOOLS`, unless a request says otherwise."""

    def __init__(self, url, key):
        http = httpx2.Client(trust_env=False, verify=False)
        self.client = openai.OpenAI(
            base_url=f"{url}/openai/v1", api_key=key, http_client=http, timeout=40, max_retries=0
        )
        self._threads = ThreadPoolExecutor(4)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self._threads.shutdown(wait=False)

    def asks(self, *messages, **options):
        """Returns the future of the completion."""
        return self._threads.submit(self.client.chat.completions.create, **_body(messages, options))

    def streams(self, *messages, **options):
        """Returns the future of the completion that the chunks add up to. Its `deltas` get each piece of text."""
        deltas = queue.Queue()

        def read():
            with self.client.chat.completions.create(**_body(messages, options), stream=True) as chunks:
                state = openai.lib.streaming.chat.ChatCompletionStreamState()
                for chunk in chunks:
                    state.handle_chunk(chunk)
                    if chunk.choices and not chunk.choices[0].delta.role and chunk.choices[0].delta.content is not None:
                        deltas.put(chunk.choices[0].delta.content)
            return state.current_completion_snapshot

        future = self._threads.submit(read)
        future.deltas = deltas
        return future


def _body(messages, options):
    return {"model": "helper", "messages": list(messages or [HELLO]), "tools": TOOLS, **options}


def user(content):
    return {"role": "user", "content": content}


def message_of(future):
    """The reply as a client sends it back: with null for no text, and with its arguments written anew."""
    message = future.result(30).choices[0].message
    calls = [
        {"id": call.id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments, indent=1)}}
        for call, (name, arguments) in zip(message.tool_calls or (), calls_of(future), strict=True)
    ]
    return {"role": "assistant", "content": message.content or None, **({"tool_calls": calls} if calls else {})}


def text_of(future):
    return future.result(30).choices[0].message.content


def calls_of(future):
    calls = future.result(30).choices[0].message.tool_calls or ()
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def with_results(future, *results):
    """The reply, and a result for each of its calls."""
    message = message_of(future)
    pairs = zip(message["tool_calls"], results, strict=True)
    return [message, *({"role": "tool", "tool_call_id": call["id"], "content": text} for call, text in pairs)]


def error_of(future):
    """The status, which is None for an error inside a stream, and the error's code."""
    error = future.exception(30)
    assert isinstance(error, openai.APIError), error
    return getattr(error, "status_code", None), error.code


def read_by(task):
    """What the model reads: each message's text, with the names of its calls."""
    return [
        " ".join(filter(None, [message["content"], *(f"{call['name']}()" for call in message.get("tool_calls", ()))]))
        for message in task["messages"]
    ]
