"""Reads the key file of a Google service account, which the vault stores as a credential's secret.

The file's `token_uri` is never read. Whoever wrote the file could otherwise have a signed request sent to any address.
"""

import json
import re
from dataclasses import dataclass, field

TOKEN_URL = "https://oauth2.googleapis.com/token"
PROJECT_PATTERN = r"[a-z0-9][a-z0-9.:-]{0,99}"
"""A project's id or number. Old ids begin with a domain, as in `example.com:models`."""

_OTHER_TYPES = ("authorized_user", "external_account", "impersonated_service_account")
_DOWNLOAD_AGAIN = "Download a new JSON key for the service account, and enter the whole file."


@dataclass(frozen=True)
class ServiceAccount:
    email: str
    project: str
    key_id: str
    private_key: str = field(repr=False)


def is_key_file(secret: str | None) -> bool:
    """Whether the secret looks like one of Google's credential files, which need not be a valid one."""
    return secret is not None and ('"private_key' in secret or (secret.startswith("{") and '"type"' in secret))


def read_key_file(text: str) -> ServiceAccount:
    """Raises ValueError with a message that follows the secret's name, and that quotes nothing from the file."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError(f"looks like a service account's key file, but is not valid JSON. {_DOWNLOAD_AGAIN}") from None
    if (kind := isinstance(fields, dict) and fields.get("type")) != "service_account":
        found = f"a Google credential of the type {kind}" if kind in _OTHER_TYPES else "JSON"
        raise ValueError(f"is {found}, but not a service account's key file. {_DOWNLOAD_AGAIN}")
    if fields.get("universe_domain", "googleapis.com") != "googleapis.com":
        raise ValueError("is a key file for another cloud than googleapis.com, which is not supported.")
    patterns = {
        "client_email": r"[!-~]+@[!-~]+",
        "project_id": PROJECT_PATTERN,
        "private_key_id": r"[!-~]+",
        "private_key": r"-----BEGIN [ -~\s]+",
    }
    for name, pattern in patterns.items():
        if not (isinstance(fields.get(name), str) and re.fullmatch(pattern, fields[name], re.ASCII)):
            raise ValueError(f"is a service account's key file with no valid {name}. {_DOWNLOAD_AGAIN}")
    return ServiceAccount(*(fields[name] for name in patterns))
