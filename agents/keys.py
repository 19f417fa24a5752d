"""Creating a key that may be bound to an agent. `tenants.keys` stores the key, but knows no agents."""

from django.db import transaction

from handrail_server.agents.actions import agent_names
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import suggest
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.models import ApiKey
from handrail_server.tenants.roles import Actor, Permission


def create_key(actor: Actor, name: str | None, role: str, agent: str | int | None = None) -> tuple[ApiKey, str]:
    """Returns the key and its secret. It is bound to the agent's id, because a name can pass to another agent."""
    if agent is None:
        return api_keys.create_key(actor, name, role)
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        pubsub.lock_config(actor.tenant.id)  # Removing the agent takes this lock too, and so sees the key to revoke.
        names = agent_names(actor.tenant)
        if (id := next((id for id, each in names.items() if agent in (id, each)), None)) is None:
            advice = f" {suggest(agent, names.values())}" if isinstance(agent, str) else ""
            raise Invalid.field("agent", f"this tenant has no agent {str(agent)[:100]!r}.{advice}")
        return api_keys.create_key(actor, name, role, id)
