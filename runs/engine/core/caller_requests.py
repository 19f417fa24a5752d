"""What a caller that comes over HTTP brings to a run: its tools, instructions and settings, and perhaps its history."""

from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from handrail.wire import Message, OfferedTool, OutputFormat, Tool, Value
from handrail_server.runs.engine.model.prompt import Prompt

_OUTPUT_TOOL = "final_result"


class CallerRequest(Value, frozen=True):
    """What a caller adds to the agent's prompt. A later request of the same run can replace it."""

    instructions: str = ""
    """They follow the agent's own."""
    tools: tuple[OfferedTool, ...] = ()
    """The tools that the caller executes."""
    tool_choice: Literal["auto", "none", "required"] = "auto"
    allowed_tools: tuple[str, ...] = ()
    """If there are any, only these of `tools` are offered, and `required` means one of them."""
    output: OutputFormat | None = None
    settings: dict[str, Any] | None = None
    """Keys of the agent's `model_settings`, whose values they replace."""
    max_tokens: int | None = None
    """It can only lower the agent's or the model's."""
    without: tuple[str, ...] = ()
    """The built-in tools that make no sense for this caller, and are not offered."""

    def to_prompt(self) -> Prompt:
        """The form in which the request is stored. No model is sent this prompt."""
        rest = msgspec.to_builtins(replace(self, instructions="", tools=()))
        return Prompt(self.instructions, self.tools, settings=rest)

    @classmethod
    def from_prompt(cls, stored: Prompt) -> "CallerRequest":
        return replace(msgspec.convert(stored.settings, cls), instructions=stored.system_prompt, tools=stored.tools)


class CallerStart(Value, frozen=True):
    request: CallerRequest
    history: tuple[Message, ...] | None = None
    """All that the model is to read, in place of the run's text and of the conversation's earlier messages."""
    calls_made: dict[str, int] | None = None
    """The calls of the earlier work that the history continues, for rules with `after_calls`."""
    is_appended: bool = False
    """`history` is one message from the user, without files. The conversation has all that comes before it."""


def is_output_tool(name: str) -> bool:
    """Whether the caller's tool only carries typed output.

    These are pydantic-ai's names. Nothing else marks such a tool: a forced `tool_choice` can name a real one too.
    """
    return name == _OUTPUT_TOOL or name.startswith(f"{_OUTPUT_TOOL}_")


def declared_tool(name: str, schema: dict[str, Any] | None = None) -> Tool:
    """A caller's tool as policy sees it. It is a side effect, unless it only carries typed output."""
    return Tool(name, "", schema or {}, side_effect=not is_output_tool(name))
