"""For forms in which someone either types a new secret or picks a stored credential."""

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
    """`name`, or the first of `name-2`, `name-3` and so on that is free."""
    numbered = (f"{name}-{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


def store_secret(actor: Actor, purpose: str, secret: str) -> Credential:
    taken = set(credentials.list_credentials(actor).values_list("name", flat=True))
    return credentials.create_credential(actor, unused_name(f"{purpose}-key", taken), secret)


@contextmanager
def credential_for_secret(actor: Actor, purpose: str, secret: str) -> Iterator[str | None]:
    """Stores a typed secret as a new credential, and yields its name. Yields None if no secret was typed.

    Afterwards the credential is deleted again, unless something now uses it. A transaction can't do this job, because
    an MCP server is asked for its tools in between.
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
