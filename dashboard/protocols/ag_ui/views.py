"""The views. The protocol's package takes long to import, so the modules that use it are imported on first use."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.views.decorators.csrf import csrf_exempt

from handrail.wire import to_json
from handrail_server.dashboard.api.conventions.middleware import View
from handrail_server.dashboard.api.conventions.parsing import json_body
from handrail_server.dashboard.api.for_tokens import cors
from handrail_server.dashboard.protocols.ag_ui import access, errors
from handrail_server.dashboard.protocols.ag_ui.access import Access
from handrail_server.dashboard.protocols.views import actor_of, protocol_view
from handrail_server.runs.actions import frontend
from handrail_server.tenants.base.errors import NotFound
from handrail_server.tenants.keys.open_streams import StreamSlot

_JSON = "application/json; charset=utf-8"


def _for_end_user(method: str) -> Callable[[Callable[..., HttpResponseBase]], View]:
    """Gives a view the request's `Access`. Only tokens get CORS headers, because a key must never be in a page."""

    def decorate(view: Callable[..., HttpResponseBase]) -> View:
        def with_key(request: HttpRequest, agent: str, **path: Any) -> HttpResponseBase:
            return view(request, access.for_key(request, agent), **path)

        def with_token(request: HttpRequest, allowing: set[int], path: dict[str, Any]) -> HttpResponse:
            token = cors.token_of(request, allowing)

            def serve(request: HttpRequest, agent: str, **path: Any) -> HttpResponseBase:
                return view(request, access.for_token(request, token, agent), **path)

            return protocol_view(serve, method)(request, **path)

        @csrf_exempt
        def dispatch(request: HttpRequest, **path: Any) -> HttpResponse:
            if cors.is_preflight(request):
                return cors.with_cors(request, cors.preflight, errors.error_response)
            if cors.has_token(request):
                return cors.with_cors(request, lambda _, allowing: with_token(_, allowing, path), errors.error_response)
            return protocol_view(with_key, method)(request, **path)

        return dispatch

    return decorate


@_for_end_user("POST")
def run(request: HttpRequest, given: Access) -> HttpResponseBase:
    from handrail_server.dashboard.protocols.ag_ui import inputs, stream

    run_input = inputs.parse_input(json_body(request))
    with ExitStack() as unless_streaming:
        slot = StreamSlot(given.token)  # Taken first, so that a refusal stores nothing.
        unless_streaming.callback(slot.release)
        try:
            response = stream.RunStream(given, run_input, inputs.accept(given, run_input), slot)
        except errors.InterruptError as error:
            return stream.refusal(run_input, error)
        unless_streaming.pop_all()
    return response


@_for_end_user("GET")
def history(request: HttpRequest, given: Access, thread_id: str) -> HttpResponse:
    from handrail_server.dashboard.protocols.ag_ui import threads

    return HttpResponse(to_json(threads.present_history(threads.read_thread(given, thread_id))), content_type=_JSON)


@_for_end_user("POST")
def cancel(request: HttpRequest, given: Access, thread_id: str) -> HttpResponse:
    was_live = frontend.cancel(given.token, given.agent.id, given.key_of(thread_id))
    return HttpResponse(to_json({"cancelled": was_live}), content_type=_JSON)


@protocol_view
def unknown(request: HttpRequest) -> HttpResponse:
    if not cors.has_token(request):
        actor_of(request)
    raise NotFound("There is no such route. An agent is at /ag-ui/AGENT, and a thread at /ag-ui/AGENT/threads/ID.")
