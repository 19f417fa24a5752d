"""One streamed request to a real provider."""

import ssl

from msgspec.structs import replace
from opentelemetry import trace

from handrail.ai import request
from handrail.ai.failures import causes_of, classify
from handrail.ai.models import StreamProgress, stream_reply
from handrail.redaction import Redactor
from handrail.wire import MIB, Endpoint, Failure, ModelReply, ModelTask, Usage, unsent_failure
from handrail.worker.connection import OnText
from handrail_server.workers.hosted.models.providers import Provider
from handrail_server.workers.hosted.models.tool_schemas import flatten_top_level
from handrail_server.workers.hosted.outbound import Blocked, Outbound

NO_KEY = "no-key"
"""Sent for a keyless model, because the libraries go looking for a key when they are given none."""

BYTES_PER_TOKEN = 1024
"""A stream wraps each token in a few hundred bytes of JSON."""
MAX_REPLY_BYTES = 64 * MIB


async def call_model(
    task: ModelTask, endpoint: Endpoint, provider: Provider, outbound: Outbound, on_text: OnText
) -> ModelReply | Failure:
    key = endpoint.api_key or NO_KEY
    if not (key.isascii() and key.isprintable()):
        return unsent_failure("The credential holds a line break or another character that no key has. Enter it again.")
    if endpoint.provider == "openai-compatible" and not endpoint.base_url:
        return unsent_failure("An openai-compatible model needs a base_url.")
    task = replace(
        task, tools=tuple(replace(tool, parameters=flatten_top_level(tool.parameters)) for tool in task.tools)
    )
    # Whatever holds the key is built for this call and dropped after it. Only the connections are shared.
    http = outbound.client(max_bytes=min(MIB + BYTES_PER_TOKEN * (task.max_tokens or 0), MAX_REPLY_BYTES))
    progress = StreamProgress(on_text, Redactor(endpoint.api_key))
    try:
        model = provider.build(replace(endpoint, api_key=key), request.settings(task), http)
        with trace.use_span(trace.INVALID_SPAN):  # Anthropic's library would send the trace's ids along.
            return await stream_reply(model, task, endpoint, progress, http.exchange)
    except Exception as error:
        failure = _stopped_on_the_way(error, began=200 <= (http.exchange.status or 0) < 300) or classify(
            error, http.exchange, len(task.tools), has_written=progress.has_written
        )
        if failure is None:
            raise
        if failure.http_status == 401 and not endpoint.api_key:
            failure = replace(failure, error=f"The model has no credential. Give it one. {failure.error}")
        return failure if http.exchange.may_have_arrived else replace(failure, usage=Usage())


def _stopped_on_the_way(error: Exception, *, began: bool) -> Failure | None:
    for cause in causes_of(error):
        if isinstance(cause, Blocked):
            return Failure(str(cause), "refused", began=began)
        if isinstance(cause, ssl.SSLCertVerificationError):
            advice = "If a private authority signed it, name that in HANDRAIL_CA_BUNDLE."
            return Failure(f"The provider's certificate is not trusted: {cause.verify_message}. {advice}", "transport")
    return None
