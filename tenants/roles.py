"""Roles and their permissions, and the two kinds of caller that an action takes: `Actor` and `Owner`."""

from dataclasses import dataclass
from enum import Enum

from handrail_server.tenants.base.errors import Forbidden
from handrail_server.tenants.models import Role, Tenant


class Permission(Enum):
    """Something that a role may do. The value is its wording in an error message."""

    READ = "read runs"
    LIST_CALLS = "list the tool calls of all runs"
    READ_EVALS = "read evals"
    SEND = "send messages"
    ANSWER = "answer questions"
    OPERATE = "cancel, retry or fork runs, steer a child, or decide calls"
    PAUSE = "pause or resume agents and tools"
    ADMINISTER = "change agents, policies, the vault, members or keys"
    REVOKE = "change members, or revoke keys and links"
    """For changes that only take access away. Unlike `ADMINISTER`, it still holds while the tenant is suspended."""
    INSPECT = "see credentials, members, keys or the audit log"
    RUN_SUITES = "try a draft on a suite"
    """With it alone, a key sees only the suites' names and the results of the evals that it has started."""
    READ_AGENTS = "read agents"
    SERVE = "connect a worker"


ROLE_PERMISSIONS = {
    Role.VIEWER: {Permission.READ_AGENTS, Permission.READ, Permission.LIST_CALLS, Permission.READ_EVALS},
    Role.OPERATOR: {
        Permission.READ_AGENTS,
        Permission.READ,
        Permission.LIST_CALLS,
        Permission.READ_EVALS,
        Permission.SEND,
        Permission.ANSWER,
        Permission.OPERATE,
        Permission.PAUSE,
    },
    Role.ADMIN: set(Permission),
    Role.CLIENT: {Permission.READ_AGENTS, Permission.READ, Permission.SEND, Permission.ANSWER},
    Role.WORKER: {Permission.READ_AGENTS, Permission.SERVE},
    Role.CI: {Permission.RUN_SUITES},
}
_ALLOWED_WHEN_BOUND = (Permission.READ_AGENTS, Permission.READ, Permission.SEND)
BOUND_KEY_MESSAGE = "This key is bound to an agent, so it works only at /openai/v1, /mcp and /ag-ui."
_ALLOWED_WHILE_SUSPENDED = (
    Permission.READ,
    Permission.LIST_CALLS,
    Permission.READ_EVALS,
    Permission.READ_AGENTS,
    Permission.INSPECT,
    Permission.REVOKE,
)


@dataclass(frozen=True)
class Actor:
    """Whoever performs an action in one tenant: a member, an API key, a schedule, a hook or the command line."""

    tenant: Tenant
    role: Role
    name: str
    """The name in the audit log, such as an e-mail address, `key:NAME`, `owner:NAME` or `cli`."""
    user_id: int | None = None
    key_id: int | None = None
    acts_for_installation: bool = False
    """True for an owner, a shared worker or the command line. The tenant's suspension doesn't stop these."""
    stands_for: tuple[str, ...] = ()
    """For a key, the person whom it counts as. For a schedule or a hook, the people who set it up."""
    agent_id: int | None = None
    """For a key that is bound to an agent, that agent. Only code that asks for such keys gets such an actor."""

    @property
    def people(self) -> tuple[str, ...]:
        """The people behind the action: e-mail addresses, or `key#ID` for a key from the command line."""
        return self.stands_for or (self.name,)

    @property
    def person(self) -> str:
        """Whom a member or a key counts as, where approvals must come from different people."""
        return self.people[0]

    def may(self, permission: Permission) -> bool:
        if self.agent_id is not None and permission not in _ALLOWED_WHEN_BOUND:
            return False
        return permission in ROLE_PERMISSIONS[self.role] and not self._is_blocked_by_suspension(permission)

    def why_not(self, permission: Permission) -> str:
        """The message that tells an actor without this permission what is missing."""
        if self._is_blocked_by_suspension(permission):
            return "This tenant is suspended, so this can't be done until it is resumed."
        if self.agent_id is not None:
            return f"A key that is bound to an agent can't {permission.value}."
        roles = " or ".join(role.value for role in Role if permission in ROLE_PERMISSIONS[role])
        return f"The {self.role.value} role can't {permission.value}. That takes the {roles} role."

    def require(self, permission: Permission) -> None:
        """Raises Forbidden unless the actor has the permission."""
        if not self.may(permission):
            raise Forbidden(self.why_not(permission))

    def require_agent(self, agent_id: int) -> None:
        """Raises Forbidden if the actor is bound to another agent."""
        if self.agent_id not in (None, agent_id):
            raise Forbidden("This key is bound to another agent.")

    def _is_blocked_by_suspension(self, permission: Permission) -> bool:
        return (
            self.tenant.suspended_at is not None
            and not self.acts_for_installation
            and permission not in _ALLOWED_WHILE_SUSPENDED
        )


@dataclass(frozen=True)
class Owner:
    """Someone who manages the whole installation.

    Callers get an `Owner` only after they have been authenticated as one, so an action that takes it checks no
    permission.
    """

    name: str
    """The name in the audit log: an e-mail address, `owner:NAME` for a key, or `cli`."""
    user_id: int | None = None
    key_id: int | None = None

    def as_admin_of(self, tenant: Tenant) -> Actor:
        return Actor(tenant, Role.ADMIN, self.name, self.user_id, self.key_id, acts_for_installation=True)
