"""The tree that a run belongs to, as rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import msgspec
from django.db.models.functions import Left

from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.costs import RunUsage
from handrail_server.runs.engine.core.state import ENDINGS
from handrail_server.runs.models import Event, Run
from handrail_server.runs.queries.status import RunStatus, statuses_of
from handrail_server.tenants.base.errors import NotFound
from handrail_server.tenants.base.money import column_formatter

_PER_PAGE = 50
_DEEPEST_INDENT = 6
_FLAGS = {"failed": "red", "waiting": "amber", "live": "blue"}


@dataclass(frozen=True)
class TreeRow:
    run: Run
    """Without its texts."""
    task: str
    state: str
    rails: list[bool]
    """For each level of its indent, whether a line runs on down to a later sibling."""
    spent: RunUsage
    """By it and all the runs below it."""
    below: list[tuple[int, str, str]]
    """How many of the runs below it have failed, wait or are otherwise live, each with its word and colour."""
    in_background: bool
    is_created: bool
    """A model made its agent."""


@dataclass(frozen=True)
class Tree:
    branches: list[TreeRow]
    size: int
    previous_page: int | None
    next_page: int | None
    ancestors: list[tuple[int, str]]
    outlook: RunStatus
    spent: RunUsage
    """These last three are the run's own."""

    @property
    def priced_branches(self) -> list[tuple[TreeRow, str]]:
        money = column_formatter(branch.spent.cost for branch in self.branches)
        return [(branch, branch.spent.price_in(money)) for branch in self.branches]


@dataclass(slots=True)
class _Node:
    """All of the tree is read in this form, and only a page of it as rows."""

    id: int
    parent_id: int | None
    name: str
    state: str
    spent: Sequence[int]
    children: list["_Node"] = field(default_factory=list)
    below: dict[str, int] = field(default_factory=dict)


def read_tree(visit: Visit, run: Run) -> Tree:
    """The page of the tree that the address names, or else the one that holds `run`."""
    nodes = _read_nodes(run)
    order = _parents_first(nodes[run.root_run_id])
    last_page = (len(order) - 1) // _PER_PAGE + 1
    page = min(visit.number("tree") or order.index(run.id) // _PER_PAGE + 1, last_page)
    ids = order[(page - 1) * _PER_PAGE : page * _PER_PAGE]
    rows = Run.objects.filter(id__in=ids).annotate(task=Left("user_message", 120))
    light = rows.defer("user_message", "context", "metadata", "output", "error")
    shown = sorted(light, key=lambda each: (*each.lineage, each.id))
    seen = statuses_of(visit.tenant.id, [*shown, run])
    background, created = _launched_in_background(shown), _of_created_agents(shown)

    def branch(each: Run, task: str) -> TreeRow:
        node, path = nodes[each.id], [*each.lineage, each.id]
        rails = [nodes[parent].children[-1].id != id for parent, id in pairwise(path)]
        below = [(node.below[word], word, colour) for word, colour in _FLAGS.items() if word in node.below]
        state, spent = seen[each.id].state, RunUsage(*node.spent)
        return TreeRow(
            each, task, state, rails[-_DEEPEST_INDENT:], spent, below, each.id in background, each.id in created
        )

    return Tree(
        [branch(each, each.task) for each in shown],
        len(order),
        page - 1 or None,
        page + 1 if page < last_page else None,
        [(id, nodes[id].name) for id in run.lineage],
        seen[run.id],
        RunUsage(*nodes[run.id].spent),
    )


def _read_nodes(run: Run) -> dict[int, _Node]:
    # With the tenant in the filter too, a planner may prefer to walk all of the tenant's runs.
    tree = Run.objects.filter(root_run_id=run.root_run_id)
    rows = tree.values_list("id", "parent_run_id", "name", "state", *RunUsage._fields)
    nodes = {row[0]: _Node(row[0], row[1], row[2], row[3], row[4:]) for row in sorted(rows)}
    if run.id not in nodes:
        raise NotFound("The conversation has been deleted.")
    for node in nodes.values():
        if node.parent_id:
            nodes[node.parent_id].children.append(node)
    return nodes


def _parents_first(node: _Node) -> list[int]:
    """On the way back up, each node takes in what those below it spent, and the states that they are in."""
    order = [node.id, *(id for child in node.children for id in _parents_first(child))]
    if node.children:
        node.spent = [sum(each) for each in zip(node.spent, *(child.spent for child in node.children), strict=True)]
        below = Counter(_flag(child.state) for child in node.children)
        for child in node.children:
            if child.below:
                below.update(child.below)
        node.below = below
    return order


def _flag(state: str) -> str:
    return state if state in ENDINGS or state == "waiting" else "live"


def _launched_in_background(runs: Sequence[Run]) -> set[int]:
    launches = Event.objects.filter(
        run_id__in={run.lineage[-1] for run in runs if run.lineage},
        type="subagent_launched",
        data__contains='"mode":"background"',
    )
    return {msgspec.json.decode(data)["child_run_id"] for data in launches.values_list("data", flat=True)}


def _of_created_agents(runs: Sequence[Run]) -> set[int]:
    # A child is never queued, so its first event is its start. The text can also match in a user's metadata.
    starts = Event.objects.filter(
        run_id__in=[run.id for run in runs if run.lineage], sequence=1, data__contains='"dynamic":{'
    )
    return {
        id for id, data in starts.values_list("run_id", "data") if msgspec.json.decode(data)["origin"].get("dynamic")
    }
