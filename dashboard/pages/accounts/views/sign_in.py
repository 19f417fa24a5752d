"""Signing in with a password, the lockout after too many failures, signing out, and choosing a theme."""

from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form, draft_with_errors
from handrail_server.dashboard.pages.base.sanitizing import clean_request, read_form
from handrail_server.tenants import owner_actions
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Forbidden, Invalid, RequestError
from handrail_server.tenants.models import User

LINK_USED_AT = "link_used_at"
"""The session key that says when the user signed in with a link that the server printed."""
_THEME_COOKIE = "handrail_theme"
_YEAR_SECONDS = 365 * 24 * 3600


@never_cache
def home(request: HttpRequest) -> HttpResponse:
    """Sends a user to their first tenant."""
    clean_request(request)
    if not isinstance(request.user, User):
        return redirect("sign-in")
    if slug := request.user.memberships.order_by("id").values_list("tenant__slug", flat=True).first():
        return redirect("overview", slug)
    draft = Draft()
    # An owner who is in no tenant can't open Settings, so this page lets them create a tenant.
    if request.method == "POST" and request.user.is_owner:
        form = read_form(request)
        try:
            return redirect("members", owner_actions.create_tenant(request.user, form["slug"]).slug)
        except Invalid as error:
            draft = draft_with_errors("", form, error, {"slug": "slug"})
    return render(
        request, "accounts/no_tenant.html", {"email": request.user.email, "draft": draft}, status=draft.status
    )


@never_cache
def sign_in(request: HttpRequest) -> HttpResponse:
    clean_request(request)
    form = read_form(request)
    target = local_path(form["next"] or request.GET.get("next", ""))
    draft = Draft()
    if request.method == "POST":
        if error := passwords_disabled_error():
            return sign_in_refused(request, error, target)
        if user := auth.authenticate(request, username=lockout_username(request), password=form["password"]):
            auth.login(request, user)
            return redirect(target)
        problem = lockout_message(request) or "That e-mail address and password don't match."
        draft = Draft(values={"email": form["email"]}, problem=problem)
    elif request.user.is_authenticated:
        return redirect(target)
    return _sign_in_page(request, draft, target, 422 if draft.problem else 200)


@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    clean_request(request)
    user = request.user
    auth.logout(request)
    if isinstance(user, User):
        recheck_open_pages(user)
    return redirect("sign-in")


@require_POST
def choose_theme(request: HttpRequest) -> HttpResponse:
    form = read_form(request)
    response = redirect(local_path(form["next"]))
    if form["theme"] in ("light", "dark"):
        response.set_cookie(_THEME_COOKIE, form["theme"], max_age=_YEAR_SECONDS, samesite="Lax")
    else:
        response.delete_cookie(_THEME_COOKIE, samesite="Lax")
    return response


def sign_in_as(request: HttpRequest, user: User) -> None:
    """Signs in a user whom a link or the OpenID Connect provider has already identified."""
    auth.login(request, user, backend="django.contrib.auth.backends.ModelBackend")


def sign_in_refused(request: HttpRequest, error: RequestError, target: str) -> HttpResponse:
    """The sign-in page, with an error."""
    return _sign_in_page(request, Draft(problem=error.message), target, error.status)


def passwords_disabled_error() -> RequestError | None:
    if settings.OIDC and settings.OIDC.is_required:
        return Forbidden(f"This installation takes no passwords. Sign in with {settings.OIDC.name}.")
    return None


def confirmed_password(form: Form) -> str:
    """The new password, which is typed twice because Handrail sends no reset e-mail that could undo a typo."""
    if form["password"] != form["again"]:
        raise Invalid.field("again", "The two passwords differ.")
    return form["password"]


def recheck_open_pages(user: User) -> None:
    """Makes the user's open pages check now whether their session is still valid."""
    for tenant_id in user.memberships.values_list("tenant_id", flat=True):
        pubsub.publish(pubsub.Changed(tenant_id, frozenset()))


def local_path(url: str) -> str:
    """`url` if it is a path on this site, and otherwise `/`. This keeps `next` from redirecting to another site."""
    is_path = url.startswith("/") and len(url) < 2000 and url_has_allowed_host_and_scheme(url, allowed_hosts=None)
    return url if is_path else "/"


def lockout_message(request: HttpRequest) -> str:
    minutes = round(settings.AXES_COOLOFF_TIME.total_seconds() / 60)
    return f"Too many tries. Wait {minutes} minutes, then try again." if getattr(request, "axes_locked_out", 0) else ""


def lockout_username(request: HttpRequest, credentials: Mapping[str, Any] | None = None) -> str:
    """The name that django-axes counts failures under. All spellings of an e-mail address share one count."""
    # The key is `email` when django-axes checks for a lockout, and `username` when Django reports a failure.
    given = credentials or {}
    name = given.get("email") or given.get("username") or request.POST.get("email", "")
    return name.strip().lower()[:254]


def lockout_response(request: HttpRequest, response: HttpResponse, credentials: object = None) -> HttpResponse:
    """The response for django-axes to send. The sign-in page already explains the lockout."""
    response.status_code = 429
    return response


def _sign_in_page(request: HttpRequest, draft: Draft, target: str, status: int) -> HttpResponse:
    context = {"draft": draft, "next": target, "has_no_users": not User.objects.exists(), "provider": settings.OIDC}
    return render(request, "accounts/sign_in.html", context, status=status)
