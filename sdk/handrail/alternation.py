"""A history in which the user and the model take turns, as Mistral's API and many chat templates demand.

A steer, a cancel, a failure or a summary leaves a user message right after a tool result or another user message.
Only what is sent is changed. The stored history stays as it happened.
"""

from collections.abc import Iterable
from typing import TypeVar

from handrail.wire import AssistantMessage, ToolMessage, UserMessage

_ModelTurn = TypeVar("_ModelTurn")

_AFTER_RESULTS = AssistantMessage("I have the results of those calls.")
_BETWEEN_TURNS = UserMessage("Go on.")


def with_alternating_roles(
    messages: Iterable[UserMessage | ToolMessage | _ModelTurn],
) -> list[UserMessage | ToolMessage | AssistantMessage | _ModelTurn]:
    """Joins user messages that follow each other, and adds a short turn wherever the other side's is missing.

    The model's turns are passed on unread, so they can be in any form.
    """
    history: list[UserMessage | ToolMessage | AssistantMessage | _ModelTurn] = []
    for message in messages:
        match history[-1:], message:
            case [UserMessage(earlier)], UserMessage(later):
                history[-1] = UserMessage(f"{earlier}\n\n{later}")
            case [ToolMessage()], UserMessage():
                history += [_AFTER_RESULTS, message]
            case ([] | [UserMessage() | ToolMessage()], _) | (_, UserMessage() | ToolMessage()):
                history.append(message)
            case _:
                history += [_BETWEEN_TURNS, message]
    return history
