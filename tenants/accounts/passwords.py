"""Changing one's own password, and the link by which an admin or the owner lets a member choose a new one."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from handrail_server.tenants import audit, owner_actions
from handrail_server.tenants.accounts import members
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Conflict, Invalid, NotFound
from handrail_server.tenants.base.tokens import digest, new_token
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.models import Member, PasswordReset, SignInLink, User
from handrail_server.tenants.roles import Actor, Permission

LIFETIME = timedelta(hours=24)


def change_password(user: User, password: str) -> None:
    """The caller has made sure that it is `user` who asks."""
    password_hash = members.hash_password(password)
    with transaction.atomic():
        _store(user, password_hash, "password.change")


def remove_password(user: User) -> None:
    """Their sessions end, and so do the links that could have opened the account."""
    if user.has_usable_password():
        _store(user, members.hash_password(None), "password.remove")
    PasswordReset.objects.filter(member__user=user).delete()


def why_no_reset(member: Member, is_elsewhere: bool) -> str:
    """An admin can use the link themselves, so the account must open nothing but their own tenant."""
    if member.user.is_owner:
        return f"{member.user.email} owns this installation, so only `handrail user link` can let them back in."
    if is_elsewhere:
        return f"{member.user.email} is also in another tenant, so only the installation's owner can give them a link."
    return ""


def issue_reset(actor: Actor, member_id: int) -> tuple[Member, str]:
    """The member and the link's token. Their password works until the link is used, and an earlier link doesn't."""
    actor.require(Permission.ADMINISTER)
    token = new_token()
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        member = members.get_member(actor.tenant, member_id)
        if member.user_id == actor.user_id:
            raise Conflict("Change your own password under Account.")
        _require_resettable(member)
        _replace_link(member, token, api_keys.responsible_user_id(actor), is_from_owner=False)
        audit.record(actor, "reset.create", f"member:{member.id}", email=member.user.email)
    return member, token


def issue_reset_as_owner(owner: User, email: str) -> tuple[User, str]:
    """For anyone else. The owner could use the link, so every tenant that it opens is told in its audit log."""
    above = owner_actions.require_owner(owner)
    token, found = new_token(), members.find_user(email)
    with transaction.atomic():
        # Joining or leaving a tenant takes this lock too.
        user = User.objects.select_for_update().filter(id=found.id).first() if found else None
        if user is None or not (memberships := list(user.memberships.select_related("tenant").order_by("id"))):
            raise Invalid.field("email", "must be that of a member of some tenant")
        if user.is_owner:
            raise Invalid.field("email", "is the owner's. Change your own password under Account.")
        _replace_link(memberships[0], token, owner.id, is_from_owner=True)
        for member in memberships:
            actor = above.as_admin_of(member.tenant)
            audit.record(actor, "reset.create", f"member:{member.id}", email=user.email, as_owner=True)
    return user, token


def revoke_reset(actor: Actor, member_id: int) -> Member:
    """With no link pending it changes nothing."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        member = members.get_member(actor.tenant, member_id)
        if PasswordReset.objects.filter(member=member).delete()[0]:
            audit.record(actor, "reset.revoke", f"member:{member.id}", email=member.user.email)
    return member


def peek_reset(token: str) -> Member:
    """Whose link it is. They may have joined another tenant since it was made, so that is checked again."""
    pending = Member.objects.filter(reset__digest=digest(token), reset__expires_at__gt=timezone.now())
    if (member := pending.select_related("user", "tenant", "reset").first()) is None:
        raise NotFound("This link has been used, was revoked or has expired. Ask an admin for a new one.")
    if not member.reset.is_from_owner:
        _require_resettable(member)
    return member


def use_reset(token: str, password: str) -> Member:
    """After a refusal the link still works."""
    member, password_hash = peek_reset(token), members.hash_password(password)
    with transaction.atomic():
        pubsub.config_changed(member.tenant_id)
        # Joining a tenant takes this lock too.
        User.objects.select_for_update().filter(id=member.user_id).first()
        member = peek_reset(token)
        _store(member.user, password_hash, "reset.use")
    return member


def _replace_link(member: Member, token: str, issuer_id: int | None, *, is_from_owner: bool) -> None:
    PasswordReset.objects.filter(member__user=member.user_id).delete()
    PasswordReset.objects.create(
        member=member,
        digest=digest(token),
        issued_by_id=issuer_id,
        is_from_owner=is_from_owner,
        expires_at=timezone.now() + LIFETIME,
    )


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
