"""Who may launch whom, as a picture. To keep it small, agents that stand alike share a box."""

from collections import Counter, defaultdict
from typing import NamedTuple

from handrail_server.agents.config.cache import current_config
from handrail_server.agents.config.snapshot import Config
from handrail_server.dashboard.pages.base.responses import Page
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.next_step import next_step
from handrail_server.dashboard.pages.policies.graph_layout import NODE_HEIGHT, NODE_WIDTH, Edge, Layout, lay_out
from handrail_server.runs.policy_preview.permissions import permissions_of

_ANYONE = 0
_MOST_UNGROUPED = 16
_MOST_BOXES = 40
_MOST_ARROWS = 120


class Box(NamedTuple):
    agent_id: int
    members: dict[int, str]
    x: int
    y: int
    launches_itself: bool

    @property
    def names(self) -> list[str]:
        return list(self.members.values())


class Picture(NamedTuple):
    layout: Layout
    boxes: list[Box]
    arrows: list[tuple[str, str, str]]
    """The path, the prospect and the words of each."""
    left_out: int

    @property
    def kinds(self) -> list[str]:
        return sorted({kind for _, kind, _ in self.arrows})


def graph(visit: Visit) -> Page:
    config = current_config(visit.tenant.id)
    focus = config.agents.get(visit.number("agent"))
    focus_id = focus.id if focus and not focus.removed else None
    if config.agents_by_name and (Picture, focus_id) not in config.memo:
        config.memo[Picture, focus_id] = _draw(config, focus_id)
    context = {
        "tab": "policy-graph",
        "agents": list(config.agents_by_name.values()),
        "focus_id": focus_id,
        "picture": config.memo.get((Picture, focus_id)),
        "box_size": (NODE_WIDTH, NODE_HEIGHT),
        "next_step": None if config.agents_by_name else next_step(visit),
    }
    return Page("policies/graph.html", "Graph of launches", "policies", context, ("policies/picture.html",))


def _draw(config: Config, focus: int | None) -> Picture:
    edges = _edges(config, focus)
    loops = {source for source, target in edges if source == target}
    edges = {edge: kind for edge, kind in edges.items() if edge[0] != edge[1]}
    linked = {node for edge in edges for node in edge}
    names = {
        each.id: name for name, each in config.agents_by_name.items() if focus in (None, each.id) or each.id in linked
    }
    groups = _alike(list(names), edges, loops, focus) | ({_ANYONE: [_ANYONE]} if _ANYONE in linked else {})
    names[_ANYONE] = "Any agent"

    edges = {edge: kind for edge, kind in edges.items() if edge[0] in groups and edge[1] in groups}
    degrees = Counter(node for edge in edges for node in edge)
    kept = set(sorted(groups, key=lambda node: -degrees[node])[:_MOST_BOXES])
    while len(edges := {edge: kind for edge, kind in edges.items() if kept.issuperset(edge)}) > _MOST_ARROWS:
        kept.remove(min(kept, key=lambda node: (degrees[node], node)))

    def label(node: int) -> str:
        return names[node] + (f" and {more} more" if (more := len(groups[node]) - 1) else "")

    layout = lay_out([node for node in groups if node in kept], edges)
    return Picture(
        layout,
        [
            Box(node, {id: names[id] for id in groups[node]}, x, y, node in loops)
            for node, (x, y) in layout.corners.items()
        ],
        [(path, edges[edge], f"{label(edge[0])} may launch {label(edge[1])}") for edge, path in layout.lines],
        left_out=sum(len(members) for node, members in groups.items() if node not in kept and node != _ANYONE),
    )


def _edges(config: Config, focus: int | None) -> dict[Edge, str]:
    """An agent that may launch all alike gets one edge, to "any agent", unless it is looked at from one of them."""
    edges: dict[Edge, str] = {}
    for agent in config.agents_by_name.values():
        prospects = {id: launch.prospect for id, launch in permissions_of(config, agent.id).launches.items()}
        if focus not in (None, agent.id):
            prospects = {id: kind for id, kind in prospects.items() if id == focus}
        elif len(set(prospects.values())) == 1:
            prospects = {_ANYONE: prospects[agent.id]}
        edges |= {(agent.id, target): kind for target, kind in prospects.items() if kind != "deny"}
    return edges


def _alike(nodes: list[int], edges: dict[Edge, str], loops: set[int], focus: int | None) -> dict[int, list[int]]:
    """Those with the same edges in and out, under the first of them."""
    if len(nodes) <= _MOST_UNGROUPED:
        return {node: [node] for node in nodes}
    ties = defaultdict(set)
    for (source, target), kind in edges.items():
        ties[source].add(("to", target, kind))
        ties[target].add(("from", source, kind))
    groups = defaultdict(list)
    for node in nodes:
        groups[frozenset(ties[node]), node in loops, node == focus].append(node)
    return {members[0]: members for members in groups.values()}
