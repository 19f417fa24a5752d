"""Changing one's own password, and the link by which an admin lets a member choose a new one."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from tenants import audit, hints, members
from tenants.models import Member, PasswordReset, SignInLink, User
from tenants.refusals import Conflict, NotFound
from tenants.roles import Actor, Permission
from tenants.tokens import digest, new_token

LIFETIME = timedelta(hours=24)


def change_password(user: User, password: str) -> None:
    """The caller has made sure that it is `user` who asks."""
    password_hash = members.hash_password(password)
    with transaction.atomic():
        _store(user, password_hash, "password.change")


def why_no_reset(member: Member, is_elsewhere: bool) -> str:
    """An admin can use the link themselves, so the account must open nothing but their own tenant."""
    if member.user.is_owner:
        why = "owns this installation"
    elif is_elsewhere:
        why = "is also in another tenant"
    else:
        return ""
    return f"{member.user.email} {why}, so only `handrail user link` on the server can let them back in."


def issue_reset(actor: Actor, member_id: int) -> tuple[Member, str]:
    """The member and the link's token. Their password works until the link is used, and an earlier link doesn't."""
    actor.require(Permission.ADMINISTER)
    token = new_token()
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        member = members.get_member(actor.tenant, member_id)
        if member.user_id == actor.user_id:
            raise Conflict("Change your own password under Account.")
        _require_resettable(member)
        link = {"digest": digest(token), "issued_by_id": actor.user_id, "expires_at": timezone.now() + LIFETIME}
        PasswordReset.objects.update_or_create(member=member, defaults=link)
        audit.record(actor, "reset.create", f"member:{member.id}", email=member.user.email)
    return member, token


def revoke_reset(actor: Actor, member_id: int) -> Member:
    """With no link pending it changes nothing."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        member = members.get_member(actor.tenant, member_id)
        if PasswordReset.objects.filter(member=member).delete()[0]:
            audit.record(actor, "reset.revoke", f"member:{member.id}", email=member.user.email)
    return member


def peek_reset(token: str) -> Member:
    """Whose link it is. They may have joined another tenant since it was made, so that is checked again."""
    pending = Member.objects.filter(reset__digest=digest(token), reset__expires_at__gt=timezone.now())
    if (member := pending.select_related("user", "tenant").first()) is None:
        raise NotFound("This link has been used, was revoked or has expired. Ask an admin for a new one.")
    _require_resettable(member)
    return member


def use_reset(token: str, password: str) -> Member:
    """After a refusal the link still works."""
    member, password_hash = peek_reset(token), members.hash_password(password)
    with transaction.atomic():
        hints.config_changed(member.tenant_id)
        # Joining a tenant takes this lock too.
        User.objects.select_for_update().filter(id=member.user_id).first()
        member = peek_reset(token)
        _store(member.user, password_hash, "reset.use")
    return member


def _require_resettable(member: Member) -> None:
    if why := why_no_reset(member, member.user.memberships.exclude(id=member.id).exists()):
        raise Conflict(why)


def _store(user: User, password_hash: str, action: str) -> None:
    """Sessions are tied to the hash, so they all end. So does every link that could have opened the account."""
    user.password = password_hash
    user.save(update_fields=["password"])
    SignInLink.objects.filter(user=user).delete()
    PasswordReset.objects.filter(member__user=user).delete()
    for member in user.memberships.select_related("tenant"):
        audit.record(members.actor_for(member), action, f"member:{member.id}")
