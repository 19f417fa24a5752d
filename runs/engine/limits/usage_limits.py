"""Usage limits. Each covers a run and everything below it, so a call must fit those of its own run and all above."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from handrail_server.agents.config.snapshot import Config
from handrail_server.policies.schema import UsageLimits
from handrail_server.runs.engine.core import events as e
from handrail_server.runs.engine.core import run_end
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import OpenAsk, SendInput
from handrail_server.runs.engine.core.inputs import RaiseLimits, RaiseRefused, ResolveAsk, Tick
from handrail_server.runs.engine.core.state import Run, State
from handrail_server.runs.engine.core.waits import OnLimit, OnRaise, OnRoom
from handrail_server.runs.engine.limits.amounts import Amount, Caps
from handrail_server.tenants.base.errors import Conflict, Forbidden, Invalid
from handrail_server.tenants.base.money import format_dollars, usd_text
from handrail_server.tenants.base.schemas import parse


class _Cap(NamedTuple):
    run_id: int
    """The run that it covers, with all below."""
    whose: str
    name: str
    limit: int
    asks: bool
    used: int
    reserved: int

    def has_room_for(self, need: Amount) -> bool:
        more: int = getattr(need, self.name)
        return self.used + self.reserved + more <= self.limit


def limits_of_run(config: Config, agent_id: int, message: Caps | None, *, is_root: bool) -> list[tuple[str, Caps]]:
    """The limits of one run, each with whose they are. All but the agent's own cover a whole tree."""
    by_policy = [
        (each.source, Caps(each.amounts, each.asks)) for each in config.usage_limits(agent_id, is_root=is_root)
    ]
    return [*by_policy, ("the message", message)] if message and is_root else by_policy


def fits(t: DecisionContext, need: Amount) -> bool:
    return all(cap.has_room_for(need) for cap in _caps(t, need))


def fits_tokens_and_money(t: DecisionContext) -> Callable[[Amount], bool]:
    """A test of whether a model call stays within those limits, beside what other calls have reserved."""
    caps = list(_caps(t, Amount(max_tokens=1, max_cost_usd=1))) if _may_be_limited(t) else []
    return lambda need: all(cap.has_room_for(need) for cap in caps)


def admit(t: DecisionContext, need: Amount, unreadable: dict[str, str] | None = None) -> bool:
    """Whether the run may go on. If not, it now waits for other calls to settle or for an admin, or it has failed."""
    if t.run.held is None and not _may_be_limited(t):
        return True
    caps = list(_caps(t, need))
    if passed := [cap for cap in caps if cap.used + getattr(need, cap.name) > cap.limit]:
        if final := next((cap for cap in passed if not (cap.asks and t.policy_stack.may_ask_people)), None):
            run_end.fail(t, _exceeded(final, need), "usage_limit")
        elif not isinstance(t.run.held, OnLimit):
            _ask_or_wait(t, [cap for cap in passed if cap.run_id == passed[0].run_id], need, unreadable or {})
        return False
    if isinstance(t.run.held, OnLimit):
        t.close_run_ask("superseded")
    if not all(cap.has_room_for(need) for cap in caps):
        if t.run.held != OnRoom():
            t.record(e.WaitingForRoom())
        return False
    if t.run.held:
        t.record(e.HoldEnded())
    return True


def why_unpriced_is_refused(t: DecisionContext) -> str | None:
    if t.terms.price_source != "unpriced":
        return None
    if t.world.config.monthly_budget is not None:
        cap = "the tenant has a monthly budget"
    elif _may_be_limited(t) and (whose := next(_who_caps_cost(t), None)):
        cap = f"{whose} sets max_cost_usd"
    else:
        return None
    return (
        f"The model '{t.run.origin.model}' is unpriced, and {cap}. "
        "Give a vault model `input_usd_per_mtok` and `output_usd_per_mtok`: 0 if it is free. "
        "The installation's owner prices a worker's model."
    )


