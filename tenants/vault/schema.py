"""The input schemas of credentials and models, and the rules for URLs that a credential may be sent to."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, StringConstraints

from handrail.providers import MODEL_PROVIDERS, SCRIPTED, ModelProviderName, default_url
from handrail.providers.scripted import Scene
from handrail.providers.service_accounts import is_key_file
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.money import Usd
from handrail_server.tenants.base.schemas import Name, StrictSchema, parse_changes
from handrail_server.tenants.vault.cloud_settings import cloud_errors, compact_key_file
from handrail_server.tenants.vault.fallback_graph import MAX_FALLBACKS

_DEFAULT_PORTS = {"http": 80, "https": 443}
_MAX_PRICE = 1_000_000
_READ_ONLY = ("id", "inserted_at", "updated_at", "effective")


def _check_secret(text: str) -> str:
    text = text.strip()
    if not re.fullmatch(r"[ -~]{1,8192}", text):
        raise ValueError("must be 1 to 8192 printable ASCII characters on one line, as it may go in an HTTP header")
    return text


def _check_credential_secret(text: str) -> str:
    """A credential may also be a service account's key file, which has many lines."""
    text = text.removeprefix("\ufeff").strip()
    if is_key_file(text) and ("private_key" in text or "\n" in text):
        text = compact_key_file(text)
    return _check_secret(text)


def check_http_url(text: str, example: str) -> str:
    """Returns the URL without surrounding spaces.

    Raises ValueError unless its origin is clear enough to bind a secret to.
    """
    url = text.strip()
    try:
        parts = urlsplit(url)
        # URL parsers disagree about backslashes, spaces and non-ASCII hosts, and so could see different origins.
        is_unambiguous = re.fullmatch(r"[!-~]{1,2000}", url) and "\\" not in url
        has_address = 0 < len(parts.hostname or "") <= 253 and parts.port != 0
        if not (is_unambiguous and has_address and parts.scheme in _DEFAULT_PORTS):
            raise ValueError
    except ValueError:
        raise ValueError(f"must be an http or https URL, such as {example}") from None
    if "@" in parts.netloc:
        raise ValueError("can't hold a user or password. Store the secret as a credential.")
    return url


def check_base_url(text: str, example: str = "https://models.example.com/v1") -> str:
    """Like `check_http_url`, for a URL to which each request adds a path or a query."""
    url = check_http_url(text, example)
    if "?" in url or "#" in url:
        raise ValueError("can't hold a query or fragment, since each request adds to its end")
    return url


def _check_price(usd: Decimal) -> Decimal:
    if usd > _MAX_PRICE:
        raise ValueError(f"is for a million tokens, and must be at most {_MAX_PRICE:,}")
    return usd


def _check_distinct(names: list[str]) -> list[str]:
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"has '{repeated}' twice. Keep only one.")
    return names


UsdPerMillionTokens = Annotated[Usd, AfterValidator(_check_price)]
Secret = Annotated[str, AfterValidator(_check_secret)]
_CredentialSecret = Annotated[str, AfterValidator(_check_credential_secret)]
_CloudSetting = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]


class NewCredential(StrictSchema):
    name: Name
    secret: Annotated[_CredentialSecret, Field(repr=False)]


class CredentialChange(StrictSchema):
    name: Name | None = None
    secret: Annotated[_CredentialSecret | None, Field(repr=False)] = None


class WrittenModel(StrictSchema):
    name: Name
    provider: ModelProviderName
    model_id: Annotated[str, Field(max_length=200), AfterValidator(str.strip)] = ""
    base_url: Annotated[str, AfterValidator(check_base_url)] | None = None
    api: Literal["chat", "responses"] | None = None
    region: _CloudSetting | None = None
    project: _CloudSetting | None = None
    deployment: _CloudSetting | None = None
    api_version: _CloudSetting | None = None
    credential: Name | None = None
    context_tokens: Annotated[int, Field(ge=1, le=100_000_000)] | None = None
    output_tokens: Annotated[int, Field(ge=1, le=10_000_000)] | None = None
    input_usd_per_mtok: UsdPerMillionTokens | None = None
    output_usd_per_mtok: UsdPerMillionTokens | None = None
    cache_read_usd_per_mtok: UsdPerMillionTokens | None = None
    cache_write_usd_per_mtok: UsdPerMillionTokens | None = None
    max_concurrency: Annotated[int, Field(ge=1, le=100_000)] | None = None
    reads: Annotated[list[Literal["images", "pdfs"]], AfterValidator(lambda kinds: sorted(set(kinds)))] | None = None
    fallbacks: Annotated[list[Name], Field(max_length=MAX_FALLBACKS), AfterValidator(_check_distinct)] = []
    """Other models of the vault, which are tried in this order when this one fails."""
    script: list[Scene] | None = None
    default: bool = False

    def plain_script(self) -> list[dict[str, Any]] | None:
        """The script as the admin wrote it, without default values."""
        if self.script is None:
            return None
        return [scene.model_dump(mode="json", exclude_defaults=True) for scene in self.script]


def parse_model(data: Mapping[str, Any], current: WrittenModel | None = None) -> WrittenModel:
    """Validates a new model or, if `current` is given, that model with the keys of `data` changed."""
    model = parse_changes(WrittenModel, data, current, _READ_ONLY)
    provider, errors = MODEL_PROVIDERS[model.provider], cloud_errors(model)
    if model.provider == SCRIPTED:
        for key in ("base_url", "credential"):
            if getattr(model, key) is not None:
                errors[key] = "must be left out for a scripted model, which calls nothing"
    else:
        if not model.model_id or not model.model_id.isprintable():
            errors["model_id"] = "is required: the provider's own name for the model, in printable characters"
        if model.script is not None:
            errors["script"] = "is only for the provider 'scripted'. Otherwise leave it out."
        if provider.needs_url and model.base_url is None:
            errors["base_url"] = f"is required for {model.provider}, such as {provider.example_url}"
    if model.api and not provider.has_api_choice:
        names = ", ".join(repr(name) for name, each in MODEL_PROVIDERS.items() if each.has_api_choice)
        errors["api"] = f"is only for the providers {names}. Otherwise leave it out."
    if (model.input_usd_per_mtok is None) != (model.output_usd_per_mtok is None):
        missing = "input" if model.input_usd_per_mtok is None else "output"
        errors[f"{missing}_usd_per_mtok"] = "is required with the other price. Give both, or neither."
    elif model.input_usd_per_mtok is None:
        for key in ("cache_read_usd_per_mtok", "cache_write_usd_per_mtok"):
            if getattr(model, key) is not None:
                errors[key] = "needs the input and output prices too. Give those, or leave it out."
    if model.context_tokens and model.output_tokens and model.output_tokens >= model.context_tokens:
        errors["output_tokens"] = "must be less than the context window (context_tokens), which holds the input too"
    if errors:
        raise Invalid({key: [text] for key, text in errors.items()})
    return model


def origin_of_model(model: WrittenModel) -> str:
    """The origin that a model's calls go to."""
    url = model.base_url or default_url(model.provider, model.model_id, model.region)
    assert url, "a model without a URL has no credential"
    return origin_of_url(url)


def origin_of_url(url: str) -> str:
    """The URL's scheme, host and port. A default port is left out."""
    parts = urlsplit(url)
    host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
    port = "" if parts.port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{parts.port}"
    return f"{parts.scheme}://{host}{port}"
