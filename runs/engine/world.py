"""All that `decide` may know beyond the state and the input. Events record what it used, for `apply`."""

from typing import Literal, Protocol

from agents.config import Config
from agents.definition import Definition
from runs.engine.prompt import Prompt
from tenants.limits import Limits


class World(Protocol):
    now: int
    """Milliseconds since 1970."""
    config: Config
    limits: Limits

    def new_id(self, of: Literal["conversation", "run", "ask"]) -> int: ...

    def new_secret(self) -> str: ...

    def jitter(self) -> float:
        """A number from 0 to 1."""

    def definition(self, agent_id: int, version: int) -> Definition: ...

    def prompt(self, digest: str) -> Prompt: ...

    def is_out(self, task_id: str) -> bool:
        """Whether a worker holds the task. One that none holds stays so until the decision is stored."""

    def secret_of(self, run_id: int) -> str:
        """Of an earlier run of the conversation."""

    def admit_run(self, root_run_id: int) -> bool:
        """Count one more live run in the tree, unless that would pass the limit."""
