"""The pages behind single-use links: an invitation, a password reset, and the sign-in link that the server prints.

Opening a link doesn't use it up. Only sending its form does.
"""

import time

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache

from handrail_server.dashboard.pages.accounts.views import sign_in
from handrail_server.dashboard.pages.base import error_pages
from handrail_server.dashboard.pages.base.forms.drafts import Draft, draft_with_errors
from handrail_server.dashboard.pages.base.sanitizing import clean_request, read_form
from handrail_server.tenants.accounts import invitations, members, passwords, sign_in_links
from handrail_server.tenants.base.errors import Conflict, Invalid, NotFound, RequestError
from handrail_server.tenants.models import User

_FIELDS = {"password": "password", "again": "again"}


@never_cache
def accept_invitation(request: HttpRequest, token: str) -> HttpResponse:
    clean_request(request)
    try:
        invitation = invitations.peek_invitation(token)
        user = request.user if isinstance(request.user, User) and request.user.email == invitation.email else None
        draft = Draft()
        if request.method == "POST":
            try:
                if user:
                    invitations.accept_as(user, token)
                elif disabled := sign_in.passwords_disabled_error():
                    raise disabled
                else:
                    password = sign_in.confirmed_password(read_form(request))
                    sign_in.sign_in_as(request, invitations.accept_as_new_user(token, password).user)
                return redirect("overview", invitation.tenant.slug)
            except (Invalid, Conflict) as error:
                draft = draft_with_errors("", {}, error, _FIELDS)
    except RequestError as error:
        return error_pages.error_page(request, error)
    context = {
        "draft": draft,
        "invitation": invitation,
        "provider": settings.OIDC,
        "next": reverse("overview", args=[invitation.tenant.slug]),
        "is_signed_in": user is not None,
        "has_account": members.find_user(invitation.email) is not None,
    }
    return render(request, "accounts/join.html", context, status=draft.status)


@never_cache
def reset_password(request: HttpRequest, token: str) -> HttpResponse:
    clean_request(request)
    draft = Draft()
    try:
        member = passwords.peek_reset(token)
        if disabled := sign_in.passwords_disabled_error():
            raise disabled
        if request.method == "POST":
            sign_in.sign_in_as(request, passwords.use_reset(token, sign_in.confirmed_password(read_form(request))).user)
            return redirect("overview", member.tenant.slug)
    except Invalid as error:
        draft = draft_with_errors("", {}, error, _FIELDS)
    except RequestError as error:
        return error_pages.error_page(request, error)
    return render(request, "accounts/reset.html", {"draft": draft, "email": member.user.email}, status=draft.status)


@never_cache
def welcome(request: HttpRequest, token: str) -> HttpResponse:
    """The server's link. It creates the first admin, or signs in the user whom it was made for."""
    clean_request(request)
    try:
        user = sign_in_links.peek_link(token).user
    except NotFound as error:
        return error_pages.error_page(request, error)
    asks_password = user is None or not (user.has_usable_password() or sign_in.passwords_disabled_error())
    draft = Draft()
    if request.method == "POST":
        form = read_form(request)
        password = form["password"] if asks_password else ""
        try:
            user = sign_in_links.use_link(
                token, email=form["email"], password=password or None, slug=form["slug"].strip()
            )
        except RequestError as error:
            fields = {name: name for name in ("email", "password", "slug")}
            draft = draft_with_errors("", {"email": form["email"], "slug": form["slug"]}, error, fields)
        else:
            sign_in.sign_in_as(request, user)
            request.session[sign_in.LINK_USED_AT] = time.time()
            return redirect("home")
    context = {"draft": draft, "invited": user, "asks_password": asks_password}
    return render(request, "accounts/welcome.html", context, status=draft.status)
