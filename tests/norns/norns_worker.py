"""A worker as a user of norns-sdk would write it. It runs in that package's own environment."""

import sys

from norns import Agent, Norns, tool


@tool
def look_up(order: str, fields: list) -> str:
    """Look an order up."""
    return f"Order {order}: " + "shipped " * 50


agent = Agent(
    name="support", model="openai/mock", system_prompt="You help.", tools=[look_up], allowed_tools=["look_up"]
)
Norns(sys.argv[1]).run(agent, worker_id="norns")
