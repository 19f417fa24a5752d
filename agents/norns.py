"""The `model_config` that Norns' clients send with an agent. It is kept as given, and these keys are read from it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from handrail_server.tenants.refusals import Invalid
from handrail_server.tenants.strict import Name

_SHOWN_BESIDE = ("context_strategy", "context_window")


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


AsGiven = Annotated[dict[str, Any], AfterValidator(_readable)]


def policy_in(given: dict[str, Any] | None) -> dict[str, Any] | None:
    """Its sub-agent settings, as a policy would be written."""
    if (sent := NornsConfig.model_validate(given or {}).subagents) is None:
        return None
    rules = sent.model_dump(exclude_none=True, exclude=None if sent.mode == "allowlist" else {"allowed_agents"})
    return {"subagents": rules | ({"max_depth": min(sent.max_depth, 20)} if sent.max_depth is not None else {})}


def read_body(body: Mapping[str, Any], current: dict[str, Any] | None) -> dict[str, Any]:
    """An agent from REST, without Norns' `status`, and with its two context keys moved into `model_config`."""
    if body.get("status") not in (None, "", "idle"):
        advice = "can only be 'idle', since an agent can't be paused. To stop its work, cancel its runs or remove it."
        raise Invalid.field("status", advice)
    data = {key: value for key, value in body.items() if key not in ("status", *_SHOWN_BESIDE)}
    shown = shown_beside(current)
    if changed := {key: body[key] for key in _SHOWN_BESIDE if body.get(key) not in (None, "", 0, shown[key])}:
        config = data.get("model_config", current) or {}
        if isinstance(config, dict):  # If not, the definition's schema refuses it.
            data["model_config"] = config | changed
            _require_effect(changed, data["model_config"].get("context_strategy"))
    return data


def _require_effect(changed: Mapping[str, Any], strategy: object) -> None:
    if changed.get("context_strategy", "none") not in ("none", "sliding_window"):
        raise Invalid.field("context_strategy", "must be 'sliding_window' or 'none'")
    if "context_window" in changed and strategy != "sliding_window":
        raise Invalid.field("context_window", "has no effect unless context_strategy is 'sliding_window'")


def shown_beside(given: dict[str, Any] | None) -> dict[str, Any]:
    window = NornsConfig.model_validate(given or {}).window
    return {"context_strategy": "sliding_window" if window else "none", "context_window": window}
