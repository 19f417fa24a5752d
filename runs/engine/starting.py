"""The start of a run."""

from typing import Any

from agents.config import AgentConfig
from handrail.wire import UserMessage, to_json
from runs.engine.events import RunStarted
from runs.engine.inputs import Start
from runs.engine.state import Origin
from runs.engine.transition import Transition
from tenants.refusals import Conflict, Invalid


def start(t: Transition, input: Start) -> None:
    agent = t.agent
    if agent.removed:
        raise Conflict(f"The agent '{agent.name}' was removed, and takes no new work.")
    if t.state.live_run:
        raise Conflict(f"The conversation is busy with run {t.run.id}.")
    if (model := t.world.config.model_for(agent)) is None:
        raise Invalid.field("model", lacks_model(agent))
    origin = Origin(
        run_id=input.run_id,
        agent_version=agent.version,
        name=input.name or agent.name,
        model=model,
        conversation_key=input.conversation_key,
        secret=t.world.new_secret(),
        metadata=input.metadata,
        parent=input.parent,
        lineage=input.lineage,
        ancestors=input.ancestors,
    )
    t.record(RunStarted(origin, UserMessage(seeded(input.text, input.context)), t.state.place_for_input()))


def lacks_model(agent: AgentConfig) -> str:
    return (
        f"The agent '{agent.name}' has no model. Set the agent's `model`, "
        "or add a model to the vault and make it the default."
    )


def seeded(text: str, context: dict[str, Any] | None) -> str:
    """Context is quoted inside the first message, where no order of its roles can upset a provider."""
    parts = []
    if context and context.get("messages"):
        lines = "\n".join(f"{message['role']}: {message['content']}" for message in context["messages"])
        parts.append(f"<earlier_messages>\n{lines}\n</earlier_messages>")
    if context and context.get("data") is not None:
        parts.append(f"<context_data>\n{to_json(context['data'])}\n</context_data>")
    return "\n\n".join([*parts, text])
