"""The model providers and search engines that the server supports. No other module lists them.

The tables are in the SDK because it is the only package that both the server and its hosted worker import. This
package is not part of the SDK's public interface.

To add a model provider:

1. Add an entry to `MODEL_PROVIDERS`.
2. Write its adapter, a module in `workers/hosted/models/providers/`.
3. Run `makemigrations`, because Django records the choices of a field.

To add a search engine, add an entry to `SEARCH_ENGINES` and an adapter in `workers/hosted/web_tools/search.py`.
"""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from handrail.providers import clouds

OPENAI_COMPATIBLE = "openai-compatible"
SCRIPTED = "scripted"


@dataclass(frozen=True, kw_only=True)
class ModelProvider:
    label: str
    hint: str
    """A few words that the model form shows under the label."""
    adapter: str | None
    """The module in `workers/hosted/models/providers/` that calls this provider. None if nothing is called."""
    default_url: str | None = None
    """Where calls go when a model has no `base_url`."""
    example_url: str = "http://localhost:11434/v1"
    """A `base_url` to suggest, if the provider needs one."""
    cloud_settings: tuple[str, ...] = ()
    """The keys of a vault model that only this provider and other clouds take. A `region` decides the URL."""
    needs_key: bool = True
    """Whether the model form and `handrail init` insist on an API key."""
    example_model: str = ""
    """A model id that the model form and `handrail init` suggest."""
    default_api_label: str | None = None
    """Set this if a model can choose between OpenAI's two APIs. The model form shows it for the default choice."""
    reports_limits: bool = False
    """Whether Handrail asks the endpoint's `/models` for a model's context window and output limit."""
    price_id: str | None = None
    """The provider's id in genai-prices. If None, prices are looked up by the model's `base_url`."""
    otel_name: str
    """The value of `gen_ai.provider.name` in OpenTelemetry spans."""
    pydantic_ai_prefixes: tuple[str, ...]
    """What may stand before the colon of a model name such as `openai:gpt-5`, in a sub-agent file."""

    @property
    def needs_url(self) -> bool:
        return self.adapter is not None and self.default_url is None and "region" not in self.cloud_settings

    @property
    def has_api_choice(self) -> bool:
        return self.default_api_label is not None


MODEL_PROVIDERS = {
    "openai": ModelProvider(
        label="OpenAI",
        hint="GPT models",
        adapter="openai",
        default_url="https://api.openai.com/v1",
        example_model="gpt-6.1-sol",
        default_api_label="Whichever the model needs",
        price_id="openai",
        otel_name="openai",
        pydantic_ai_prefixes=("openai", "openai-chat", "openai-responses"),
    ),
    OPENAI_COMPATIBLE: ModelProvider(
        label="OpenAI-compatible",
        hint="Chat completions",
        adapter="compatible",
        needs_key=False,
        default_api_label="Default (chat completions)",
        reports_limits=True,
        otel_name="openai",
        pydantic_ai_prefixes=(OPENAI_COMPATIBLE,),
    ),
    "anthropic": ModelProvider(
        label="Anthropic",
        hint="Claude models",
        adapter="anthropic",
        default_url="https://api.anthropic.com",
        example_model="claude-sonnet-5-5",
        price_id="anthropic",
        otel_name="anthropic",
        pydantic_ai_prefixes=("anthropic",),
    ),
    "google": ModelProvider(
        label="Google",
        hint="Gemini models",
        adapter="google",
        default_url="https://generativelanguage.googleapis.com",
        example_model="gemini-3.8-flash",
        price_id="google",
        otel_name="gcp.gemini",
        pydantic_ai_prefixes=("google", "google-gla"),
    ),
    clouds.AZURE: ModelProvider(
        label="Azure",
        hint="OpenAI, Foundry",
        adapter="azure",
        example_url="https://RESOURCE.openai.azure.com",
        cloud_settings=("deployment", "api_version"),
        example_model="gpt-6.1-sol",
        default_api_label="Whichever the model needs",
        price_id="azure",
        otel_name="azure.ai.openai",
        pydantic_ai_prefixes=("azure", "azure-responses"),
    ),
    clouds.BEDROCK: ModelProvider(
        label="Bedrock",
        hint="Models on AWS",
        adapter="bedrock",
        cloud_settings=("region",),
        example_model="global.anthropic.claude-sonnet-5-5",
        default_api_label="Whichever the model needs",
        price_id="aws",
        otel_name="aws.bedrock",
        pydantic_ai_prefixes=("bedrock", "bedrock-mantle"),
    ),
    clouds.VERTEX: ModelProvider(
        label="Vertex AI",
        hint="Gemini and Claude",
        adapter="vertex",
        cloud_settings=("region", "project"),
        example_model="gemini-3.8-flash",
        price_id="google",
        otel_name="gcp.vertex_ai",
        pydantic_ai_prefixes=("google-cloud", "google-vertex"),
    ),
    SCRIPTED: ModelProvider(
        label="Scripted",
        hint="No key, no cost",
        adapter=None,
        needs_key=False,
        otel_name=SCRIPTED,
        pydantic_ai_prefixes=(SCRIPTED,),
    ),
}
"""The key is a vault model's `provider`."""


def default_url(provider: str, model_id: str, region: str | None) -> str | None:
    """Where a model's calls go when it has no `base_url`."""
    if provider == clouds.BEDROCK:
        return clouds.bedrock_url(region, model_id)
    return clouds.vertex_url(region) if provider == clouds.VERTEX else MODEL_PROVIDERS[provider].default_url


def bare_model_name(model_id: str) -> str:
    """In lower case, and without a prefix such as `us.anthropic.`, `openai/` or `ft:`."""
    return re.sub(r"^.*/|^ft:|^([a-z]+\.)+", "", model_id.lower())


def needs_responses_api(model_id: str) -> bool:
    """Whether Chat Completions doesn't serve the model, as with gpt-5-pro, o3-pro and gpt-5.1-codex-max."""
    is_from_openai = re.match(r"gpt-|o\d|codex|computer-use", model_id)  # A gateway may serve, say, gemini-2.5-pro.
    return bool(is_from_openai and re.search(r"(^|-)(pro|codex|deep-research|computer-use)(-|$)", model_id))


@dataclass(frozen=True, kw_only=True)
class SearchEngine:
    label: str
    hint: str
    """A few words that the web search form shows under the label."""
    default_url: str | None = None
    """If None, the tenant must give the URL of its own instance."""
    needs_key: bool = False


SEARCH_ENGINES = {
    "searxng": SearchEngine(label="SearXNG", hint="Your own instance"),
    "brave": SearchEngine(
        label="Brave",
        hint="With an API key",
        default_url="https://api.search.brave.com/res/v1/web/search",
        needs_key=True,
    ),
}
"""The key is a search endpoint's `provider`."""

# Schemas use these types to accept only the keys above. A type checker can't read a Literal that is built at run time.
if TYPE_CHECKING:
    ModelProviderName = str
    SearchEngineName = str
else:
    ModelProviderName = Literal[tuple(MODEL_PROVIDERS)]
    SearchEngineName = Literal[tuple(SEARCH_ENGINES)]
