"""The tree beside a run's page: a row for each run of the tree, with the totals of the runs below it."""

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
_MAX_INDENT = 6
_COUNTED_STATES = {"failed": "red", "waiting": "amber", "live": "blue"}


@dataclass(frozen=True)
class TreeRow:
    run: Run
    """Loaded without its long text columns."""
    task: str
    """The beginning of the run's message."""
    state: str
    rails: list[bool]
    """For each level of indentation, whether a line continues down to a later sibling."""
    spent: RunUsage
    """The usage of this run and all runs below it."""
    below: list[tuple[int, str, str]]
    """The count, word and colour of the runs below that have failed, are waiting, or are otherwise live."""
    in_background: bool
    is_created: bool
    """Whether a model created the run's agent."""


@dataclass(frozen=True)
class Tree:
    """One page of the tree. `ancestors`, `run_status` and `spent` are about the run whose page is open."""

    rows: list[TreeRow]
    size: int
    previous_page: int | None
    next_page: int | None
    ancestors: list[tuple[int, str]]
    run_status: RunStatus
    spent: RunUsage

    @property
    def priced_rows(self) -> list[tuple[TreeRow, str]]:
        money = column_formatter(row.spent.cost for row in self.rows)
        return [(row, row.spent.price_in(money)) for row in self.rows]


@dataclass(slots=True)
class _Node:
    """A small record of a run. The whole tree is read as nodes, and only one page of it as rows."""

    id: int
    parent_id: int | None
    name: str
    state: str
    spent: Sequence[int]
    children: list["_Node"] = field(default_factory=list)
    below: dict[str, int] = field(default_factory=dict)


def read_tree(visit: Visit, run: Run) -> Tree:
    """The page that the query parameter `tree` names, or else the page that has `run`."""
    nodes = _read_nodes(run)
    order = _order_and_total(nodes[run.root_run_id])
    last_page = (len(order) - 1) // _PER_PAGE + 1
    page = min(visit.number("tree") or order.index(run.id) // _PER_PAGE + 1, last_page)
    ids = order[(page - 1) * _PER_PAGE : page * _PER_PAGE]
    query = Run.objects.filter(id__in=ids).annotate(task=Left("user_message", 120))
    slim = query.defer("user_message", "context", "metadata", "output", "error")
    shown = sorted(slim, key=lambda each: (*each.lineage, each.id))
    statuses = statuses_of(visit.tenant.id, [*shown, run])
    background, created = _launched_in_background(shown), _of_created_agents(shown)

    def row(each: Run, task: str) -> TreeRow:
        node, path = nodes[each.id], [*each.lineage, each.id]
        rails = [nodes[parent].children[-1].id != id for parent, id in pairwise(path)]
        below = [(node.below[word], word, colour) for word, colour in _COUNTED_STATES.items() if word in node.below]
        state, spent = statuses[each.id].state, RunUsage(*node.spent)
        return TreeRow(each, task, state, rails[-_MAX_INDENT:], spent, below, each.id in background, each.id in created)

    return Tree(
        [row(each, each.task) for each in shown],
        len(order),
        page - 1 or None,
        page + 1 if page < last_page else None,
        [(id, nodes[id].name) for id in run.lineage],
        statuses[run.id],
        RunUsage(*nodes[run.id].spent),
    )


def _read_nodes(run: Run) -> dict[int, _Node]:
    # No filter on the tenant: with one, the database might choose to scan all of the tenant's runs.
    tree = Run.objects.filter(root_run_id=run.root_run_id)
    query = tree.values_list("id", "parent_run_id", "name", "state", *RunUsage._fields)
    nodes = {row[0]: _Node(row[0], row[1], row[2], row[3], row[4:]) for row in sorted(query)}
    if run.id not in nodes:
        raise NotFound("The conversation has been deleted.")
    for node in nodes.values():
        if node.parent_id:
            nodes[node.parent_id].children.append(node)
    return nodes


def _order_and_total(node: _Node) -> list[int]:
    """The subtree's ids, parents first. It also adds each node's descendants to that node's `spent` and `below`."""
    order = [node.id, *(id for child in node.children for id in _order_and_total(child))]
    if node.children:
        node.spent = [sum(each) for each in zip(node.spent, *(child.spent for child in node.children), strict=True)]
        below = Counter(_state_group(child.state) for child in node.children)
        for child in node.children:
            if child.below:
                below.update(child.below)
        node.below = below
    return order


def _state_group(state: str) -> str:
    return state if state in ENDINGS or state == "waiting" else "live"


def _launched_in_background(runs: Sequence[Run]) -> set[int]:
    launches = Event.objects.filter(
        run_id__in={run.lineage[-1] for run in runs if run.lineage},
        type="subagent_launched",
        data__contains='"mode":"background"',
    )
    return {msgspec.json.decode(data)["child_run_id"] for data in launches.values_list("data", flat=True)}


def _of_created_agents(runs: Sequence[Run]) -> set[int]:
    # A child is never queued, so its first event is its start. The text may also occur in metadata, so check again.
    starts = Event.objects.filter(
        run_id__in=[run.id for run in runs if run.lineage], sequence=1, data__contains='"dynamic":{'
    )
    return {
        id for id, data in starts.values_list("run_id", "data") if msgspec.json.decode(data)["origin"].get("dynamic")
    }
