"""The requests that pause and resume."""

from typing import Literal

from handrail.client.exchange import Plan
from handrail.client.records import Pause
from handrail.client.routes import Routes, path_segment


def change_pause(
    routes: Routes,
    verb: Literal["pause", "resume"],
    agent: str | int | None,
    tool: str | None,
    everything: bool,
    reason: str | None,
) -> Plan[list[Pause]]:
    if (agent is not None) + (tool is not None) + everything != 1:
        raise ValueError("give exactly one of agent=, tool= and everything=True")
    if isinstance(agent, str):
        # An agent's pause outlasts the agent, and can then be found only in the list of pauses.
        pauses = (yield from routes.read("/pauses", list[Pause])) if verb == "resume" else []
        paused = next((each.agent_id for each in pauses if each.scope == "agent" and each.name == agent), None)
        agent = paused or (yield from routes.id_of(agent))
    subject = "" if everything else f"/agents/{agent}" if tool is None else f"/tools/{path_segment(tool)}"
    return (yield from routes.create(f"{subject}/{verb}", list[Pause], None, reason=reason))
