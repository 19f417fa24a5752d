"""Where an admin's links lead: accepting an invitation, and choosing a new password. Opening one uses nothing up."""

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache

from handrail_server.dashboard.views import accounts, errors
from handrail_server.dashboard.views.cleaning import clean_request, read_form
from handrail_server.dashboard.views.drafts import Draft, refused
from handrail_server.tenants import invitations, members, passwords
from handrail_server.tenants.models import User
from handrail_server.tenants.refusals import Conflict, Invalid, Refusal

_FIELDS = {"password": "password", "again": "again"}


@never_cache
def join(request: HttpRequest, token: str) -> HttpResponse:
    clean_request(request)
    try:
        invitation = invitations.peek_invitation(token)
        user = request.user if isinstance(request.user, User) and request.user.email == invitation.email else None
        draft = Draft()
        if request.method == "POST":
            try:
                if user:
                    invitations.accept_as(user, token)
                elif barred := accounts.why_no_passwords():
                    raise barred
                else:
                    password = accounts.typed_twice(read_form(request))
                    accounts.let_in(request, invitations.accept_as_newcomer(token, password).user)
                return redirect("overview", invitation.tenant.slug)
            except (Invalid, Conflict) as refusal:
                draft = refused("", {}, refusal, _FIELDS)
    except Refusal as void:
        return errors.refuse(request, void)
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
def reset(request: HttpRequest, token: str) -> HttpResponse:
    clean_request(request)
    draft = Draft()
    try:
        member = passwords.peek_reset(token)
        if barred := accounts.why_no_passwords():
            raise barred
        if request.method == "POST":
            accounts.let_in(request, passwords.use_reset(token, accounts.typed_twice(read_form(request))).user)
            return redirect("overview", member.tenant.slug)
    except Invalid as refusal:
        draft = refused("", {}, refusal, _FIELDS)
    except Refusal as void:
        return errors.refuse(request, void)
    return render(request, "accounts/reset.html", {"draft": draft, "email": member.user.email}, status=draft.status)
