"""`Prompt`: the part of a model request that is not the transcript. Each is stored once, under its digest."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import msgspec

from handrail.wire import OfferedTool, to_json
from handrail_server.agents.schema_checks.checker import CpuAllowance, SchemaChecker

FROM_CALLER = "from_caller"
"""The key in `Prompt.settings` that lists which tools and settings came from a caller over HTTP."""


@dataclass(frozen=True)
class Prompt:
    system_prompt: str
    tools: tuple[OfferedTool, ...]
    max_tokens: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    window: int | None = None
    """How many of the latest messages the model is shown. None if it is shown all."""

    @classmethod
    def from_body(cls, body: str) -> "Prompt":
        return msgspec.json.decode(body, type=cls)

    @cached_property
    def body(self) -> str:
        """The stored form."""
        return to_json(self)

    @cached_property
    def size(self) -> int:
        return len(self.body.encode())

    @cached_property
    def digest(self) -> str:
        return hashlib.blake2b(self.body.encode(), digest_size=16).hexdigest()

    @cached_property
    def tools_by_name(self) -> dict[str, OfferedTool]:
        return {tool.name: tool for tool in self.tools}

    @cached_property
    def tools_json(self) -> msgspec.Raw:
        return msgspec.Raw(to_json(self.tools))

    def to_row(self, tenant_id: int) -> dict[str, Any]:
        owners = {name: getattr(self, name, None) for name in ("user", "conversation_id")}
        return {"tenant_id": tenant_id, "digest": self.digest, "body": self.body, **owners}

    def from_caller(self, kind: Literal["tools", "settings"]) -> list[str]:
        return self.settings[FROM_CALLER][kind] if FROM_CALLER in self.settings else []

    def argument_errors(self, tool: str, arguments: dict[str, Any], allowance: CpuAllowance) -> str | None:
        """Checks a call's arguments against the schema that the model was shown."""
        if tool not in self._checkers:
            self._checkers[tool] = SchemaChecker(self.tools_by_name[tool].parameters)
        return self._checkers[tool].faults(arguments, allowance)

    @cached_property
    def _checkers(self) -> dict[str, SchemaChecker]:
        return {}


@dataclass(frozen=True)
class UserPrompt(Prompt):
    """A prompt with text that a model wrote in an end user's run, such as the instructions of an agent that it created.

    The digest covers the user. So no other user's run shares the stored row, and an erasure can delete it.
    """

    user: str = ""


@dataclass(frozen=True)
class ConversationPrompt(Prompt):
    """A prompt with a caller's instructions, in which programs put documents and facts about people.

    The digest covers the conversation. So no other one shares the stored row, and it is deleted with the conversation.
    """

    user: str | None = None
    conversation_id: int = 0


def private_to(user: str | None, prompt: Prompt, conversation_id: int | None = None) -> Prompt:
    if user is None and conversation_id is None:
        return prompt
    fields = (prompt.system_prompt, prompt.tools, prompt.max_tokens, prompt.settings, prompt.window)
    return (
        UserPrompt(*fields, user or "")
        if conversation_id is None
        else ConversationPrompt(*fields, user, conversation_id)
    )
