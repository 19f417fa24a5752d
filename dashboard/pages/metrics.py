"""`/metrics`, which Prometheus scrapes."""

import hmac

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe
from prometheus_client.exposition import choose_encoder

from handrail_server.dashboard.api.conventions.errors import error_response
from handrail_server.integrations.telemetry.metrics import REGISTRY
from handrail_server.tenants.base.errors import NotFound, Unauthorized


@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    if not (token := settings.TELEMETRY.metrics_token):
        return error_response(NotFound("Metrics are off. Set HANDRAIL_METRICS_TOKEN to switch them on."))
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), token.encode()):
        return error_response(Unauthorized("Send HANDRAIL_METRICS_TOKEN, as `Authorization: Bearer TOKEN`."))
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return HttpResponse(encode(REGISTRY), content_type=content_type, headers={"Cache-Control": "no-store"})
