"""The Graph tab: which agent may launch which. In a large graph, agents with the same arrows share a box."""

from collections import Counter, defaultdict
from typing import NamedTuple

from handrail_server.agents.config.cache import cached_per_config, current_config
from handrail_server.agents.config.snapshot import Config
from handrail_server.dashboard.pages.base.responses import Page
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.next_step import next_step
from handrail_server.dashboard.pages.policies.graph_layout import NODE_HEIGHT, NODE_WIDTH, Edge, Layout, lay_out
from handrail_server.runs.policy_preview.permissions import permissions_of

_ANY_AGENT = 0
"""The id of the box "Any agent"."""
_MAX_UNGROUPED = 16
_MAX_BOXES = 40
_MAX_ARROWS = 120


class Box(NamedTuple):
    agent_id: int
    members: dict[int, str]
    x: int
    y: int
    launches_itself: bool

    @property
    def names(self) -> list[str]:
        return list(self.members.values())


class Graph(NamedTuple):
    layout: Layout
    boxes: list[Box]
    arrows: list[tuple[str, str, str]]
    """The SVG path, the verdict and the description of each."""
    left_out: int
    """How many agents were left out to keep the graph readable."""

    @property
    def kinds(self) -> list[str]:
        return sorted({kind for _, kind, _ in self.arrows})


def graph(visit: Visit) -> Page:
    config = current_config(visit.tenant.id)
    focus = config.agents.get(visit.number("agent"))
    focus_id = focus.id if focus and not focus.removed else None
    context = {
        "tab": "policy-graph",
        "agents": list(config.agents_by_name.values()),
        "focus_id": focus_id,
        "graph": _build_graph(config, focus_id) if config.agents_by_name else None,
        "box_size": (NODE_WIDTH, NODE_HEIGHT),
        "next_step": None if config.agents_by_name else next_step(visit),
    }
    return Page("policies/graph.html", "Graph of launches", "policies", context, ("policies/graph_svg.html",))


@cached_per_config
def _build_graph(config: Config, focus: int | None) -> Graph:
    """With `focus`, which is an agent's id, the graph has only the arrows from and to that agent."""
    edges = _edges(config, focus)
    loops = {source for source, target in edges if source == target}
    edges = {edge: kind for edge, kind in edges.items() if edge[0] != edge[1]}
    linked = {node for edge in edges for node in edge}
    names = {
        each.id: name for name, each in config.agents_by_name.items() if focus in (None, each.id) or each.id in linked
    }
    groups = _group_alike(list(names), edges, loops, focus) | (
        {_ANY_AGENT: [_ANY_AGENT]} if _ANY_AGENT in linked else {}
    )
    names[_ANY_AGENT] = "Any agent"

    edges = {edge: kind for edge, kind in edges.items() if edge[0] in groups and edge[1] in groups}
    degrees = Counter(node for edge in edges for node in edge)
    kept = set(sorted(groups, key=lambda node: -degrees[node])[:_MAX_BOXES])
    while len(edges := {edge: kind for edge, kind in edges.items() if kept.issuperset(edge)}) > _MAX_ARROWS:
        kept.remove(min(kept, key=lambda node: (degrees[node], node)))

    def label(node: int) -> str:
        return names[node] + (f" and {more} more" if (more := len(groups[node]) - 1) else "")

    layout = lay_out([node for node in groups if node in kept], edges)
    return Graph(
        layout,
        [
            Box(node, {id: names[id] for id in groups[node]}, x, y, node in loops)
            for node, (x, y) in layout.corners.items()
        ],
        [(path, edges[edge], f"{label(edge[0])} may launch {label(edge[1])}") for edge, path in layout.lines],
        left_out=sum(len(members) for node, members in groups.items() if node not in kept and node != _ANY_AGENT),
    )


def _edges(config: Config, focus: int | None) -> dict[Edge, str]:
    """An agent with one verdict for all targets gets a single edge to "Any agent", unless another has the focus."""
    edges: dict[Edge, str] = {}
    for agent in config.agents_by_name.values():
        verdicts = {id: launch.verdict for id, launch in permissions_of(config, agent.id).launches.items()}
        if focus not in (None, agent.id):
            verdicts = {id: kind for id, kind in verdicts.items() if id == focus}
        elif len(set(verdicts.values())) == 1:
            verdicts = {_ANY_AGENT: verdicts[agent.id]}
        edges |= {(agent.id, target): kind for target, kind in verdicts.items() if kind != "deny"}
    return edges


def _group_alike(nodes: list[int], edges: dict[Edge, str], loops: set[int], focus: int | None) -> dict[int, list[int]]:
    """Groups the nodes that have the same edges in and out. Each group is keyed by its first node."""
    if len(nodes) <= _MAX_UNGROUPED:
        return {node: [node] for node in nodes}
    edges_of = defaultdict(set)
    for (source, target), kind in edges.items():
        edges_of[source].add(("to", target, kind))
        edges_of[target].add(("from", source, kind))
    groups = defaultdict(list)
    for node in nodes:
        groups[frozenset(edges_of[node]), node in loops, node == focus].append(node)
    return {members[0]: members for members in groups.values()}
