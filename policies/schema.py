"""A policy as it is stored. People write an allowlist with names; it holds ids, so a rename moves no permission."""

from typing import Annotated, Generic, Literal, TypeVar

from pydantic import Field

from tenants.strict import Name, Strict

Ref = TypeVar("Ref")


class SubagentRules(Strict, Generic[Ref]):
    mode: Literal["open", "allowlist", "disabled"] = "open"
    allowed_agents: list[Ref] = []
    allow_list_agents: bool = True
    max_depth: Annotated[int, Field(ge=0, le=20)] = 3
    child_humans: Literal["escalate", "never"] = "escalate"


class Policy(Strict):
    subagents: SubagentRules[int] = SubagentRules[int]()


class WrittenPolicy(Strict):
    """What an agent may do, changed by admins only and in force at once."""

    subagents: SubagentRules[Name] = SubagentRules[Name]()
