"""Credentials and models as people write them."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from handrail.scripted_model import Scene
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.money import Usd
from handrail_server.tenants.base.schemas import Name, StrictSchema, merge_changes, parse

_PROVIDER_URLS = {
    "openai": "https://api.openai.com",
    "anthropic": "https://api.anthropic.com",
    "google": "https://generativelanguage.googleapis.com",
}
_PORTS = {"http": 80, "https": 443}
_HIGHEST_PRICE = 1_000_000
_READ_ONLY = ("id", "inserted_at", "updated_at", "effective")


def _secret(text: str) -> str:
    text = text.strip()
    if not re.fullmatch(r"[ -~]{1,8192}", text):
        raise ValueError("must be 1 to 8192 printable ASCII characters on one line, as it may go in an HTTP header")
    return text


def check_http_url(text: str, example: str) -> str:
    """A URL that a credential can be bound to."""
    url = text.strip()
    try:
        parts = urlsplit(url)
        # URL parsers disagree about backslashes, spaces and non-ASCII hosts, and the origin must be beyond doubt.
        plain = re.fullmatch(r"[!-~]{1,2000}", url) and "\\" not in url
        if not plain or parts.scheme not in _PORTS or not 0 < len(parts.hostname or "") <= 253 or parts.port == 0:
            raise ValueError
    except ValueError:
        raise ValueError(f"must be an http or https URL, such as {example}") from None
    if "@" in parts.netloc:
        raise ValueError("can't hold a user or password. Store the secret as a credential.")
    return url


def _base_url(text: str) -> str:
    url = check_http_url(text, example="https://models.example.com/v1")
    if "?" in url or "#" in url:
        raise ValueError("can't hold a query or fragment, since paths are added to its end")
    return url


def _price(usd: Decimal) -> Decimal:
    if usd > _HIGHEST_PRICE:
        raise ValueError(f"is for a million tokens, and must be at most {_HIGHEST_PRICE:,}")
    return usd


UsdPerMillionTokens = Annotated[Usd, AfterValidator(_price)]
Secret = Annotated[str, AfterValidator(_secret)]


class NewCredential(StrictSchema):
    name: Name
    secret: Annotated[Secret, Field(repr=False)]


class CredentialChange(StrictSchema):
    name: Name | None = None
    secret: Annotated[Secret | None, Field(repr=False)] = None


class WrittenModel(StrictSchema):
    name: Name
    provider: Literal["openai", "openai-compatible", "anthropic", "google", "scripted"]
    model_id: Annotated[str, Field(max_length=200), AfterValidator(str.strip)] = ""
    base_url: Annotated[str, AfterValidator(_base_url)] | None = None
    api: Literal["chat", "responses"] | None = None
    credential: Name | None = None
    context_tokens: Annotated[int, Field(ge=1, le=100_000_000)] | None = None
    output_tokens: Annotated[int, Field(ge=1, le=10_000_000)] | None = None
    input_usd_per_mtok: UsdPerMillionTokens | None = None
    output_usd_per_mtok: UsdPerMillionTokens | None = None
    max_concurrency: Annotated[int, Field(ge=1, le=100_000)] | None = None
    script: list[Scene] | None = None
    default: bool = False

    def plain_script(self) -> list[dict[str, Any]] | None:
        """As it was written, without the defaults filled in."""
        if self.script is None:
            return None
        return [scene.model_dump(mode="json", exclude_defaults=True) for scene in self.script]


def parse_model(data: Mapping[str, Any], current: WrittenModel | None = None) -> WrittenModel:
    """A new model from `data`, or `current` with the keys of `data` changed."""
    given = {key: value for key, value in data.items() if key not in _READ_ONLY}
    model = parse(WrittenModel, merge_changes(current, given) if current else given)
    faults = {}
    if model.provider == "scripted":
        for key in ("base_url", "credential"):
            if getattr(model, key) is not None:
                faults[key] = "must be null for a scripted model, which calls nothing"
    else:
        if not model.model_id or not model.model_id.isprintable():
            faults["model_id"] = "is required: the provider's own name for the model, in printable characters"
        if model.script is not None:
            faults["script"] = "is only for the provider 'scripted', and must otherwise be null"
        if model.provider == "openai-compatible" and model.base_url is None:
            faults["base_url"] = "is required for openai-compatible, such as http://localhost:11434/v1"
    if model.api and model.provider not in ("openai", "openai-compatible"):
        faults["api"] = "is only for the providers 'openai' and 'openai-compatible', and must otherwise be null"
    if (model.input_usd_per_mtok is None) != (model.output_usd_per_mtok is None):
        missing = "input" if model.input_usd_per_mtok is None else "output"
        faults[f"{missing}_usd_per_mtok"] = "is required with the other price. Give both, or neither."
    if model.context_tokens and model.output_tokens and model.output_tokens >= model.context_tokens:
        faults["output_tokens"] = "must be less than context_tokens, which has to hold the input too"
    if faults:
        raise Invalid({key: [text] for key, text in faults.items()})
    return model


def origin_of_model(provider: str, base_url: str | None) -> str:
    """The scheme, host and port that a model's calls go to."""
    return origin_of_url(base_url or _PROVIDER_URLS[provider])


def origin_of_url(url: str) -> str:
    parts = urlsplit(url)
    host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
    port = "" if parts.port in (None, _PORTS[parts.scheme]) else f":{parts.port}"
    return f"{parts.scheme}://{host}{port}"
