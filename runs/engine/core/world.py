"""All that `decide` may know beyond the state and the input. Events record what it used, for `apply`."""

from typing import Literal, Protocol

from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.definition import Definition
from handrail_server.runs.engine.core.inputs import StartRun
from handrail_server.runs.engine.core.state import ChildReport, HoldReason, State
from handrail_server.runs.engine.limits.amounts import TreeUsage
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.engine.model.transcript import MessageSize, View
from handrail_server.tenants.base.limits import Limits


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

    def is_held_by_worker(self, task_id: str) -> bool:
        """Whether a worker holds the task. One that none holds stays so until the decision is stored."""

    def secret_of(self, run_id: int) -> str:
        """Of an earlier run of the conversation."""

    def admit_run(self, root_run_id: int) -> str | None:
        """Count one more run in the tree, or else return the name of the limit that this would pass."""

    def conversation(self, root_id: int, id: int) -> State | None:
        """Another conversation of the tree, as the decisions so far have left it."""

    def outcome_of(self, child_id: int, run_id: int) -> ChildReport | None:
        """Of a run that has ended, if it was that child's."""

    def queued_start(self, run_id: int, conversation_key: str) -> StartRun:
        """The message of a run that has waited in the queue."""

    def sizes(self, conversation_id: int, view: View) -> list[MessageSize]:
        """Of the stored messages, at least those in view."""

    def tree_usage(self, root_run_id: int) -> TreeUsage:
        """As the decisions so far have left it."""

    def unspent_budget(self) -> int | None:
        """What is left of the tenant's monthly budget, in nanodollars. None if it has no budget."""

    def held_conversations(self, root_run_id: int, reason: HoldReason) -> list[int]:
        """The conversations whose runs a usage limit holds for that reason, oldest run first."""

    def skill_text(self, name: str, file: str | None) -> str:
        """Raises a Refusal if the skill has no such text."""

    def recall(self, agent_id: int, query: str, k: int) -> list[dict[str, object]]: ...
