"""The Members tab: roles, invitations, password reset links, and removing people."""

from typing import NamedTuple

from django.db.models import Exists, OuterRef
from django.http import QueryDict
from django.urls import reverse
from django.utils import timezone

from handrail_server.dashboard.pages.base.forms.form import submitting, tenant_locked
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.settings.forms import InvitationForm, KeepGrantsForm, RoleForm
from handrail_server.dashboard.pages.settings.presenters import (
    ROLES,
    invitation_secret,
    outcome_notice,
    refusal_notice,
    reset_secret,
    settings_page,
)
from handrail_server.tenants.accounts import grants, invitations, members, passwords
from handrail_server.tenants.accounts.grants import Grant
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.models import Member, PasswordReset, Role
from handrail_server.tenants.roles import Permission


class RoleChoice(NamedTuple):
    role: str
    meaning: str
    grants: list[Grant]
    """What changing to this role would switch off."""
    disabled_reason: str


class MemberRow(NamedTuple):
    member: Member
    why_no_reset: str
    grants: list[Grant]
    """The working keys, hooks and notifications that the member created. Removing the member switches them off."""
    role_form: RoleForm
    choices: list[RoleChoice]


def first_tab(visit: Visit) -> Redirect:
    """Where Settings opens: on Members for those who may see them, and otherwise on Account."""
    return Redirect(visit.url("members" if visit.actor.may(Permission.INSPECT) else "account"))


def member_list(visit: Visit) -> Page:
    everyone = members.list_members(visit.actor)
    listed = everyone.order_by("user__email").annotate(
        is_elsewhere=Exists(Member.objects.filter(user=OuterRef("user")).exclude(id=OuterRef("id"))),
        has_reset=Exists(PasswordReset.objects.filter(member=OuterRef("id"), expires_at__gt=timezone.now())),
    )
    shown = visit.paginate(listed)
    made = grants.made_by([member.user.email for member in shown], visit.tenant)
    context = {
        "members": shown,
        "rows": [_row(visit, each, passwords.why_no_reset(each, each.is_elsewhere), made) for each in shown],
        "has_one_admin": everyone.filter(role=Role.ADMIN).count() == 1,
        "invitations": visit.paginate(invitations.list_invitations(visit.actor), parameter="invitations"),
        "form": visit.submitted_as(InvitationForm) or InvitationForm(),
    }
    fragments = ("settings/member_list.html", "settings/invitation_list.html")
    return settings_page(visit, "settings/members.html", "members", "Members", context, *fragments)


def change_role(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    visit.actor.require(Permission.REVOKE)
    try:
        with tenant_locked(visit.tenant.id):
            member = members.get_member(visit.tenant, id)
            if not (form := RoleForm(member, posted)).is_valid():
                raise Conflict(
                    f"Someone else has just given {member.user.email} the {member.role} role, so your change is not "
                    "saved. Choose again if you still want it."
                )
            member = members.change_role(visit.actor, id, form.cleaned_data["role"], keep=form.kept)
    except (Conflict, Invalid) as error:
        return refusal_notice(_list_url(visit), error)
    url = visit.url("settings") if member.user_id == visit.actor.user_id else _list_url(visit)
    return Redirect(url, f"{member.user.email} now has the {member.role} role.")


def remove(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    try:
        user, outcome = members.remove_member(visit.actor, id, keep=KeepGrantsForm(posted).kept)
    except (Conflict, Invalid) as error:
        return refusal_notice(_list_url(visit), error)
    if user.email == visit.actor.name:
        return Redirect(reverse("home"))
    return Redirect(_list_url(visit), outcome_notice(f"Removed {user.email}.", outcome))


def invite(visit: Visit, posted: QueryDict) -> Redisplay:
    with submitting(InvitationForm(posted), _list_url(visit)) as typed:
        invitation, token = invitations.invite(visit.actor, typed["email"], typed["role"])
    return Redisplay(_list_url(visit), result=invitation_secret(invitation, token))


def revoke_invitation(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    invitation = invitations.revoke_invitation(visit.actor, id)
    return Redirect(visit.url("members"), f"The invitation for {invitation.email} no longer works.")


def issue_reset(visit: Visit, posted: QueryDict, id: int) -> Redirect | Redisplay:
    try:
        member, token = passwords.issue_reset(visit.actor, id)
    except Conflict as error:
        return refusal_notice(_list_url(visit), error)
    return Redisplay(_list_url(visit), result=reset_secret(member.user.email, token))


def revoke_reset(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    member = passwords.revoke_reset(visit.actor, id)
    return Redirect(_list_url(visit), f"The reset link for {member.user.email} no longer works.")


def _row(visit: Visit, member: Member, why_no_reset: str, made: list[Grant]) -> MemberRow:
    choices = [
        RoleChoice(
            role,
            meaning,
            members.grants_lost_with_role(member, made, role),
            visit.disabled_reason(members.permission_to_change(member, role)),
        )
        for role, meaning in ROLES.items()
    ]
    return MemberRow(member, why_no_reset, members.grants_lost_with_role(member, made, None), RoleForm(member), choices)


def _list_url(visit: Visit) -> str:
    return visit.url("members", page=visit.number("page"))
