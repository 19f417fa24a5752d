"""What an agent has chosen to remember."""

from collections.abc import Sequence


def recall(tenant_id: int, agent_id: int, query: str, k: int) -> list[dict[str, object]]:
    raise NotImplementedError


def remember(tenant_id: int, agent_id: int, run_id: int, title: str, body: str, tags: Sequence[str]) -> None:
    raise NotImplementedError
