"""Where Azure, Amazon Bedrock and Vertex AI serve a model, and through which API.

The vault binds a credential to the origin that these functions give, and the hosted worker calls that origin. So both
must use this module.
"""

import re

AZURE = "azure"
BEDROCK = "bedrock"
VERTEX = "vertex"

VERTEX_DEFAULT_REGION = "global"

BEDROCK_GPT = re.compile(r"\bopenai\.gpt-\d.*")
"""OpenAI's closed models. Bedrock serves the open `gpt-oss` models like those of any other maker."""

_CLAUDE = re.compile(r"(^|\banthropic\.)claude", re.IGNORECASE)
_BEDROCK_RUNTIME_ID = re.compile(r"^arn:|^(global|us-gov|apac|[a-z]{2})\.[a-z0-9]+\.[a-z]|:\d+$")
_ON_AZURE_RESPONSES = re.compile(r"gpt-(4o|4\.1|[5-9])|o1$|o[3-9]|codex|computer-use", re.IGNORECASE)


def is_claude(model_id: str) -> bool:
    """Every cloud serves Claude through Anthropic's Messages API."""
    return _CLAUDE.search(model_id) is not None


def is_on_bedrock_runtime(model_id: str) -> bool:
    """Bedrock has two endpoints, which name models differently.

    `bedrock-runtime` takes inference profiles (`us.anthropic.claude-…`), ARNs and ids with a version (`…-v1:0`).
    `bedrock-mantle` takes plain ids (`anthropic.claude-…`).
    """
    return _BEDROCK_RUNTIME_ID.search(model_id) is not None


def bedrock_url(region: str | None, model_id: str) -> str:
    if is_on_bedrock_runtime(model_id):
        return f"https://bedrock-runtime.{region}.amazonaws.com"
    return f"https://bedrock-mantle.{region}.api.aws"


def vertex_url(region: str | None) -> str:
    if region in (None, VERTEX_DEFAULT_REGION):
        return "https://aiplatform.googleapis.com"
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com"
    return f"https://{region}-aiplatform.googleapis.com"


def azure_prefers_responses(model_id: str, api_version: str | None) -> bool:
    """Whether a model that sets no `api` uses Azure's Responses API, which reads PDFs as its chat completions don't.

    A dated `api_version` is mostly set for a gateway that offers only chat completions.
    """
    return api_version is None and _ON_AZURE_RESPONSES.match(model_id) is not None


def takes_pdfs(provider: str, model_id: str, api: str | None, api_version: str | None) -> bool:
    """False for a model that Azure or Bedrock serves through chat completions, which take only pictures there."""
    if provider not in (AZURE, BEDROCK) or is_claude(model_id):
        return True
    if api:
        return api == "responses"
    return azure_prefers_responses(model_id, api_version) if provider == AZURE else bool(BEDROCK_GPT.search(model_id))


def root_of(base_url: str) -> str:
    """The URL without the path of any one API. A cloud's console shows its endpoint both with and without one."""
    return re.sub(r"(?<!/)(/openai|/anthropic)?(/v1|/v1beta1)?/*$", "", base_url, count=1)
