"""What the client socket and the worker socket send so that Norns' clients and workers behave correctly."""

from typing import Any

CLIENT_EVENT_NAMES = {
    "llm_response": "llm_response",
    "tool_call": "tool_call",
    "tool_result": "tool_result",
    "waiting_for_user": "waiting_for_user",
    "waiting_for_timer": "waiting_timer",
    "run_completed": "completed",
    "run_failed": "error",
    "run_cancelled": "error",
}
"""For each event type that the client socket sends, the name under which Norns' clients know it."""

MODEL_TASK_FIELDS: dict[str, Any] = {"context_policy": {"managed_by": "handrail"}}
"""Added to every model task. Without a `context_policy`, Norns' worker truncates old tool results by itself."""
