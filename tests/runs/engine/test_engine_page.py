"""docs/engine.md says what the engine does: no less, and no more."""

import re
from pathlib import Path
from typing import NamedTuple, get_args, get_type_hints

import pytest

from handrail_server.runs.engine.core.inputs import Input
from handrail_server.runs.engine.core.state import LIVE_STATES, STATUS_OF_STATE, Call
from tests.runs.engine.simulation import Simulation, histories

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/engine.md").read_text()
SEEDS = 200
RAREST_AT = 825
"""The seeds from here on have the rarest transition: a caller leaves after it was given typed output and a call."""


class Row(NamedTuple):
    """A row of the table of transitions. An empty set stands for "any"."""

    sources: set[str]
    inputs: set[str]
    targets: set[str]

    def allows(self, source, input, target):
        sources = self.sources or {"new", *LIVE_STATES}
        return source in sources and (not self.inputs or input in self.inputs) and target in self.targets


def table_under(heading):
    """The rows of the first table under a heading. Each cell is the set of the names that it has in backticks."""
    table = re.search(r"(^\|.*\n)+", PAGE.partition(f"# {heading}\n")[2], re.MULTILINE)[0]
    return [[set(re.findall(r"`(.+?)`", cell)) for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]


ROWS = [Row(sources, inputs, targets) for sources, _, inputs, targets in table_under("Transitions")]


def transitions_of(seeds):
    found = set()
    for history in histories(seeds):
        simulation = Simulation(*history)
        for _ in simulation.play():
            pass
        found |= simulation.transitions
    return found


def never_made(transitions):
    """The rows with a state or an input that none of the row's transitions has."""
    made = [(row, [each for each in transitions if row.allows(*each)]) for row in ROWS]
    return [
        row
        for row, own in made
        if not own or any(named - set(seen) for named, seen in zip(row, zip(*own, strict=True), strict=True))
    ]


@pytest.fixture(scope="module")
def transitions():
    return transitions_of(range(SEEDS))


def test_the_table_and_the_diagram_match_the_transitions_that_the_engine_makes(transitions):
    missing = [each for each in transitions if not any(row.allows(*each) for row in ROWS)]
    assert missing == [], "the table lacks these transitions"

    # Some transitions are rare, and any change to the engine moves them to other seeds.
    for first in (RAREST_AT, *range(SEEDS, SEEDS + 2000, 50)):
        if never_made(transitions):
            transitions = transitions | transitions_of(range(first, first + 50))
    assert never_made(transitions) == [], "the engine never makes a part of these rows"

    arrows = set(re.findall(r"^ +(\S+) --> (\w+):", PAGE.replace("[*]", "new"), re.MULTILINE))
    assert arrows <= {(source, target) for source, _, target in transitions}
    assert {target for _, target in arrows} == set(STATUS_OF_STATE)


def test_the_table_names_only_real_inputs_and_every_state():
    assert set().union(*(row.inputs for row in ROWS)) <= {each.__name__ for each in get_args(Input)}
    assert set().union(*(row.targets for row in ROWS)) == set(STATUS_OF_STATE)


def test_the_page_lists_everything_that_a_call_can_wait_on():
    waits = {each.__name__ for each in get_args(get_type_hints(Call)["on"])} - {"NoneType"}
    assert set().union(*(row[0] for row in table_under("The states of a tool call"))) == waits


def test_the_map_lists_every_module():
    engine = ROOT / "runs/engine"
    modules = {str(path.relative_to(engine)) for path in engine.rglob("*.py") if path.name != "__init__.py"}
    listed = set().union(*(row[0] for row in table_under("The folder")))
    assert listed == {"tools/" if module.startswith("tools/") else module for module in modules}
