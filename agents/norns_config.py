"""The `model_config` that Norns' clients send with an agent. It is kept as given, and these keys are read from it."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from handrail_server.tenants.base.schemas import Name


class _Lenient(BaseModel):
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
    keep: Annotated[int, Field(ge=0)] | None = None


class NornsConfig(_Lenient):
    subagents: _Subagents | None = None
    tools: _Tools | None = None
    max_tokens: Annotated[int, Field(ge=1, le=10_000_000)] | None = None
    context_policy: _ContextPolicy | None = None
    context_strategy: str | None = None
    context_window: Annotated[int, Field(ge=1, le=1_000_000)] | None = None

    @property
    def window(self) -> int | None:
        """How many of the latest messages a model is shown, if not all."""
        return (self.context_window or 20) if self.context_strategy == "sliding_window" else None

    def allows(self, tool: str) -> bool:
        """For workers' tools. The list never hides a built-in."""
        if self.tools is None or self.tools.mode == "open":
            return True
        return self.tools.mode == "allowlist" and tool in (self.tools.allowed_tools or ())


def _readable(given: dict[str, Any]) -> dict[str, Any]:
    NornsConfig.model_validate(given)
    return given


RawNornsConfig = Annotated[dict[str, Any], AfterValidator(_readable)]


def subagent_policy(given: dict[str, Any] | None) -> dict[str, Any] | None:
    """Its sub-agent settings, as a policy would be written."""
    if (sent := NornsConfig.model_validate(given or {}).subagents) is None:
        return None
    rules = sent.model_dump(exclude_none=True, exclude=None if sent.mode == "allowlist" else {"allowed_agents"})
    return {"subagents": rules | ({"max_depth": min(sent.max_depth, 20)} if sent.max_depth is not None else {})}