def settle(t: DecisionContext, held: OnLimit, input: ResolveAsk) -> None:
    if input.outcome == "answered":
        raise Conflict(f"Ask {held.ask_id} is about a limit. It is approved or denied, and text doesn't settle it.")
    if input.role != "admin":
        raise Forbidden("Only an admin decides whether a limit is raised.")
    limited = _state_of(t, held.limited_run_id)
    if input.outcome == "denied":
        t.close_run_ask("denied", input)
        error = f"{held.error} {input.by} chose not to raise it." + (f" They said: {input.text}" if input.text else "")
        t.effects.append(SendInput(limited.id, RaiseRefused(held.limited_run_id, error)))
        run_end.fail(t, error, "usage_limit")
        return
    raised = held.proposed | _edits(held, input)
    t.close_run_ask("approved", input, None if raised == held.proposed else serialize_limits(raised))
    t.raised[held.limited_run_id] = raised
    t.effects.append(SendInput(limited.id, RaiseLimits(held.limited_run_id, raised, input.by)))


def take_raise(t: DecisionContext, input: RaiseLimits) -> None:
    """Other runs below may have asked about the same limit, and an older, smaller figure must not lower it again."""
    if not (run := t.live_run) or run.id != input.run_id:
        return
    if higher := {name: limit for name, limit in input.limits.items() if limit > run.raised.get(name, 0)}:
        t.record(e.LimitRaised(higher, input.by))
        t.effects += [SendInput(id, Tick()) for id in t.world.held_conversations(run.origin.root_run_id, "limit")]


def pass_on_room(t: DecisionContext, before: Run | None) -> None:
    """Whoever has given back a reservation, or has stopped waiting, wakes the next in line.

    A run whose ask has closed also wakes those that waited for the answer. If they are still held, one asks anew.
    """
    if not t.events or before is None or not (before.origin.lineage or t.state.has_children):
        return
    if isinstance(before.held, OnLimit) and t.run.held != before.held:
        t.effects += [SendInput(id, Tick()) for id in t.world.held_conversations(before.origin.root_run_id, "raise")]
    still_waits = t.run.id == before.id and t.run.held == OnRoom()
    if before.reserved or (before.held and not still_waits):
        waiting = (id for id in t.world.held_conversations(before.origin.root_run_id, "room") if id != t.state.id)
        if (first := next(waiting, None)) is not None:
            t.effects.append(SendInput(first, Tick()))


def serialize_limits(limits: dict[str, int]) -> dict[str, int | str]:
    return {name: usd_text(value) if name == "max_cost_usd" else value for name, value in limits.items()}


def _may_be_limited(t: DecisionContext) -> bool:
    return t.run.origin.limits is not None or t.world.config.has_usage_limits


def _who_caps_cost(t: DecisionContext) -> Iterator[str]:
    return (whose for _, each in _layers(t) for whose, caps in each if "max_cost_usd" in caps.limits)


def _layers(t: DecisionContext) -> Iterator[tuple[int, list[tuple[str, Caps]]]]:
    """For each run from the root down to this one."""
    origin = t.run.origin
    runs = zip((*origin.lineage, origin.run_id), (*origin.ancestors, t.state.agent_id), strict=True)
    for run_id, agent_id in runs:
        if caps := limits_of_run(t.world.config, agent_id, origin.limits, is_root=run_id == origin.root_run_id):
            yield run_id, caps


def _caps(t: DecisionContext, need: Amount) -> Iterator[_Cap]:
    for run_id, layers in _layers(t):
        used, reserved = t.run.used, Amount()
        if run_id != t.run.id or t.state.has_children:
            others, reserved = t.world.tree_usage(t.run.origin.root_run_id).under(run_id, without=t.run.id)
            used = used.plus(others)
        for whose, caps in layers:
            raised = _raised(t, run_id) if caps.asks else {}
            for name, limit in caps.limits.items():
                if getattr(need, name):
                    limit = max(limit, raised.get(name, 0))
                    yield _Cap(run_id, whose, name, limit, caps.asks, getattr(used, name), getattr(reserved, name))


def _raised(t: DecisionContext, run_id: int) -> dict[str, int]:
    run = _state_of(t, run_id).run
    assert run
    pending = t.raised.get(run_id, {})
    return run.raised | {name: max(limit, run.raised.get(name, 0)) for name, limit in pending.items()}


