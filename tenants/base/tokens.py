"""Random tokens for API keys, links and hooks. The database finds a token by its digest."""

import hashlib
import secrets


def new_token() -> str:
    return secrets.token_urlsafe(32)


def digest(token: str) -> str:
    """The token's SHA-256. A slow password hash is not needed, because 256 random bits can't be guessed."""
    return hashlib.sha256(token.encode(errors="surrogatepass")).hexdigest()
