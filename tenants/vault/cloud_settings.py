"""Checks the settings that only models on Azure, Amazon Bedrock or Vertex AI have, and the credentials for them."""

import json
import re
from typing import TYPE_CHECKING

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from handrail.providers import MODEL_PROVIDERS, clouds
from handrail.providers.service_accounts import PROJECT_PATTERN, is_key_file, read_key_file
from handrail_server.tenants.base.errors import Invalid

if TYPE_CHECKING:
    from handrail_server.tenants.vault.schema import WrittenModel

CLOUD_SETTINGS = ("region", "project", "deployment", "api_version")

_DEPLOYMENT = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
_FORMATS = {
    (clouds.AZURE, "deployment"): (_DEPLOYMENT, "must be the deployment's name: letters, digits, '-', '_' and '.'"),
    (clouds.AZURE, "api_version"): (
        r"\d{4}-\d\d-\d\d(-preview)?",
        "must be a date such as 2024-10-21 or 2025-04-01-preview. Leave it out to use /openai/v1.",
    ),
    (clouds.BEDROCK, "region"): (r"[a-z]{2,4}(-[a-z]+){1,2}-\d{1,2}", "must be an AWS region, such as us-east-1"),
    (clouds.VERTEX, "region"): (
        r"global|us|eu|[a-z]+-[a-z]+\d{1,2}",
        "must be global, us, eu, or a Google Cloud region such as europe-west4",
    ),
    (clouds.VERTEX, "project"): (PROJECT_PATTERN, "must be the project's ID, such as acme-prod, and not its name"),
    (clouds.VERTEX, "model_id"): (
        r"[A-Za-z0-9][A-Za-z0-9_.@-]*",
        "must be the ID of a Gemini or Claude model with no path, such as gemini-3.8-flash",
    ),
}
"""These values become part of a URL's host or path, so nothing else may pass."""

_FIRST_AZURE_VERSION_WITH_USAGE = "2024-09-01"
_FIRST_AZURE_VERSION_WITH_RESPONSES = "2025-03-01"
_RSA_BITS = range(2048, 4097)


def cloud_errors(model: "WrittenModel") -> dict[str, str]:
    """What is wrong with the model's cloud settings, by key."""
    errors = {}
    for key in CLOUD_SETTINGS:
        if getattr(model, key) is not None and key not in MODEL_PROVIDERS[model.provider].cloud_settings:
            names = " and ".join(repr(name) for name, each in MODEL_PROVIDERS.items() if key in each.cloud_settings)
            errors[key] = f"is only for {names}. Otherwise leave it out."
    if model.provider == clouds.AZURE:
        errors |= _azure_errors(model)
    if model.provider == clouds.BEDROCK and model.region is None and model.base_url is None:
        errors["region"] = "is required for bedrock, such as us-east-1"
    if model.provider in (clouds.AZURE, clouds.BEDROCK) and model.api and clouds.is_claude(model.model_id):
        errors["api"] = "must be left out for Claude, which has only the Messages API"
    for (provider, key), (pattern, advice) in _FORMATS.items():
        value = getattr(model, key)
        if provider == model.provider and value and not re.fullmatch(pattern, value, re.ASCII):
            errors[key] = advice
    return errors


def _azure_errors(model: "WrittenModel") -> dict[str, str]:
    errors = {}
    if re.search(r"/deployments/|/api/projects/|/(chat/completions|responses|messages)/*$", model.base_url or ""):
        errors["base_url"] = (
            f"must be only the resource's endpoint, such as {MODEL_PROVIDERS[clouds.AZURE].example_url}. "
            "The deployment and the API version have settings of their own."
        )
    if model.model_id and model.deployment is None and not re.fullmatch(_DEPLOYMENT, model.model_id):
        errors["deployment"] = "is required, because the model's ID can't be the name of a deployment"
    if model.api_version is None:
        return errors
    if clouds.is_claude(model.model_id):
        errors["api_version"] = "must be left out for Claude"
    elif model.api_version < _FIRST_AZURE_VERSION_WITH_USAGE:
        errors["api_version"] = "is too old to report the tokens of a streamed reply. Use 2024-10-21 or later."
    elif model.api == "responses" and model.api_version < _FIRST_AZURE_VERSION_WITH_RESPONSES:
        errors["api_version"] = "is too old for the Responses API. Use 2025-03-01-preview or later, or leave it out."
    return errors


def compact_key_file(text: str) -> str:
    """A service account's key file on one line. Raises ValueError unless its key can sign."""
    account = read_key_file(text)
    try:
        key = load_pem_private_key(account.private_key.encode(), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, RSAPrivateKey) or key.key_size not in _RSA_BITS:
        raise ValueError("is a service account's key file whose private_key is damaged. Download a new JSON key.")
    return json.dumps(json.loads(text), separators=(",", ":"))


def require_fitting_secret(model: "WrittenModel", secret: str, field: str = "credential") -> None:
    """Raises Invalid, for `field` or for a setting, unless the model's provider takes this kind of secret."""
    if is_key_file(secret):
        if model.provider != clouds.VERTEX:
            raise Invalid.field(field, "is a key file, which only the provider 'vertex' takes. Use an API key.")
        try:
            read_key_file(secret)
        except ValueError as error:
            raise Invalid.field(field, str(error)) from None
    elif model.provider == clouds.VERTEX:
        if clouds.is_claude(model.model_id):
            raise Invalid.field(field, "must be a service account's key file. Vertex AI takes no API key for Claude.")
        if model.project is None and model.region not in (None, clouds.VERTEX_DEFAULT_REGION):
            raise Invalid.field("project", "is required to use an API key in a region")
    elif model.provider == clouds.BEDROCK and re.match(r"A[KS]IA[A-Z0-9]{16}\b", secret):
        raise Invalid.field(field, "is an AWS access key. Create an Amazon Bedrock API key, and use that.")
