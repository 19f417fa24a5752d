"""The requests that make tokens for browsers, and that list the origins from which they may be used."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from handrail.client.exchange import Plan, exchange, post
from handrail.client.routes import Routes


class Token(Struct, frozen=True, kw_only=True):
    """A token for one end user. Its `repr` hides the secret."""

    token: str
    """The secret, to pass to the browser."""
    user: str
    agent_ids: list[int]
    expires_at: datetime

    def __repr__(self) -> str:
        return f"Token(user={self.user!r}, agent_ids={self.agent_ids}, expires_at={self.expires_at!r})"


class _Cors(Struct):
    origins: list[str]


def create_token(routes: Routes, user: str, agents: Sequence[str | int], expires_in: int | None) -> Plan[Token]:
    if isinstance(agents, str | int):
        raise TypeError("agents takes a list, even of one agent")
    body = {"user": user, "agents": list(agents)} | ({} if expires_in is None else {"expires_in": expires_in})
    return exchange(post("/tokens", body), Token, routes.retry_for)


def list_origins(routes: Routes) -> Plan[list[str]]:
    return (yield from routes.read("/cors", _Cors)).origins


def set_origins(routes: Routes, origins: Sequence[str]) -> Plan[list[str]]:
    if isinstance(origins, str):
        raise TypeError("origins takes a list, even of one origin")
    return (yield from routes.change("/cors", _Cors, origins=list(origins))).origins
