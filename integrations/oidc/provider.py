"""The settings of the installation's OpenID Connect provider, from the HANDRAIL_OIDC_* variables."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class OidcProvider:
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    name: str = "single sign-on"
    """Shown on the sign-in button."""
    trusts_email: bool = False
    """Whether to accept an e-mail address that comes without `email_verified`."""
    is_required: bool = False
    """Whether signing in with a password is turned off."""
