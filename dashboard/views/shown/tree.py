"""The tree that a run belongs to, as rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from django.db.models.functions import Left

from dashboard.views.visit import Visit
from runs import access
from runs.models import Event, Run
from runs.outlook import Outlook, outlooks

_PER_PAGE = 100
_DEEPEST_INDENT = 6


@dataclass(frozen=True)
class Branch:
    id: int
    name: str
    task: str
    state: str
    rails: list[bool]
    """For each level of its indent, whether a line runs on down to a later sibling."""
    tokens: int
    """Its own and those of all the runs below it."""
    in_background: bool
    is_created: bool
    """A model made its agent."""


@dataclass(frozen=True)
class Tree:
    branches: list[Branch]
    size: int
    previous_page: int | None
    next_page: int | None
    ancestors: list[tuple[int, str]]
    outlook: Outlook
    """These last two are the run's own."""


def read_tree(visit: Visit, run: Run) -> Tree:
    """The page of the tree that the address names, or else the one that holds `run`."""
    rows = access.list_runs(visit.tenant).filter(root_run_id=run.root_run_id).annotate(task=Left("user_message", 120))
    light = rows.only("name", "state", "lineage", "root_run_id", "input_tokens", "output_tokens")
    runs = sorted(light, key=lambda each: (*each.lineage, each.id))
    tokens: Counter[int] = Counter()
    for each in runs:
        tokens.update(dict.fromkeys((*each.lineage, each.id), each.input_tokens + each.output_tokens))
    position = next((at for at, each in enumerate(runs) if each.id == run.id), 0)
    last_page = (len(runs) - 1) // _PER_PAGE + 1
    page = min(visit.number("tree") or position // _PER_PAGE + 1, last_page)
    shown = runs[(page - 1) * _PER_PAGE : page * _PER_PAGE]
    seen = outlooks(visit.tenant.id, [*shown, run])
    last_children = set({each.lineage[-1]: each.id for each in runs if each.lineage}.values())

    def rails(each: Run) -> list[bool]:
        return [id not in last_children for id in (*each.lineage, each.id)[1:][-_DEEPEST_INDENT:]]

    background, created = _launched_in_background(shown), _of_created_agents(shown)

    def branch(each: Run, task: str) -> Branch:
        id = each.id
        return Branch(id, each.name, task, seen[id].state, rails(each), tokens[id], id in background, id in created)

    return Tree(
        [branch(each, each.task) for each in shown],
        len(runs),
        page - 1 or None,
        page + 1 if page < last_page else None,
        [(each.id, each.name) for each in runs if each.id in run.lineage],
        seen[run.id],
    )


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
