"""Single sign-on through the installation's OpenID Connect provider."""

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from handrail_server.dashboard.pages.accounts.views import sign_in
from handrail_server.dashboard.pages.base import error_pages
from handrail_server.dashboard.pages.base.sanitizing import clean_request, local_path
from handrail_server.integrations.oidc.accounts import user_for_claims
from handrail_server.tenants.base.errors import NotFound, RequestError

_NEXT = "oidc_next"
_OFF = NotFound("This installation has no OpenID Connect provider. Set HANDRAIL_OIDC_ISSUER to use one.")


@never_cache
@require_safe
def begin(request: HttpRequest) -> HttpResponse:
    """Redirects to the provider. It is a GET, because our Content Security Policy lets no form lead off the site."""
    clean_request(request)
    if settings.OIDC is None:
        return error_pages.error_page(request, _OFF)
    from handrail_server.integrations.oidc import code_flow  # Imported late, because it is slow to load.

    request.session[_NEXT] = target = local_path(request.GET.get("next", ""))
    path = reverse("oidc-callback")
    try:
        return code_flow.begin(
            settings.OIDC,
            request,
            settings.PUBLIC_URL + path if settings.PUBLIC_URL else request.build_absolute_uri(path),
        )
    except RequestError as error:
        return sign_in.sign_in_refused(request, error, target)


@never_cache
@require_safe
def callback(request: HttpRequest) -> HttpResponse:
    clean_request(request)
    if settings.OIDC is None:
        return error_pages.error_page(request, _OFF)
    from handrail_server.integrations.oidc import code_flow

    target = request.session.pop(_NEXT, "/")
    try:
        sign_in.sign_in_as(request, user_for_claims(code_flow.finish(settings.OIDC, request)))
    except RequestError as error:
        return sign_in.sign_in_refused(request, error, target)
    return redirect(target)
