"""Tokens: short-lived secrets with which a browser acts for one end user. A key makes them, and they end with it.

`authentication.authenticate` doesn't know tokens, so only code that calls this module accepts one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from django.db import transaction

from handrail_server.tenants.base import clock, pubsub
from handrail_server.tenants.base.end_users import pseudonym
from handrail_server.tenants.base.errors import Forbidden, Unauthorized
from handrail_server.tenants.base.tokens import digest, new_token
from handrail_server.tenants.models import AuditEntry, Role, Tenant, UserToken
from handrail_server.tenants.roles import Actor, Permission

PREFIX = "hrt_"
"""Every token starts with this, and no key does."""
ACTOR_PREFIX = "token:"
"""With its key's name, a token's name in `started_by` and the audit log. An erasure keeps it, so it has no user."""
UPLOADER_PREFIX = "user:"

_NOT_VALID = "That token is unknown, has expired or was revoked. Get a new one from the server that gave it to you."


@dataclass(frozen=True)
class Token:
    """A token that has just proved valid."""

    actor: Actor
    """It counts as the person behind its key, who could otherwise make a token and approve their own request."""
    user: str | None
    """None only for a key that names no user. See `as_token`."""
    agent_ids: Sequence[int]
    seconds_left: float
    secret: str = field(repr=False)

    @property
    def tenant(self) -> Tenant:
        return self.actor.tenant

    @property
    def uploader(self) -> str:
        if self.user is None:
            return "key:" + self.actor.name.removeprefix(ACTOR_PREFIX)
        return uploader_name(self.tenant, self.user)


def uploader_name(tenant: Tenant, user: str) -> str:
    """The `uploaded_by` of the files that any of a user's tokens upload."""
    return UPLOADER_PREFIX + pseudonym(tenant.digest_key, user)


def is_token_name(name: str | None) -> bool:
    """Whether an actor's name, such as a run's `started_by`, is that of a token."""
    return (name or "").startswith(ACTOR_PREFIX)


def create_token(actor: Actor, user: str, agent_ids: Sequence[int], seconds: int) -> tuple[UserToken, str]:
    """Returns the token and its secret. The caller has checked that the agents are the tenant's."""
    actor.require(Permission.SEND)
    if actor.key_id is None or is_token_name(actor.name):
        raise Forbidden("Only an API key can make a token.")
    if actor.agent_id is not None:
        raise Forbidden("A key that is bound to an agent can't make a token.")
    if actor.tenant.suspended_at:
        raise Forbidden("This tenant is suspended, so no token would work.")
    secret, expires_at = PREFIX + new_token(), clock.now() + timedelta(seconds=seconds)
    with transaction.atomic():
        row = UserToken.objects.create(
            digest=digest(secret),
            tenant=actor.tenant,
            key_id=actor.key_id,
            user=user,
            agent_ids=list(agent_ids),
            expires_at=expires_at,
        )
        AuditEntry.objects.create(
            tenant=actor.tenant,
            actor=actor.name,
            action="token.create",
            target=f"key:{actor.key_id}",
            details={"agent_ids": row.agent_ids, "expires_in": seconds},
            user=user,
        )
    return row, secret


def authenticate(secret: str) -> Token:
    """Reads the token, its key and its tenant each time. The error doesn't tell a browser which of them has ended."""
    row = UserToken.objects.select_related("key", "tenant").filter(digest=digest(secret)).first()
    if row is None or row.key.revoked_at or row.tenant.suspended_at or row.tenant.is_being_deleted:
        raise Unauthorized(_NOT_VALID)
    if (seconds_left := (row.expires_at - clock.now()).total_seconds()) <= 0:
        raise Unauthorized(_NOT_VALID)
    name = ACTOR_PREFIX + row.key.name
    actor = Actor(row.tenant, Role.CLIENT, name, key_id=row.key_id, stands_for=(row.key.person,))
    return Token(actor, row.user, row.agent_ids, seconds_left, secret)


def as_token(actor: Actor, user: str | None, agent_ids: Sequence[int]) -> Token:
    """Lets a key's request act as a token. Nothing is stored, and it has no secret.

    Without a user it reaches the conversations that have none. The caller limits a bound key to what is its own.
    """
    actor.require(Permission.SEND)
    if actor.acts_for_installation:  # All that an owner does in a tenant must be audited under the owner's name.
        raise Forbidden("An owner's key can't act for an end user. Use one of the tenant's keys, or a token.")
    name = ACTOR_PREFIX + actor.name.partition(":")[2]
    narrowed = Actor(actor.tenant, Role.CLIENT, name, key_id=actor.key_id, stands_for=actor.people)
    return Token(narrowed, user, agent_ids, math.inf, "")


def revoke_tokens_of(tenant_id: int, user: str) -> None:
    """Deletes a user's tokens, and makes open streams check theirs again."""
    if (tokens := UserToken.objects.filter(tenant=tenant_id, user=user)).exists():
        with transaction.atomic():
            pubsub.config_changed(tenant_id)
            tokens.delete()


def delete_expired() -> None:
    UserToken.objects.filter(expires_at__lte=clock.now()).delete()
