"""Links that let one address join a tenant. An admin sees the link, so it never opens an existing account."""

from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from handrail_server.tenants import audit
from handrail_server.tenants.accounts import members
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Conflict, NotFound
from handrail_server.tenants.base.lookup import get_by_id
from handrail_server.tenants.base.schemas import parse
from handrail_server.tenants.base.tokens import digest, new_token
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.models import Invitation, Member, Role, User
from handrail_server.tenants.roles import Actor, Permission

LIFETIME = timedelta(days=7)


def invite(actor: Actor, email: str, role: str) -> tuple[Invitation, str]:
    """The row and the link's token. An earlier link for the same address stops working."""
    actor.require(Permission.ADMINISTER)
    new, token, now = parse(members.NewMember, {"email": email, "role": role}), new_token(), timezone.now()
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        members.require_no_member(actor.tenant, new.email)
        earlier = Invitation.objects.filter(tenant=actor.tenant)
        (earlier.filter(email=new.email) | earlier.filter(expires_at__lte=now)).delete()
        invitation = Invitation.objects.create(
            tenant=actor.tenant,
            email=new.email,
            role=new.role,
            digest=digest(token),
            issued_by_id=api_keys.responsible_user_id(actor),
            expires_at=now + LIFETIME,
        )
        audit.record(actor, "invitation.create", f"invitation:{invitation.id}", email=new.email, role=new.role)
    return invitation, token


def revoke_invitation(actor: Actor, id: int) -> Invitation:
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        invitation = get_by_id(Invitation.objects.all(), actor.tenant, id, "pending invitation")
        audit.record(actor, "invitation.revoke", f"invitation:{id}", email=invitation.email, role=invitation.role)
        invitation.delete()
    return invitation


def list_invitations(actor: Actor) -> QuerySet[Invitation]:
    """Those that still work, newest first."""
    actor.require(Permission.INSPECT)
    return _pending().filter(tenant=actor.tenant).order_by("-id")


def peek_invitation(token: str) -> Invitation:
    """The invitation, left unused."""
    if invitation := _pending().filter(digest=digest(token)).first():
        return invitation
    raise NotFound("This invitation has been used, was revoked or has expired. Ask an admin for a new one.")


def accept_as_new_user(token: str, password: str) -> Member:
    """Create the invited address's account. After a refusal the link still works."""
    invitation, password_hash = peek_invitation(token), members.hash_password(password)
    with transaction.atomic():
        pubsub.config_changed(invitation.tenant_id)
        user, is_new = User.objects.get_or_create(email=invitation.email, defaults={"password": password_hash})
        if not is_new:
            raise Conflict(f"{user.email} already has an account. Sign in to it to join.")
        return _join(token, user)


def accept_as(user: User, token: str) -> Member:
    """`user` is signed in."""
    invitation = peek_invitation(token)
    if user.email != invitation.email:
        raise Conflict(f"This invitation is for {invitation.email}. Sign in to that account to join.")
    with transaction.atomic():
        pubsub.config_changed(invitation.tenant_id)
        return _join(token, user)


def is_invited(email: str) -> bool:
    return _pending().filter(email=email).exists()


def accept_all(user: User) -> None:
    """For someone who has proved that the address is theirs. Needs a transaction."""
    pending = _pending().filter(email=user.email).order_by("tenant_id")
    for tenant_id in pending.values_list("tenant_id", flat=True):
        pubsub.config_changed(tenant_id)
    for invitation in pending.all():
        _accept(invitation, user)


def _join(token: str, user: User) -> Member:
    return _accept(peek_invitation(token), user)  # Read again, under the tenant's lock.


def _accept(invitation: Invitation, user: User) -> Member:
    """Adding the member uses the invitation up."""
    joiner = Actor(invitation.tenant, Role(invitation.role), user.email, user_id=user.id)
    audit.record(joiner, "invitation.accept", f"invitation:{invitation.id}", email=user.email, role=invitation.role)
    return members.create_membership(joiner, user, invitation.role)


def _pending() -> QuerySet[Invitation]:
    return Invitation.objects.filter(expires_at__gt=timezone.now()).select_related("tenant", "issued_by")
