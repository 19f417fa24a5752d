"""`POST /responses`: the view, and the form of its replies.

A reply has at most one message, and then an item for each call. Their ids contain the reply's own, so that an
`item_reference` to one of them can be looked up.
"""

import itertools
from typing import Any

from django.http import HttpRequest, HttpResponseBase

from handrail.wire import Usage, to_json
from handrail_server.dashboard.api.conventions.parsing import json_body
from handrail_server.dashboard.protocols.openai import replies, responses_requests
from handrail_server.dashboard.protocols.openai.errors import error_object
from handrail_server.dashboard.protocols.openai.responses_requests import ResponsesBody
from handrail_server.dashboard.protocols.views import actor_of
from handrail_server.runs.completions.request import (
    CompletionRequest,
    Done,
    NamedTool,
    OutputFormat,
    ReplyHead,
    ReplyPart,
    Text,
)
from handrail_server.tenants.base.errors import RequestError


def create_response(request: HttpRequest) -> HttpResponseBase:
    actor = actor_of(request)
    body = responses_requests.read_body(json_body(request))
    completion = responses_requests.to_completion(body)
    return replies.respond(request, actor, completion, ResponsesFormat(body, completion), stream=body.stream)


class ResponsesFormat:
    _head: ReplyHead
    """Set when a stream begins."""

    def __init__(self, body: ResponsesBody, completion: CompletionRequest) -> None:
        self._echo = _echo(body, completion)
        self._sequence = itertools.count()
        self._has_message = False

    def whole(self, head: ReplyHead, done: Done) -> dict[str, Any]:
        reason = "max_output_tokens" if done.finish_reason == "length" else None
        status = "incomplete" if reason else "completed"
        output = [_message(head, status, [_text_part(done.text)])] if done.text or not done.calls else []
        output += (
            {
                "type": "function_call",
                "id": f"fc_{head.id}_{index}",
                "status": "completed",
                "call_id": call.id,
                "name": call.name,
                "arguments": to_json(call.arguments),
            }
            for index, call in enumerate(done.calls)
        )
        ending = {"status": status, "incomplete_details": reason and {"reason": reason}, "usage": _usage(done.usage)}
        return self._in_progress(head) | ending | {"output": output}

    def begin(self, head: ReplyHead) -> str:
        self._head = head
        return self._event("response.created", response=self._in_progress(head)) + self._keep_alive()

    def part(self, part: ReplyPart) -> str:
        if isinstance(part, Done):
            return self._end(self.whole(self._head, part))
        if isinstance(part, Text) and part.text:
            return self._open_message() + self._text_event("response.output_text.delta", delta=part.text, logprobs=[])
        return self._keep_alive()

    def error(self, error: RequestError) -> str:
        """OpenAI documents the fields at the top of the event, but its own clients raise only for a key `error`."""
        fields = error_object(error)
        return self._event("error", code=fields["code"], message=fields["message"], param=fields["param"], error=fields)

    def _keep_alive(self) -> str:
        """A real event, because some clients don't count a comment as a sign of life."""
        return self._event("response.in_progress", response=self._in_progress(self._head))

    def _open_message(self) -> str:
        if self._has_message:
            return ""
        self._has_message = True
        added = self._event("response.output_item.added", output_index=0, item=_message(self._head, "in_progress", []))
        return added + self._text_event("response.content_part.added", part=_text_part(""))

    def _end(self, response: dict[str, Any]) -> str:
        events = []
        for index, item in enumerate(response["output"]):
            if item["type"] == "message":
                (part,) = item["content"]
                events += [
                    self._open_message(),
                    self._text_event("response.output_text.done", text=part["text"], logprobs=[]),
                    self._text_event("response.content_part.done", part=part),
                ]
            else:
                begun = item | {"status": "in_progress", "arguments": ""}
                place, arguments = {"item_id": item["id"], "output_index": index}, item["arguments"]
                events += [
                    self._event("response.output_item.added", output_index=index, item=begun),
                    self._event("response.function_call_arguments.delta", **place, delta=arguments),
                    self._event(
                        "response.function_call_arguments.done", **place, name=item["name"], arguments=arguments
                    ),
                ]
            events.append(self._event("response.output_item.done", output_index=index, item=item))
        return "".join(events) + self._event(f"response.{response['status']}", response=response)

    def _in_progress(self, head: ReplyHead) -> dict[str, Any]:
        return {
            "id": f"resp_{head.id}",
            "object": "response",
            "created_at": head.created,
            "model": head.agent,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": [],
            "usage": None,
            **self._echo,
        }

    def _text_event(self, kind: str, /, **fields: Any) -> str:
        return self._event(kind, item_id=f"msg_{self._head.id}", output_index=0, content_index=0, **fields)

    def _event(self, kind: str, /, **fields: Any) -> str:
        return replies.server_sent_event({"type": kind, "sequence_number": next(self._sequence), **fields}, kind)


def _echo(body: ResponsesBody, completion: CompletionRequest) -> dict[str, Any]:
    """A response repeats its request's options. LangChain reads `text` from it, to know whether to parse the reply."""
    choice = completion.tool_choice
    return {
        "instructions": body.instructions,
        "previous_response_id": body.previous_response_id,
        "tools": [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
                "strict": tool.strict,
            }
            for tool in completion.tools
        ],
        "tool_choice": {"type": "function", "name": choice.name} if isinstance(choice, NamedTool) else choice,
        "parallel_tool_calls": body.parallel_tool_calls is not False,
        "text": {"format": _format(completion.output)},
        "max_output_tokens": body.max_output_tokens,
        "temperature": body.temperature,
        "top_p": body.top_p,
        "truncation": body.truncation,
        "store": True,
        "user": body.user,
        "metadata": body.metadata,
    }


def _format(output: OutputFormat | None) -> dict[str, Any]:
    if output is None or output.schema is None:
        return {"type": "json_object" if output else "text"}
    return {"type": "json_schema", "name": output.name, "schema": output.schema, "strict": output.strict}


def _message(head: ReplyHead, status: str, content: list[dict[str, Any]]) -> dict[str, Any]:
    return {"type": "message", "id": f"msg_{head.id}", "status": status, "role": "assistant", "content": content}


def _text_part(text: str) -> dict[str, Any]:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _usage(usage: Usage) -> dict[str, Any]:
    cached = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": cached,
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
