"""What the form for a model, and `handrail init`, fill in for each kind of endpoint."""

from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from handrail_server.tenants.models import VaultModel


class Preset(NamedTuple):
    label: str
    note: str
    provider: str
    example: str = ""
    """A model id, shown as a hint."""
    base_url: str = ""
    needs_key: bool = True
    is_local: bool = False
    """Nobody bills for its calls, so the form offers a price of 0."""
    needs_window: bool = False
    """It cuts a prompt that is too long, and reports no error."""

    @property
    def needs_url(self) -> bool:
        return self.provider == _COMPATIBLE

    @property
    def apis(self) -> list[tuple[str, str]]:
        """The choices for a model's `api`, each with its label. Empty if the provider has only one."""
        usual = {"openai": "Whichever the model needs", _COMPATIBLE: "Default (chat completions)"}.get(self.provider)
        return [("", usual), ("chat", "Chat completions"), ("responses", "Responses")] if usual else []


_COMPATIBLE = "openai-compatible"

PRESETS = {
    "openai": Preset("OpenAI", "GPT models", "openai", "gpt-6.1-sol"),
    "anthropic": Preset("Anthropic", "Claude models", "anthropic", "claude-sonnet-5-5"),
    "google": Preset("Google", "Gemini models", "google", "gemini-3.8-flash"),
    "openrouter": Preset(
        "OpenRouter", "Many providers", _COMPATIBLE, "openai/gpt-6.1-sol", "https://openrouter.ai/api/v1"
    ),
    "ollama": Preset(
        "Ollama",
        "Local models",
        _COMPATIBLE,
        "qwen3:8b",
        "http://localhost:11434/v1",
        needs_key=False,
        is_local=True,
        needs_window=True,
    ),
    "vllm": Preset(
        "vLLM", "Your own server", _COMPATIBLE, "Qwen/Qwen3-8B", "http://localhost:8000/v1", False, is_local=True
    ),
    "compatible": Preset("Other", "Chat completions", _COMPATIBLE, needs_key=False),
    "scripted": Preset("Scripted", "No key, no cost", "scripted", needs_key=False, is_local=True),
}

_OTHER_NAMES = {
    _COMPATIBLE: PRESETS["compatible"],
    "other": PRESETS["compatible"],
    "gemini": PRESETS["google"],
    "llama.cpp": Preset(
        "llama.cpp", "Your own server", _COMPATIBLE, "", "http://localhost:8080/v1", needs_key=False, is_local=True
    ),
}

EXAMPLE_SCRIPT = """\
[
  {"steps": [
    {"calls": [{"name": "ask_human", "arguments": {"question": "Shall I go ahead?"}}]},
    {"say": "You said: {result}"}
  ]}
]"""


def preset_named(name: str) -> Preset | None:
    """By its key, or by any other name that the manual and the form have for it."""
    return (PRESETS | _OTHER_NAMES).get(name.strip().lower())


def preset_of(model: "VaultModel") -> str:
    """Which preset made a model isn't stored. Among the compatible ones, the usual port or host tells."""
    if model.provider != _COMPATIBLE:
        return model.provider
    address = urlsplit(model.base_url or "")
    for key, preset in PRESETS.items():
        usual = urlsplit(preset.base_url)
        if preset.base_url and (address.port == usual.port if usual.port else address.hostname == usual.hostname):
            return key
    return "compatible"
