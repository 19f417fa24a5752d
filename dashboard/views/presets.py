"""What the form for a new model fills in for each kind of endpoint."""

from typing import NamedTuple

from tenants.models import Provider


class Preset(NamedTuple):
    label: str
    note: str
    provider: Provider
    example: str = ""
    """A model id, shown as a hint."""
    base_url: str = ""
    needs_key: bool = True


_COMPATIBLE = Provider.OPENAI_COMPATIBLE

PRESETS = {
    "openai": Preset("OpenAI", "GPT models", Provider.OPENAI, "gpt-5"),
    "anthropic": Preset("Anthropic", "Claude models", Provider.ANTHROPIC, "claude-sonnet-4-5"),
    "google": Preset("Google", "Gemini models", Provider.GOOGLE, "gemini-2.5-flash"),
    "openrouter": Preset("OpenRouter", "Many providers", _COMPATIBLE, "openai/gpt-5", "https://openrouter.ai/api/v1"),
    "ollama": Preset("Ollama", "Local models", _COMPATIBLE, "qwen3:8b", "http://localhost:11434/v1", False),
    "vllm": Preset("vLLM", "Or any compatible", _COMPATIBLE, "Qwen/Qwen3-8B", "http://localhost:8000/v1", False),
    "scripted": Preset("Scripted", "No key, no cost", Provider.SCRIPTED, needs_key=False),
}

EXAMPLE_SCRIPT = """\
[
  {"steps": [
    {"calls": [{"name": "ask_human", "arguments": {"question": "Shall I go ahead?"}}]},
    {"say": "You said: {result}"}
  ]}
]"""
