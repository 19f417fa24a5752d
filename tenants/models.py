"""The tables of tenants, people, API keys, the vault, the audit log and idempotency receipts.

A column named `sealed_*` holds encrypted text (see `base.encryption`). A column named `digest` holds the hash of a
token that is not stored (see `base.tokens`).
"""

import secrets
from collections.abc import Collection
from typing import Self

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models
from django.utils import timezone

from handrail.providers import MODEL_PROVIDERS
from handrail.text import clean_text
from handrail_server.tenants.fields import JSONText


class Role(models.TextChoices):
    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"
    CLIENT = "client"
    WORKER = "worker"
    CI = "ci"


MEMBER_ROLES = (Role.VIEWER, Role.OPERATOR, Role.ADMIN)
"""The roles that a person can have, from the weakest to the strongest. The other roles are only for API keys."""


class Timestamped(models.Model):
    inserted_at = models.DateTimeField(auto_now_add=True)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        abstract = True


class Tenant(Timestamped):
    """A team or a customer. Agents, runs, members and secrets each belong to one tenant, and are hidden from others."""

    slug = models.CharField(max_length=63, unique=True)
    config_version = models.BigIntegerField(default=1)
    """Goes up with every change to agents, policies, vault, tools, keys, members or groups. Nodes then reload."""
    monthly_budget = models.BigIntegerField(null=True)
    """The spending limit that the tenant's admins set, in nanodollars."""
    budget_ceiling = models.BigIntegerField(null=True)
    """The monthly spending limit that the installation's owner sets, in nanodollars. The lower of the two applies."""
    suspended_at = models.DateTimeField(null=True)
    suspensions = JSONText(default=list)
    """The latest suspensions, as `[start, end]` in milliseconds.

    Time spent suspended doesn't count toward deadlines.
    """
    is_being_deleted = models.BooleanField(default=False)
    restored_through = models.BigIntegerField(default=0)
    """Runs up to this id were restored from a backup. They may have made more calls after the backup was taken."""
    keep_conversations_days = models.PositiveIntegerField(null=True)
    """How long conversations are kept. None keeps them for ever."""
    keep_audit_days = models.PositiveIntegerField(null=True)
    """How long audit entries are kept. None keeps them for ever."""
    digest_key = models.CharField(max_length=64, default=secrets.token_hex, db_default="")
    """Keys the digests of running totals and end users. It is no node's secret, so changing those alters none."""

    @property
    def spending_cap(self) -> int | None:
        return min((cap for cap in (self.monthly_budget, self.budget_ceiling) if cap is not None), default=None)


class UserManager(BaseUserManager["User"]):
    def get_by_natural_key(self, username: str | None) -> "User":
        return self.get(email=clean_text(username or "").strip().lower())


class User(AbstractBaseUser):
    """A person's account. One user can be a member of many tenants."""

    email = models.EmailField(unique=True)
    """Always in lower case."""
    is_owner = models.BooleanField(default=False)
    """Whether this person manages the whole installation."""

    objects = UserManager()
    USERNAME_FIELD = "email"


class Member(Timestamped):
    """A user's role in one tenant."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="members")
    user = models.ForeignKey(User, models.CASCADE, related_name="memberships")
    role = models.CharField(max_length=16)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "user"], name="member_once")]


class Group(Timestamped):
    """A named set of a tenant's members. A rule names it among its approvers as `group:NAME`."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, db_index=False)
    name = models.CharField(max_length=63)
    description = models.CharField(max_length=500, blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "name"], name="group_name")]


class GroupMember(models.Model):
    """It ends with the membership, so a person who leaves the tenant and comes back is in no group."""

    group = models.ForeignKey(Group, models.CASCADE, db_index=False, related_name="memberships")
    member = models.ForeignKey(Member, models.CASCADE, related_name="group_memberships")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["group", "member"], name="in_group_once")]


class SignInLink(models.Model):
    """A one-time link that signs `user` in. If `user` is None, it creates the installation's first admin."""

    digest = models.CharField(max_length=64, unique=True)
    user = models.ForeignKey(User, models.CASCADE, null=True)
    expires_at = models.DateTimeField()


class AdminIssuedLink(models.Model):
    """A one-time link that works only while the person who issued it is still an admin."""

    digest = models.CharField(max_length=64, unique=True)
    issued_by = models.ForeignKey(User, models.CASCADE, null=True, related_name="+")
    expires_at = models.DateTimeField()

    class Meta:
        abstract = True


class Invitation(AdminIssuedLink):
    tenant = models.ForeignKey(Tenant, models.CASCADE, db_index=False)
    email = models.EmailField()
    role = models.CharField(max_length=16)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "email"], name="invited_once")]


class PasswordReset(AdminIssuedLink):
    member = models.OneToOneField(Member, models.CASCADE, related_name="reset")
    is_from_owner = models.BooleanField(default=False)
    """An owner's link also works for a user who is in several tenants. An admin's link does not."""


