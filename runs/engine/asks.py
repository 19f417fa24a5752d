"""How an ask ends: by a person's decision, or by its deadline."""

from runs.engine import tool_calls
from runs.engine.inputs import Settle
from runs.engine.state import OnAsk
from runs.engine.transition import Transition
from tenants.refusals import Conflict, Invalid


def settle(t: Transition, input: Settle) -> None:
    found = [(call, call.on) for call in t.run.calls if isinstance(call.on, OnAsk) and call.on.ask_id == input.ask_id]
    if not found:
        raise Conflict(f"Ask {input.ask_id} is no longer open.")
    ((call, ask),) = found
    if t.agent.removed:
        raise Conflict(f"The agent '{t.agent.name}' was removed, so its run can't be resumed. Cancel the run.")
    if ask.kind == "question" and input.outcome != "answered":
        raise Conflict(f"Ask {ask.ask_id} is a question. It takes an answer, and can't be {input.outcome}.")
    text = _choice(input.text or "", ask.choices) if ask.choices else input.text
    call = t.close_ask(call, input.outcome, input.by, text, input.on_behalf_of)
    if input.outcome == "answered":
        t.give_result(call, text or "")
    elif input.outcome == "approved":
        tool_calls.send_again(t, call)
    else:
        reason = f" They said: {text}" if text else ""
        t.give_error(call, f"{call.name} was lost with its worker, and a person chose not to run it again.{reason}")


def expire_due(t: Transition) -> None:
    for call in t.run.calls:
        if isinstance(call.on, OnAsk) and call.on.until is not None and call.on.until <= t.world.now:
            t.give_result(t.close_ask(call, "expired"), "Nobody answered in time. Go on without an answer.")


def _choice(answer: str, choices: tuple[str, ...]) -> str:
    """Case and outer spaces don't matter, as long as only one choice fits."""
    if answer in choices:
        return answer
    fitting = [choice for choice in choices if choice.strip().casefold() == answer.strip().casefold()]
    if len(fitting) != 1:
        raise Invalid.field("answer", f"must be one of the choices: {', '.join(choices)}")
    return fitting[0]
