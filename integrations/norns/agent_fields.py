from collections.abc import Mapping
from typing import Any

from handrail_server.agents.norns_config import NornsConfig
from handrail_server.tenants.base.errors import Invalid

_CONTEXT_KEYS = ("context_strategy", "context_window")


def read_agent_body(body: Mapping[str, Any], current: dict[str, Any] | None) -> dict[str, Any]:
    """An agent from REST, without Norns' `status`, and with its two context keys moved into `model_config`."""
    if body.get("status") not in (None, "", "idle"):
        advice = "can only be 'idle', since an agent can't be paused. To stop its work, cancel its runs or remove it."
        raise Invalid.field("status", advice)
    data = {key: value for key, value in body.items() if key not in ("status", *_CONTEXT_KEYS)}
    shown = context_fields(current)
    if changed := {key: body[key] for key in _CONTEXT_KEYS if body.get(key) not in (None, "", 0, shown[key])}:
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


def context_fields(given: dict[str, Any] | None) -> dict[str, Any]:
    window = NornsConfig.model_validate(given or {}).window
    return {"context_strategy": "sliding_window" if window else "none", "context_window": window}