class ApiKey(Timestamped):
    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, related_name="keys")
    """None for a key of the installation: an owner key, or a shared worker key."""
    name = models.CharField(max_length=100)
    role = models.CharField(max_length=16)
    digest = models.CharField(max_length=64, unique=True)
    last_four = models.CharField(max_length=4)
    created_by = models.EmailField(null=True)
    """The person who made this key, directly or through another key.

    It is an e-mail address and not a foreign key, because the key can outlive the person's account.
    """
    root_key_id = models.BigIntegerField(null=True)
    """If this key was made through another key, the first key of that chain."""
    agent_id = models.BigIntegerField(null=True)
    """The one agent that the key is bound to. It is no foreign key, so that no deletion can clear it."""
    revoked_at = models.DateTimeField(null=True)

    @property
    def actor_name(self) -> str:
        """The key's name in the audit log: `key:NAME`, or for the installation's keys `owner:NAME` or `shared:NAME`."""
        kind = "key" if self.tenant_id else "shared" if self.role == Role.WORKER else "owner"
        return f"{kind}:{self.name}"

    @property
    def person(self) -> str:
        """Whom the key counts as: its maker, or else the key from the command line that it descends from."""
        return self.created_by or f"key#{self.root_key_id or self.id}"


class UserToken(models.Model):
    """A short-lived secret with which a browser acts for one end user. See `keys.user_tokens`."""

    digest = models.CharField(primary_key=True, max_length=64)
    tenant = models.ForeignKey(Tenant, models.CASCADE, db_index=False)
    key = models.ForeignKey(ApiKey, models.CASCADE, related_name="tokens")
    user = models.CharField(max_length=255)
    agent_ids = JSONText()
    expires_at = models.DateTimeField(db_index=True)

    class Meta:
        indexes = [models.Index(fields=["tenant", "user"], name="token_by_user")]


class AllowedOrigin(models.Model):
    """A site whose pages may use the tenant's tokens."""

    tenant = models.ForeignKey(Tenant, models.CASCADE)
    origin = models.CharField(max_length=300)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["origin", "tenant"], name="origin_once")]


class Endpoint(Timestamped):
    """The base of inbound hooks and notifications, which move data into or out of a tenant without an API key.

    An endpoint is switched off when a person who set it up leaves. See `accounts.grants`.
    """

    tenant = models.ForeignKey(Tenant, models.CASCADE, db_index=False)
    name = models.CharField(max_length=100)
    enabled = models.BooleanField()
    created_by = models.EmailField(null=True)
    """The person who made this endpoint, directly or through an API key."""
    address_set_by = models.EmailField(null=True)
    """The person who last changed a notification's destination or replaced a hook's token."""

    class Meta:
        abstract = True

    @property
    def makers(self) -> set[str]:
        """The e-mail addresses of the people who set this endpoint up."""
        return {email for email in (self.created_by, self.address_set_by) if email}

    @classmethod
    def set_up_by(cls, emails: Collection[str]) -> models.QuerySet[Self]:
        return cls._default_manager.filter(models.Q(created_by__in=emails) | models.Q(address_set_by__in=emails))


class Credential(Timestamped):
    """An encrypted secret in the vault, such as the API key of a model provider."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="credentials")
    name = models.CharField(max_length=100)
    sealed_secret = models.TextField()
    last_four = models.CharField(max_length=4, blank=True)
    origin = models.CharField(max_length=300, blank=True)
    """The scheme, host and port that the secret is bound to. Empty until its first use. See `vault.credentials`."""
    movable_until = models.DateTimeField(null=True)
    """Until this time, the credential may be bound to another origin, once. Entering the secret again sets it.

    The time is short so that a routine rotation doesn't leave the credential open to being moved.
    """

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "name"], name="credential_name")]


class VaultModel(Timestamped):
    """A language model that the hosted worker calls for the tenant."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="vault_models")
    name = models.CharField(max_length=100)
    provider = models.CharField(max_length=32, choices=[(name, each.label) for name, each in MODEL_PROVIDERS.items()])
    model_id = models.CharField(max_length=200)
    base_url = models.CharField(max_length=2000, null=True)
    api = models.CharField(max_length=16, null=True)
    """`chat` or `responses`, for a provider that has both APIs. With None, the model's id decides."""
    region = models.CharField(max_length=100, null=True)
    project = models.CharField(max_length=100, null=True)
    deployment = models.CharField(max_length=100, null=True)
    api_version = models.CharField(max_length=100, null=True)
    """Each provider's `cloud_settings` says which of these four it takes."""
    credential = models.ForeignKey(Credential, models.RESTRICT, null=True, related_name="vault_models")
    context_tokens = models.PositiveIntegerField(null=True)
    output_tokens = models.PositiveIntegerField(null=True)
    input_usd_per_mtok = models.CharField(max_length=24, null=True)
    output_usd_per_mtok = models.CharField(max_length=24, null=True)
    cache_read_usd_per_mtok = models.CharField(max_length=24, null=True)
    cache_write_usd_per_mtok = models.CharField(max_length=24, null=True)
    """All prices are stored as text, because SQLite would store a decimal as a float."""
    max_concurrency = models.PositiveIntegerField(null=True)
    endpoint_limits = JSONText(default=dict)
    """The token limits that the endpoint reported for this model, as the fields of `handrail.wire.ModelLimits`."""
    ask_limits_at = models.BigIntegerField(null=True)
    """From this time, in milliseconds, the next call first asks the endpoint for its limits. None: don't ask."""
    reads = JSONText(null=True)
    """The kinds of file that the model reads besides text. With None, the catalogue decides."""
    fallbacks = JSONText(default=list)
    """The names of the models that are tried when this one fails, in order."""
    script = JSONText(null=True)
    is_default = models.BooleanField(default=False)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["tenant", "name"], name="model_name"),
            models.UniqueConstraint(fields=["tenant"], condition=models.Q(is_default=True), name="one_default_model"),
        ]


