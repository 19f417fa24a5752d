"""`POST /chat/completions`: the view, and the form of its replies."""

from typing import Any

from django.http import HttpRequest, HttpResponseBase

from handrail.wire import ToolCall, Usage, to_json
from handrail_server.dashboard.api.conventions.parsing import json_body
from handrail_server.dashboard.protocols.openai import chat_requests, replies
from handrail_server.dashboard.protocols.openai.errors import error_object
from handrail_server.dashboard.protocols.openai.replies import server_sent_event
from handrail_server.dashboard.protocols.views import actor_of
from handrail_server.runs.completions.request import Done, ReplyHead, ReplyPart, Text
from handrail_server.tenants.base.errors import RequestError


def create_completion(request: HttpRequest) -> HttpResponseBase:
    actor = actor_of(request)
    body = chat_requests.read_body(json_body(request))
    reply_format = ChatFormat(with_usage=bool(body.stream_options.include_usage))
    return replies.respond(request, actor, chat_requests.to_completion(body), reply_format, stream=body.stream)


class ChatFormat:
    def __init__(self, *, with_usage: bool) -> None:
        self._with_usage = with_usage
        self._chunk_fields: dict[str, Any] = {}

    def whole(self, head: ReplyHead, done: Done) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": done.text, "refusal": None}
        if done.calls:
            message |= {"content": done.text or None, "tool_calls": [_call(call) for call in done.calls]}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": done.finish_reason}
        return _fields(head, "chat.completion") | {"choices": [choice], "usage": _usage(done.usage)}

    def begin(self, head: ReplyHead) -> str:
        self._chunk_fields = _fields(head, "chat.completion.chunk") | ({"usage": None} if self._with_usage else {})
        return self._chunk({"role": "assistant", "content": ""})

    def part(self, part: ReplyPart) -> str:
        if not isinstance(part, Done):
            return self._chunk({"content": part.text if isinstance(part, Text) else ""})
        chunks = [self._chunk({"tool_calls": [{"index": at, **_call(call)}]}) for at, call in enumerate(part.calls)]
        chunks.append(self._chunk({}, part.finish_reason))
        if self._with_usage:
            chunks.append(server_sent_event(self._chunk_fields | {"choices": [], "usage": _usage(part.usage)}))
        return "".join(chunks) + "data: [DONE]\n\n"

    def error(self, error: RequestError) -> str:
        return server_sent_event({"error": error_object(error)})

    def _chunk(self, delta: dict[str, Any], finish_reason: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return server_sent_event(self._chunk_fields | {"choices": [choice]})


def _fields(head: ReplyHead, kind: str) -> dict[str, Any]:
    return {"id": f"chatcmpl-{head.id}", "object": kind, "created": head.created, "model": head.agent}


def _call(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": to_json(call.arguments)}}


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens},
    }
