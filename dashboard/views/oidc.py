"""Signing in through the installation's OpenID Connect provider."""

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from handrail_server.dashboard.views import accounts, errors
from handrail_server.dashboard.views.cleaning import clean_request
from handrail_server.integrations.oidc.admitting import admit
from handrail_server.tenants.refusals import NotFound, Refusal

_NEXT = "oidc_next"
_OFF = NotFound("This installation has no OpenID Connect provider. HANDRAIL_OIDC_ISSUER names one.")


@never_cache
@require_safe
def begin(request: HttpRequest) -> HttpResponse:
    """Reached by a link, since the pages' policy lets no form lead to another site."""
    clean_request(request)
    if settings.OIDC is None:
        return errors.refuse(request, _OFF)
    from handrail_server.integrations.oidc import exchange  # Slow to load.

    request.session[_NEXT] = target = accounts.local_path(request.GET.get("next", ""))
    path = reverse("oidc-callback")
    try:
        return exchange.begin(
            settings.OIDC,
            request,
            settings.PUBLIC_URL + path if settings.PUBLIC_URL else request.build_absolute_uri(path),
        )
    except Refusal as refusal:
        return accounts.sign_in_refused(request, refusal, target)


@never_cache
@require_safe
def callback(request: HttpRequest) -> HttpResponse:
    clean_request(request)
    if settings.OIDC is None:
        return errors.refuse(request, _OFF)
    from handrail_server.integrations.oidc import exchange

    target = request.session.pop(_NEXT, "/")
    try:
        accounts.let_in(request, admit(exchange.finish(settings.OIDC, request)))
    except Refusal as refusal:
        return accounts.sign_in_refused(request, refusal, target)
    return redirect(target)
