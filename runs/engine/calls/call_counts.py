"""Counts how often each tool was called under each agent's policy, in a root conversation and all of its children.

Rules with `after_calls` read these counts. A conversation counts its own calls. When a child's run ends, its parent
adds the child's counts to `State.calls_below`. So a total needs only the root and the children that are still busy.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from handrail_server.agents.config.snapshot import Config
from handrail_server.policies.schema import Layer
from handrail_server.runs.engine.core.state import CallCounts, State

FindConversation = Callable[[int, int], State | None]
"""Takes the id of a root conversation, and the id of a conversation in its tree."""


def add(parts: Iterable[CallCounts]) -> CallCounts:
    total: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for part in parts:
        for agent_id, counts in part.items():
            total[agent_id].update(counts)
    return {agent_id: dict(counts) for agent_id, counts in total.items() if counts}


def own_calls(state: State) -> dict[str, int]:
    """The conversation's calls that its parent has not counted yet. For a root, that is all of them."""
    assert state.run
    return Counter(state.calls_made) - Counter(state.run.origin.calls_reported)


def of_child(find: FindConversation, root_id: int, child_id: int, run_id: int) -> CallCounts:
    """The calls of one run of a child, and of everything below that run."""
    child = find(root_id, child_id)
    return add(_parts(find, child)) if child and child.run and child.run.id == run_id else {}


def of_others(find: FindConversation, state: State) -> CallCounts:
    """All calls in the tree except `own_calls(state)`. `state` may be newer than the one that `find` gives."""
    assert state.run

    def find_newest(root_id: int, id: int) -> State | None:
        return state if id == state.id else find(root_id, id)

    root = find_newest(state.run.origin.root_id, state.run.origin.root_id)
    return add(_parts(find_newest, root, skip_id=state.id)) if root else {}


def agent_for(config: Config, layer: Layer, agent_ids: tuple[int, ...]) -> int:
    """The agent whose counts the layer's rules read. `agent_ids` lead from the root run's agent to the caller's.

    The tenant's and the installation's policies apply to the whole tree, so they read the counts of the root's agent.
    """
    return next((id for id in agent_ids if any(own is layer for own in config.agents[id].layers)), agent_ids[0])


def _parts(find: FindConversation, state: State, skip_id: int | None = None) -> Iterator[CallCounts]:
    assert state.run
    origin = state.run.origin
    yield state.calls_below
    if state.id != skip_id:
        yield dict.fromkeys((*origin.ancestors, state.agent_id), own_calls(state))
    for child_id, launched in state.run.children.items():
        child = find(origin.root_id, child_id)
        if child and child.run and child.run.id == launched.run_id:  # A run that has not started has made no call.
            yield from _parts(find, child, skip_id)
