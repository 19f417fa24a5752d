"""Encryption of what must be read back, under keys that the database never holds."""

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from tenants.models import Credential

_ADVICE = (
    "Set HANDRAIL_VAULT_KEYS to include the key that was in use when secrets were stored, "
    "or restore the file vault-keys in the data folder."
)


class WrongVaultKeys(ImproperlyConfigured):
    """None of the installation's keys opens a sealed text."""


def seal(text: str) -> str:
    """Under the first key. The others only open what they sealed earlier."""
    return _keys().encrypt(text.encode()).decode()


def unseal(sealed: str) -> str:
    try:
        return _keys().decrypt(sealed.encode()).decode()
    except InvalidToken:
        raise WrongVaultKeys(f"The vault keys don't open a stored secret. {_ADVICE}") from None


def check_vault_keys() -> None:
    """Refuse to go on with the wrong keys, rather than fail later on each model call."""
    secrets = Credential.objects.values_list("sealed_secret", flat=True)
    if shut := sum(not _opens(sealed) for sealed in secrets):
        raise WrongVaultKeys(f"The vault keys don't open {shut} of the {len(secrets)} stored credentials. {_ADVICE}")


def _opens(sealed: str) -> bool:
    try:
        unseal(sealed)
    except WrongVaultKeys:
        return False
    return True


def _keys() -> MultiFernet:
    return MultiFernet([Fernet(key) for key in settings.VAULT_KEYS])
