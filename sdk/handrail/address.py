"""The server's URL and the API key, from arguments or from the environment."""

import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

DEFAULT_URL = "http://127.0.0.1:8000"


@dataclass(frozen=True)
class Address:
    url: str
    key: str = field(repr=False)

    @property
    def api(self) -> str:
        """The base URL of the REST API."""
        return f"{self.url}/api/v1"

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}"}

    @classmethod
    def find(cls, url: str | None, key: str | None) -> "Address":
        """A missing value is read from HANDRAIL_URL or HANDRAIL_KEY. Raises ValueError if either is unusable."""
        url = url or os.environ.get("HANDRAIL_URL") or DEFAULT_URL
        key = (os.environ.get("HANDRAIL_KEY", "") if key is None else key).strip()
        if not _is_server_url(url):
            raise ValueError(f"{url!r} is not a server's URL; it should look like {DEFAULT_URL}")
        if not key:
            raise ValueError("there is no API key: set HANDRAIL_KEY, or pass key=. `handrail key create` makes one")
        if not (key.isascii() and key.isprintable()):
            raise ValueError("the API key holds a line break or another character that no key has")
        return cls(url.rstrip("/"), key)


def _is_server_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:  # The port is not a number, or a bracket is not closed.
        return False
