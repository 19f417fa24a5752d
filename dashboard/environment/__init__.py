"""Reads and validates the HANDRAIL_* environment variables for `settings.py`.

If no secret key or vault key is set, one is generated and stored in the data folder. The variables for e-mail, OpenID
Connect and telemetry are in `services`.
"""

import dataclasses
import ipaddress
import os
import secrets
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dj_database_url
from cryptography.fernet import Fernet
from django.core.exceptions import ImproperlyConfigured

from handrail_server.tenants.base.limits import Limits

URL_VARIABLE = "HANDRAIL_DATABASE_URL"
URL_FORM = "postgresql://USER:PASSWORD@HOST/NAME, with any of @:/?#% in the password percent-encoded"

_SQLITE_FILE = "handrail.sqlite3"


def variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def data_dir() -> Path:
    return Path(variable("HANDRAIL_DATA_DIR") or "handrail-data").expanduser().resolve()


def secret_key() -> str:
    return variable("HANDRAIL_SECRET_KEY") or _stored_secret("secret-key", lambda: secrets.token_urlsafe(50))


def vault_keys() -> list[str]:
    text = variable("HANDRAIL_VAULT_KEYS") or _stored_secret("vault-keys", lambda: Fernet.generate_key().decode())
    keys = text.replace(",", " ").split()
    try:
        for key in keys or [""]:
            Fernet(key)
    except ValueError:
        raise ImproperlyConfigured(
            "HANDRAIL_VAULT_KEYS must be keys of 32 bytes in URL-safe base64, with commas between them"
        ) from None
    return keys


def database() -> dict[str, Any]:
    """Django's settings for the database: PostgreSQL if a URL is set, and otherwise SQLite in the data folder."""
    if not (url := variable(URL_VARIABLE)):
        path = _create_data_dir() / _SQLITE_FILE
        # Don't open the file if it exists: closing any handle to it would drop this process's SQLite locks.
        if not path.exists():
            path.touch(mode=0o600)
        pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL"
        options = {"transaction_mode": "IMMEDIATE", "timeout": 20, "init_command": pragmas}
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": path, "OPTIONS": options, "CONN_MAX_AGE": None}
    if (config := read_postgres_url(url)) is None:
        raise ImproperlyConfigured(f"HANDRAIL_DATABASE_URL must look like {URL_FORM}. Leave it unset for SQLite.")
    # With these timeouts, a node that freezes or is cut off inside a transaction loses its locks. With the keepalives,
    # a node notices when the database has gone away.
    timeouts = {"lock_timeout": "5s", "idle_in_transaction_session_timeout": "10s", "tcp_user_timeout": "10s"}
    given: Any = config.get("OPTIONS") or {}
    config["OPTIONS"] = {
        "connect_timeout": 5,
        "keepalives_idle": 5,
        "keepalives_interval": 2,
        "tcp_user_timeout": 15_000,
        **given,
        # The pool's delay between reconnects grows without limit. A short `reconnect_timeout` makes it give up, so that
        # the next request connects at once.
        "pool": {"min_size": 2, "max_size": 13, "timeout": 10, "reconnect_timeout": 1},
    }
    session = {name: value for name, value in timeouts.items() if f"{name}=" not in given.get("options", "")}
    return {**config, "ENGINE": "handrail_server.dashboard.server.postgresql", "SESSION": session}


def read_postgres_url(url: str) -> dict[str, Any] | None:
    """Django's settings for a PostgreSQL URL, or None if the text is not a valid one."""
    try:
        is_postgres = urlsplit(url).scheme in ("postgres", "postgresql")
        config: dict[str, Any] = dict(dj_database_url.parse(url)) if is_postgres else {}
    except ValueError:
        return None
    return config if config.get("NAME") or "service" in config.get("OPTIONS", {}) else None


def require_database() -> None:
    """Fail if there is no database yet, without creating one."""
    if not variable(URL_VARIABLE) and not (data_dir() / _SQLITE_FILE).exists():
        raise ImproperlyConfigured(
            f"There is no database in {data_dir()}. Set HANDRAIL_DATA_DIR to the server's folder."
        )


def redis_url() -> str | None:
    url = variable("HANDRAIL_REDIS_URL")
    if url and not url.startswith(("redis://", "rediss://", "unix://")):
        raise ImproperlyConfigured("HANDRAIL_REDIS_URL must look like redis://HOST:6379/0")
    return url or None


def public_url() -> str:
    url = variable("HANDRAIL_PUBLIC_URL").rstrip("/")
    try:
        parts = urlsplit(url)
        has_more = parts.path or any(sign in url for sign in "?#@")
        if url and (parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or has_more):
            raise ValueError
    except ValueError:
        raise ImproperlyConfigured(
            "HANDRAIL_PUBLIC_URL must look like https://agents.example.com, with no path"
        ) from None
    return url


def trusted_proxies() -> tuple[ipaddress.IPv4Network | ipaddress.IPv6Network, ...]:
    try:
        return tuple(map(ipaddress.ip_network, variable("HANDRAIL_TRUSTED_PROXIES").replace(",", " ").split()))
    except ValueError as error:
        raise ImproperlyConfigured(
            f"HANDRAIL_TRUSTED_PROXIES must be addresses or ranges, such as 127.0.0.1,10.0.0.0/8: {error}"
        ) from None


def allow_private_urls() -> bool | tuple[str, ...] | None:
    """None if the variable is unset. `handrail serve` then decides, by the address that it listens on."""
    text = variable("HANDRAIL_ALLOW_PRIVATE_URLS").lower()
    if text in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        return text in ("true", "1", "yes", "on")
    hosts = tuple(text.replace(",", " ").split())
    if any("/" in host or "*" in host or host.count(":") == 1 for host in hosts):
        raise ImproperlyConfigured(
            "HANDRAIL_ALLOW_PRIVATE_URLS must be true, false, or host names and addresses with commas between them, "
            "without ports, ranges or wildcards"
        )
    return hosts or None


def outbound_proxy() -> str | None:
    url = variable("HANDRAIL_OUTBOUND_PROXY")
    if url and not url.startswith(("http://", "https://")):
        raise ImproperlyConfigured("HANDRAIL_OUTBOUND_PROXY must look like http://proxy.example.com:3128")
    return url or None


def ca_bundle() -> str | None:
    path = variable("HANDRAIL_CA_BUNDLE")
    if path and not Path(path).is_file():
        raise ImproperlyConfigured(f"HANDRAIL_CA_BUNDLE: there is no file {path}")
    return str(Path(path).resolve()) if path else None


def limits() -> Limits:
    fields = dataclasses.fields(Limits)
    return Limits(**{field.name: whole_number(Limits.setting(field.name), field.default) for field in fields})


def whole_number(name: str, default: Any) -> int:
    text = variable(name) or str(default)
    if not text.isdecimal() or int(text) < 1:
        raise ImproperlyConfigured(f"{name} must be a whole number above 0, not {text!r}")
    return int(text)


def _create_data_dir() -> Path:
    folder = data_dir()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ImproperlyConfigured(f"HANDRAIL_DATA_DIR: can't use {folder}: {error.strerror}") from None
    return folder


def _stored_secret(name: str, generate: Callable[[], str]) -> str:
    """Read a secret from its file in the data folder. The first call generates the secret and writes the file."""
    path = _create_data_dir() / name
    if not path.exists():
        # Linking is atomic and fails if the file exists, so processes that start together get the same secret.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as temporary:
            temporary.write(generate())
            temporary.flush()
            os.fsync(temporary.fileno())
            with suppress(FileExistsError):
                os.link(temporary.name, path)
    return path.read_text().strip()