class SearchEndpoint(Timestamped):
    """The search service that the `web_search` tool calls."""

    tenant = models.OneToOneField(Tenant, models.CASCADE)
    provider = models.CharField(max_length=16)
    """A key of `handrail.providers.SEARCH_ENGINES`."""
    url = models.CharField(max_length=2000)
    credential = models.ForeignKey(Credential, models.RESTRICT, null=True, related_name="search_endpoints")


class AuditEntry(models.Model):
    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, db_index=False)
    """None for an entry about the installation as a whole."""
    actor = models.TextField()
    action = models.CharField(max_length=64)
    target = models.TextField()
    details = JSONText(default=dict)
    inserted_at = models.DateTimeField(default=timezone.now)
    run_id = models.BigIntegerField(null=True)
    """The run that the entry is about, which may have been deleted since. None in entries of release 0.1.0."""
    user = models.TextField(null=True)
    """The end user of that run. An erasure removes it with the details."""
    position = models.BigIntegerField(null=True)
    """The entry's `AuditLink`. None until it is chained. From then on only `audit_chain.removal` may change the row."""
    salt = models.CharField(max_length=32, null=True)

    class Meta:
        indexes = [
            models.Index(fields=["tenant", "user"], condition=models.Q(user__isnull=False), name="audit_by_user"),
            models.Index(fields=["id"], condition=models.Q(position=None), name="audit_unchained"),
            models.Index(fields=["tenant", "-id"], name="audit_newest"),
            models.Index(fields=["tenant", "action", "-id"], name="audit_by_action"),
            models.Index(fields=["tenant", "actor", "-id"], name="audit_by_actor"),
            models.Index(fields=["tenant", "target", "-id"], name="audit_by_target"),
        ]

    @property
    def is_erased(self) -> bool:
        return self.position is not None and self.salt is None


class AuditLink(models.Model):
    """One link of the chain over the audit log. It outlasts its entry. See `audit_chain`."""

    position = models.BigIntegerField(primary_key=True)
    digest = models.CharField(max_length=64)
    entry = models.ForeignKey(
        AuditEntry, models.DO_NOTHING, null=True, db_constraint=False, db_index=False, related_name="+"
    )
    """Always set. It is nullable so that a join keeps the links whose entries are gone."""
    details_digest = models.CharField(max_length=64)
    chained_at = models.DateTimeField()
    removed_by = models.ForeignKey(
        "self", models.DO_NOTHING, null=True, db_constraint=False, db_index=False, related_name="+"
    )
    """The link of the entry that records the erasure or the deletion of this link's entry."""
    removal_proof = models.CharField(max_length=64, null=True)


class AuditChain(models.Model):
    """The one row that holds the chain's encrypted key, and the position and digest of its last link."""

    sealed_key = models.TextField()
    position = models.BigIntegerField(default=0)
    digest = models.CharField(max_length=64, default="")


class Receipt(models.Model):
    """The stored reply to a request that had an idempotency key. See `base.idempotency`."""

    id = models.CharField(primary_key=True, max_length=64)
    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, db_index=False)
    fingerprint = models.CharField(max_length=64)
    reply = models.TextField()
    inserted_at = models.DateTimeField(default=timezone.now, db_index=True)


class NodeStart(models.Model):
    """A record that a node started, with proofs of which keys it had. See `vault.node_key_check`."""

    name = models.TextField()
    signature = models.CharField(max_length=64)
    """A fixed text, signed with the node's HANDRAIL_SECRET_KEY."""
    samples = JSONText()
    """A fixed text, encrypted once with each of the node's HANDRAIL_VAULT_KEYS, in their order."""
    expires_at = models.DateTimeField()
    """When the node's lease ends, on the database's clock. A running node keeps renewing it."""
