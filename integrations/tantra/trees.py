"""Groups a store's sessions into trees of parents and children, and each session's turns into Handrail runs."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from handrail_server.integrations.tantra.journal import DamagedJournal, Header, read_entry
from handrail_server.integrations.tantra.stores import ListedSession, Store, Warn
from handrail_server.integrations.tantra.turns import Turn, TurnBuilder


class Launch(NamedTuple):
    """Where in the tree a child's run began, and when."""

    lineage: tuple[int, ...]
    ancestors: tuple[int, ...]
    trace_id: str
    at: int


@dataclass
class Run:
    """The turns that become one Handrail run.

    In Tantra, a child's report starts a new turn of its parent. In Handrail, the parent's run waits for the report and
    continues. So one run can have several turns.
    """

    turns: list[Turn]
    id: int = 0
    launch: Launch | None = None


@dataclass
class Session:
    """A session that has been read. The importer fills in the Handrail ids."""

    header: Header
    runs: list[Run]
    events: int
    children: dict[str, "Session"] = field(default_factory=dict)
    conversation_id: int = 0
    agent_id: int = 0

    @property
    def agent(self) -> str:
        return as_name(self.header.agent)

    @property
    def name(self) -> str:
        return as_name(self.header.name or self.header.agent)

    def find_turn(self, id: object) -> tuple[Run, Turn] | None:
        return next(((run, turn) for run in self.runs for turn in run.turns if turn.id == id), None)


def as_name(text: str) -> str:
    """The text as a valid Handrail name: 1 to 100 printable characters."""
    return "".join(each if each.isprintable() else " " for each in text).strip()[:100].strip() or "unnamed"


def list_trees(store: Store) -> list[list[ListedSession]]:
    """The store's trees, oldest first. In each tree, a parent comes before its children.

    A session whose parent is missing becomes the first of a tree of its own, and `read_tree` then reports it.
    """
    sessions = store.sessions()
    children = defaultdict(list)
    for session in sessions:
        children[session.parent_id].append(session)
    known, placed, trees = {session.id for session in sessions}, set[str](), []
    for head in sorted(sessions, key=lambda session: session.parent_id in known):
        if head.id not in placed:
            trees.append(tree := [head])
            for member in tree:
                placed.add(member.id)
                tree += [child for child in children[member.id] if child.id not in placed]
    return trees


def read_tree(store: Store, tree: list[ListedSession], warn: Warn) -> list[Session]:
    """Reads a tree's sessions, and leaves out those that never had an input. Raises DamagedJournal."""
    if tree[0].parent_id is not None:
        raise DamagedJournal(store.where(tree[0].id), f"its parent, the session {tree[0].parent_id}, is missing")
    children = defaultdict(set)
    for listed in tree:
        children[listed.parent_id].add(listed.id)
    sessions: dict[str | None, Session] = {}
    for id, parent_id in tree:
        session = _read_session(store, id, children[id], warn)
        if session.runs and parent_id is not None:
            if parent_id not in sessions:
                raise DamagedJournal(
                    store.where(id), f"the journal of its parent, the session {parent_id}, has no turn"
                )
            sessions[parent_id].children[id] = session
        if session.runs:
            sessions[id] = session
    return list(sessions.values())


def _read_session(store: Store, id: str, children: set[str], warn: Warn) -> Session:
    header, turns, seq = store.header(id), TurnBuilder(), 0
    for seq, (where, value) in enumerate(store.records(id, warn), 1):
        if entry := read_entry(value, seq, where):
            turns.add(entry, where)
    for child_id, where in turns.spawned.items():
        if child_id not in children:
            raise DamagedJournal(where, f"the child session {child_id} is missing or damaged")
    if seq < header.last_seq:
        warn(f"{store.where(id)}: it counts {header.last_seq} events, and the journal ends after {seq}.")
    return Session(header, _group_into_runs(turns, children), seq)


def _group_into_runs(turns: TurnBuilder, children: set[str]) -> list[Run]:
    runs: list[Run] = []
    latest = None
    for turn in turns.by_id.values():
        relayed = turn.relayed
        from_child = relayed if relayed and relayed.session_id in children else None
        if from_child and not turn.started:
            continue  # The parent never read this report, and the child's own run has the same content.
        if from_child and latest and latest.turns[-1].ended_well:
            latest.turns.append(turn)
        else:
            runs.append(Run([turn]))
            latest = runs[-1] if turn.started else latest
    return runs
