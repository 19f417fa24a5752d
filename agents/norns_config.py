"""Reads the `model_config` that Norns' clients send with an agent, and translates it into Handrail's own settings.

A definition stores `model_config` exactly as it was sent. `Definition` merges the translated values with its own, so
the engine never sees Norns' keys. The rest of the compatibility with Norns is in `integrations.norns`.
"""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from handrail_server.tenants.base.schemas import Name

_DEFAULT_MESSAGE_WINDOW = 20
_MAX_DEPTH = 20
"""The largest `max_depth` that a policy accepts. Norns accepts any."""


class _Lenient(BaseModel):
    """Ignores unknown keys, which belong to Norns' own runtime."""

    model_config = ConfigDict(strict=True, frozen=True)


class _Subagents(_Lenient):
    mode: Literal["open", "allowlist", "disabled"] = "open"
    allowed_agents: list[Name] | None = None
    allow_list_agents: bool | None = None
    max_depth: Annotated[int, Field(ge=0)] | None = None


class _Tools(_Lenient):
    mode: Literal["open", "allowlist", "none"] = "open"
    allowed_tools: list[str] | None = None


class _ContextPolicy(_Lenient):
    compact_at: Annotated[int, Field(ge=1)] | None = None
    """The number of tokens at which compaction starts, at the latest."""
    keep: Annotated[int, Field(ge=0)] | None = None
    """How many of the latest messages compaction leaves unchanged."""


class NornsConfig(_Lenient):
    """The keys of `model_config` that have an effect in Handrail."""

    subagents: _Subagents | None = None
    tools: _Tools | None = None
    max_tokens: Annotated[int, Field(ge=1, le=10_000_000)] | None = None
    context_policy: _ContextPolicy | None = None
    context_strategy: str | None = None
    context_window: Annotated[int, Field(ge=1, le=1_000_000)] | None = None

    @classmethod
    def read(cls, stored: dict[str, Any] | None) -> "NornsConfig":
        return cls.model_validate(stored or {})

    @property
    def message_window(self) -> int | None:
        """How many of the latest messages the model is shown. None if it is shown all."""
        return (self.context_window or _DEFAULT_MESSAGE_WINDOW) if self.context_strategy == "sliding_window" else None

    def allows_catalogue_tool(self, name: str) -> bool:
        if self.tools is None or self.tools.mode == "open":
            return True
        return self.tools.mode == "allowlist" and name in (self.tools.allowed_tools or ())


def _validated(stored: dict[str, Any]) -> dict[str, Any]:
    NornsConfig.read(stored)
    return stored


RawNornsConfig = Annotated[dict[str, Any], AfterValidator(_validated)]
"""The type of a field that is validated as a `NornsConfig`, but keeps all keys as they were sent."""


def subagent_policy(stored: dict[str, Any] | None) -> dict[str, Any] | None:
    """The sub-agent settings of a `model_config`, as the data of a `WrittenPolicy`. None if it has no such settings."""
    if (sent := NornsConfig.read(stored).subagents) is None:
        return None
    rules = sent.model_dump(exclude_none=True, exclude=None if sent.mode == "allowlist" else {"allowed_agents"})
    if sent.max_depth is not None:
        rules["max_depth"] = min(sent.max_depth, _MAX_DEPTH)
    return {"subagents": rules}


def lint(stored: dict[str, Any] | None) -> Iterator[str]:
    """Warns about settings that have no effect. Norns accepts them, so Handrail can't reject them."""
    sent = NornsConfig.read(stored).subagents
    if sent and sent.allowed_agents and sent.mode == "open":
        yield "`model_config.subagents.allowed_agents` restricts nothing unless `mode` is `allowlist`."
