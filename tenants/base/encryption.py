"""Encryption of what must be read back, under keys that the database never holds."""

from collections.abc import Collection, Iterator
from typing import Any

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db.models import QuerySet

from handrail_server.tenants.base.errors import Unavailable

COLUMN_PREFIX = "sealed_"
"""Of the name of every column that holds sealed text."""

_ADVICE = (
    "Add the key that was in use when they were stored to HANDRAIL_VAULT_KEYS or, if that is not set, "
    "to the file vault-keys in the data folder."
)


class WrongVaultKeys(ImproperlyConfigured):
    """This process must not go on with the keys that it has."""


class UndecryptableSecret(Unavailable):
    """None of this node's keys opens a sealed text. Another node's may."""


def encrypt(text: str) -> str:
    """Under the first key. The others only open what they sealed earlier."""
    return _keys().encrypt(text.encode()).decode()


def decrypt(sealed: str) -> str:
    try:
        return _keys().decrypt(sealed.encode()).decode()
    except InvalidToken:
        raise UndecryptableSecret("This node's HANDRAIL_VAULT_KEYS lack the key that opens a stored secret.") from None


def encrypt_with_each_key(text: str) -> list[str]:
    return [Fernet(key).encrypt(text.encode()).decode() for key in settings.VAULT_KEYS]


def can_decrypt(sealed: str) -> bool:
    return _opens_under(_keys(), sealed)


def uses_first_key(sealed: str) -> bool:
    return _opens_under(Fernet(settings.VAULT_KEYS[0]), sealed)


def check_vault_keys() -> None:
    """Refuse to go on with the wrong keys, rather than fail later on each model call."""
    require_decryptable([sealed for *_, sealed in _stored()])


def require_decryptable(secrets: Collection[str]) -> None:
    if shut := sum(not can_decrypt(sealed) for sealed in secrets):
        raise WrongVaultKeys(f"The vault keys don't open {shut} of the {len(secrets)} stored secrets. {_ADVICE}")


def reencrypt_all() -> int:
    """Under the first key. Safe while serving, and to run again. Returns how many were under another."""
    check_vault_keys()
    stored = [secret for secret in _stored() if not uses_first_key(secret[-1])]
    for rows, column, id, sealed in stored:
        # One that has been entered again meanwhile is left as it is.
        rows.filter(pk=id, **{column: sealed}).update(**{column: encrypt(decrypt(sealed))})
    return len(stored)


def _stored() -> Iterator[tuple[QuerySet[Any], str, Any, str]]:
    """Every value of every sealed column, with its table and row."""
    for table in apps.get_models():
        for column in (field.name for field in table._meta.fields if field.name.startswith(COLUMN_PREFIX)):
            rows = table._default_manager.exclude(**{f"{column}__isnull": True})
            yield from ((rows, column, id, sealed) for id, sealed in rows.values_list("pk", column))


def _opens_under(keys: Fernet | MultiFernet, sealed: str) -> bool:
    try:
        keys.decrypt(sealed.encode())
    except InvalidToken:
        return False
    return True


def _keys() -> MultiFernet:
    return MultiFernet([Fernet(key) for key in settings.VAULT_KEYS])
