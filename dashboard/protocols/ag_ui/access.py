"""Who makes a request, and with which agent. A key acts as a token of the user whom it names, or of none."""

from dataclasses import dataclass

from django.http import HttpRequest

from handrail_server.agents.config.cache import current_config
from handrail_server.agents.config.snapshot import AgentConfig
from handrail_server.dashboard.api.conventions.authentication import bearer_of
from handrail_server.dashboard.protocols.views import actor_of
from handrail_server.runs.queries import token_scope
from handrail_server.tenants.base.end_users import EndUser, pseudonym
from handrail_server.tenants.base.errors import Forbidden, Invalid, NotFound
from handrail_server.tenants.base.schemas import StrictSchema, parse
from handrail_server.tenants.keys import authentication, user_tokens
from handrail_server.tenants.keys.authentication import BearerToken
from handrail_server.tenants.keys.user_tokens import Token
from handrail_server.tenants.roles import Actor, Permission


class _KeyQuery(StrictSchema):
    user: EndUser | None = None


@dataclass(frozen=True)
class Access:
    token: Token
    agent: AgentConfig
    bearer: BearerToken
    thread_prefix: str = ""

    def key_of(self, thread_id: str) -> str:
        """The thread's conversation key."""
        return self.thread_prefix + thread_id

    def authenticate(self, bearer: BearerToken) -> Actor:
        """Checks the token or the key again, for a stream."""
        if self.token.secret:
            return user_tokens.authenticate(bearer.secret).actor
        return authentication.authenticate(bearer, or_bound=True)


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
    if len(request.GET.getlist("user")) > 1:
        raise Invalid.field("user", "must be given only once")
    user, agent = parse(_KeyQuery, request.GET.dict()).user, _find_agent(actor.tenant.id, agent_name)
    if actor.agent_id not in (None, agent and agent.id):  # The same error whether or not that agent exists.
        raise Forbidden("This key is bound to another agent.")
    if agent is None:
        raise NotFound(f"This tenant has no agent {agent_name[:100]!r}.")
    token = user_tokens.as_token(actor, user, [agent.id])
    return Access(token, agent, bearer_of(request), _thread_prefix(actor, user))


def _thread_prefix(actor: Actor, user: str | None) -> str:
    """A proxy passes on the thread id that a browser chose, so that id must not reach a program's conversation.

    A bound key may not read what others have started, even for the user whom it names. Its threads go by its name, so
    that a key which replaces it can continue them.
    """
    if actor.agent_id is not None:
        return f"ag-ui-{pseudonym(actor.tenant.digest_key, actor.name)[:12]}:"
    return "ag-ui:" if user is None else ""


def _find_agent(tenant_id: int, name: str) -> AgentConfig | None:
    """By name, or else by id."""
    config = current_config(tenant_id)
    is_id = name.isascii() and name.isdigit() and len(name) < 20
    agent = config.agents_by_name.get(name) or (config.agents.get(int(name)) if is_id else None)
    return None if agent is None or agent.removed else agent