def _state_of(t: DecisionContext, run_id: int) -> State:
    """The conversation of this run, or of one above it."""
    state: State | None = t.state
    for _ in t.run.origin.lineage[t.run.origin.lineage.index(run_id) :] if run_id != t.run.id else ():
        assert state
        assert state.run
        assert state.run.origin.parent_id
        state = t.world.conversation(t.run.origin.root_id, state.run.origin.parent_id)
    assert state
    return state


def _ask_or_wait(t: DecisionContext, passed: list[_Cap], need: Amount, unreadable: dict[str, str]) -> None:
    if not _is_asked_about(t, passed[0].run_id) and not _is_being_ended(t):
        _ask(t, passed, need, unreadable)
    elif t.run.held != OnRaise():
        t.record(e.WaitingForRaise(unreadable))


def _is_asked_about(t: DecisionContext, limited_run_id: int) -> bool:
    """Whether another run has an open ask about that run's limits. One ask serves all that the limits hold."""
    origin = t.run.origin
    if not origin.lineage and not t.state.has_children:
        return False
    others = (id for id in t.world.held_conversations(origin.root_run_id, "limit") if id != t.state.id)
    states = (t.world.conversation(origin.root_id, id) for id in others)
    holds = (state.run.held for state in states if state and state.run)
    return any(isinstance(held, OnLimit) and held.limited_run_id == limited_run_id for held in holds)


def _is_being_ended(t: DecisionContext) -> bool:
    """Whether a run above has just ended or been cancelled, so that this one's cancel is on its way."""
    above = ((id, _state_of(t, id).live_run) for id in t.run.origin.lineage)
    return any(run is None or run.id != id or run.cancelled_by is not None for id, run in above)


def _ask(t: DecisionContext, passed: list[_Cap], need: Amount, unreadable: dict[str, str]) -> None:
    needed = {cap.name: cap.used + getattr(need, cap.name) for cap in passed}
    proposed = needed.copy()
    for cap in passed:
        proposed[cap.name] = max(proposed[cap.name], 2 * cap.limit)
    error, ask_id = _exceeded(passed[0], need), t.world.new_id("ask")
    t.record(e.LimitReached(ask_id, passed[0].run_id, error, needed, proposed, unreadable))
    changes = " and ".join(f"{name} to {_shown(name, value)}" for name, value in proposed.items())
    question = f"{t.run.origin.name} has reached a usage limit. Raise {changes} for run {passed[0].run_id}?"
    t.record(asked := e.WaitingForUser("", ask_id, "limit", question, reason=error))
    t.effects.append(OpenAsk(asked, None, serialize_limits(proposed), [["admin"]]))


def _edits(held: OnLimit, input: ResolveAsk) -> dict[str, int]:
    if unknown := sorted((input.arguments or {}).keys() - held.proposed.keys()):
        raise Invalid.field("arguments", f"can set only {', '.join(held.proposed)}, not {unknown[0][:100]}")
    caps = Caps.of(parse(UsageLimits, input.arguments or {}))
    for name, limit in (edits := caps.limits if caps else {}).items():
        if limit < held.needed[name]:
            least = serialize_limits(held.needed)[name]
            raise Invalid.field(name, f"must be at least {least}, or the next call wouldn't fit")
    return edits


def _exceeded(cap: _Cap, need: Amount) -> str:
    limit, used, more = (_shown(cap.name, value) for value in (cap.limit, cap.used, getattr(need, cap.name)))
    after = {
        "max_requests": "another is due",
        "max_tool_calls": f"the model asks for {more} more",
    }.get(cap.name, f"the next call could take {more}, with the whole of its `max_tokens`")
    return (
        f"usage limit exceeded: {cap.name}={limit}, set by {cap.whose}. "
        f"Run {cap.run_id} and those below it have used {used}, and {after}."
    )


def _shown(name: str, value: int) -> str:
    return format_dollars(value) if name == "max_cost_usd" else str(value)
