"""Who makes a request, and with which agent. A key acts as a token of the user whom it names."""

from dataclasses import dataclass

from django.http import HttpRequest

from handrail_server.agents.config.cache import current_config
from handrail_server.agents.config.snapshot import AgentConfig
from handrail_server.dashboard.api.conventions.authentication import bearer_of
from handrail_server.dashboard.protocols.views import actor_of
from handrail_server.runs.queries import token_scope
from handrail_server.tenants.base.end_users import EndUser
from handrail_server.tenants.base.errors import Invalid, NotFound
from handrail_server.tenants.base.schemas import StrictSchema, parse
from handrail_server.tenants.keys import authentication, user_tokens
from handrail_server.tenants.keys.authentication import BearerToken
from handrail_server.tenants.keys.user_tokens import Token
from handrail_server.tenants.roles import Actor, Permission


class _KeyQuery(StrictSchema):
    user: EndUser


@dataclass(frozen=True)
class Access:
    token: Token
    agent: AgentConfig
    bearer: BearerToken

    def authenticate(self, bearer: BearerToken) -> Actor:
        """Checks the token or the key again, for a stream."""
        return (
            user_tokens.authenticate(bearer.secret).actor if self.token.secret else authentication.authenticate(bearer)
        )


def for_token(request: HttpRequest, token: Token, agent_name: str) -> Access:
    if request.GET:
        raise Invalid.field("query", "must be empty, because a token has its own user")
    agent = _find_agent(token.tenant.id, agent_name)
    if agent is None or agent.id not in token.agent_ids:
        raise token_scope.not_found("agent")
    return Access(token, agent, bearer_of(request))


def for_key(request: HttpRequest, agent_name: str) -> Access:
    actor = actor_of(request)
    actor.require(Permission.SEND)
    if len(request.GET.getlist("user")) != 1:
        raise Invalid.field("user", "must be given once. With an API key, add `?user=ID` to name the end user.")
    user = parse(_KeyQuery, request.GET.dict()).user
    if (agent := _find_agent(actor.tenant.id, agent_name)) is None:
        raise NotFound(f"This tenant has no agent {agent_name[:100]!r}.")
    return Access(user_tokens.as_token(actor, user, [agent.id]), agent, bearer_of(request))


def _find_agent(tenant_id: int, name: str) -> AgentConfig | None:
    """By name, or else by id."""
    config = current_config(tenant_id)
    is_id = name.isascii() and name.isdigit() and len(name) < 20
    agent = config.agents_by_name.get(name) or (config.agents.get(int(name)) if is_id else None)
    return None if agent is None or agent.removed else agent
