"""For forms that take either a new secret or a stored credential."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from handrail_server.tenants.base.errors import Conflict, NotFound
from handrail_server.tenants.models import Credential
from handrail_server.tenants.roles import Actor
from handrail_server.tenants.vault import credentials


def credential_options(actor: Actor) -> list[tuple[str, str]]:
    names = credentials.list_credentials(actor).values_list("name", flat=True)
    return [("", "None"), *((name, name) for name in names)] if names else []


def unused_name(name: str, taken: set[str]) -> str:
    numbered = (f"{name}-{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


def store_secret(actor: Actor, purpose: str, secret: str) -> Credential:
    taken = set(credentials.list_credentials(actor).values_list("name", flat=True))
    return credentials.create_credential(actor, unused_name(f"{purpose}-key", taken), secret)


@contextmanager
def credential_for_secret(actor: Actor, purpose: str, secret: str) -> Iterator[str | None]:
    """The name of a new credential, if a secret was typed. It stays only if something has come to use it.

    A transaction won't do, since an MCP server is asked for its tools in between.
    """
    if not secret.strip():
        yield None
        return
    credential = store_secret(actor, purpose, secret)
    try:
        yield credential.name
    finally:
        with suppress(Conflict, NotFound):
            credentials.delete_credential(actor, credential.id)
