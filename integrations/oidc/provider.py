"""The installation's one provider."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class OidcProvider:
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    name: str = "single sign-on"
    trusts_email: bool = False
    """Whether an address counts without `email_verified`."""
    is_required: bool = False
