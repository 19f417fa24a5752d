"""A mock model with a context window. It counts four characters as a token, and refuses a request that doesn't fit."""

import json

from tests.support.provider import HttpError, Reply


def tokens_in(request):
    return len(json.dumps([request.body["messages"], request.body.get("tools")], ensure_ascii=False)) // 4


def is_summary(request):
    return request.input.startswith("<history>")


class Windowed:
    """A `respond` function for `MockProvider`. It answers requests for summaries itself, and passes the others to
    `step`.
    """

    def __init__(self, window, step):
        self.window, self.step = window, step
        self.summaries, self.steps, self.refused = [], [], []
        self.hold_summary = None

    def __call__(self, request):
        if (tokens := tokens_in(request)) + request.max_tokens > self.window:
            self.refused.append(request)
            text = f"This model's maximum context length is {self.window} tokens. However, you requested more."
            return HttpError(400, text, code="context_length_exceeded")
        if is_summary(request):
            self.summaries.append(request)
            reply = Reply(f"Summary {len(self.summaries)}.", hold=self.hold_summary)
        else:
            self.steps.append(request)
            reply = self.step(request)
        reply.input_tokens = tokens
        return reply
