"""Lays out a directed graph in columns. Edges run from left to right, except where a cycle prevents that."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

NODE_WIDTH, NODE_HEIGHT = 176, 34
_COLUMN_GAP, _ROW_GAP, _MARGIN = 88, 14, 8

Edge = tuple[int, int]


class Line(NamedTuple):
    edge: Edge
    path: str
    """An SVG path."""


class Layout(NamedTuple):
    width: int
    height: int
    corners: dict[int, tuple[int, int]]
    """The top left corner of each node."""
    lines: list[Line]


def lay_out(nodes: Sequence[int], edges: Mapping[Edge, str]) -> Layout:
    """`edges` gives each edge's kind.

    An edge that skips columns gets a lane through each of them. Edges of one kind into the same node share their lanes.
    """
    order = {node: index for index, node in enumerate(_mostly_forward(nodes, list(edges)))}
    forward = {edge: edge if order[edge[0]] < order[edge[1]] else edge[::-1] for edge in edges}
    column = dict.fromkeys(nodes, 0)
    for left, right in sorted(forward.values(), key=lambda edge: order[edge[0]]):
        column[right] = max(column[right], column[left] + 1)

    # For each column, its nodes and lanes, each with the nodes and lanes that lead to it.
    columns: dict[int, dict[Hashable, list[Hashable]]] = defaultdict(dict)
    for node in nodes:
        columns[column[node]][node] = []
    routes: dict[Edge, list[Hashable]] = {}
    for edge, (left, right) in forward.items():
        lane = (right, edges[edge]) if edge == (left, right) else edge
        routes[edge] = [left, *((lane, index) for index in range(column[left] + 1, column[right])), right]
        for index, (before, stop) in enumerate(pairwise(routes[edge]), column[left] + 1):
            columns[index].setdefault(stop, []).append(before)

    def height_of(stop: Hashable) -> int:
        return _ROW_GAP + (NODE_HEIGHT if isinstance(stop, int) else 0)

    height = max(sum(map(height_of, stops)) for stops in columns.values()) + 2 * _MARGIN
    places: dict[Hashable, tuple[int, int]] = {}
    for index, stops in sorted(columns.items()):
        top = (height - sum(map(height_of, stops))) // 2
        mean_source_y = {
            stop: fmean(places[each][1] for each in sources) if sources else 0 for stop, sources in stops.items()
        }
        for stop in sorted(stops, key=mean_source_y.__getitem__):
            places[stop] = (_MARGIN + index * (NODE_WIDTH + _COLUMN_GAP), top + height_of(stop) // 2)
            top += height_of(stop)

    width = len(columns) * (NODE_WIDTH + _COLUMN_GAP) - _COLUMN_GAP + 2 * _MARGIN
    corners = {node: (places[node][0], places[node][1] - NODE_HEIGHT // 2) for node in nodes}
    lines = [Line(edge, _path([places[stop] for stop in routes[edge]], edge != forward[edge])) for edge in edges]
    return Layout(width, height, corners, lines)


def _mostly_forward(nodes: Sequence[int], edges: list[Edge]) -> Iterator[int]:
    """Orders the nodes so that few edges point backwards: fewest incoming edges first, and then most outgoing."""
    rest = list(nodes)
    while rest:
        weight = {node: (sum(b == node for _, b in edges), -sum(a == node for a, _ in edges)) for node in rest}
        rest.remove(first := min(rest, key=weight.__getitem__))
        edges = [edge for edge in edges if first not in edge]
        yield first


def _path(stops: list[tuple[int, int]], backward: bool) -> str:
    # A backward edge runs a little lower, so that two agents that launch each other get two visible arrows.
    points = [(x + side, y + 9 * backward) for x, y in stops for side in (0, NODE_WIDTH)][1:-1]
    points = points[::-1] if backward else points
    curves = (
        f"C{(x + to_x) // 2} {y} {(x + to_x) // 2} {to_y} {to_x} {to_y}" for (x, y), (to_x, to_y) in pairwise(points)
    )
    return f"M{points[0][0]} {points[0][1]}{''.join(curves)}"
