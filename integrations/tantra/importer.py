"""Imports one tree of sessions in one transaction.

Importing a tree again does nothing, unless its journals have grown. Then the earlier import is replaced.
"""

from collections.abc import Iterable
from enum import Enum, auto
from itertools import count

from django.db import transaction
from django.db.models import F, Max

from handrail_server.agents import actions
from handrail_server.agents.config.cache import current_config
from handrail_server.agents.models import Agent
from handrail_server.integrations.tantra.models import ImportedTree
from handrail_server.integrations.tantra.recorder import EventRecorder
from handrail_server.integrations.tantra.session_writer import SessionWriter
from handrail_server.integrations.tantra.steps import PROMPT
from handrail_server.integrations.tantra.trees import Session
from handrail_server.runs import bulk
from handrail_server.runs.actions.deletion import delete_trees, purge_events
from handrail_server.runs.models import Conversation, Prompt, Run
from handrail_server.runs.tasks.queue import ConversationRef
from handrail_server.runs.writer.world import IdAllocator
from handrail_server.tenants import audit
from handrail_server.tenants.base import clock, pubsub
from handrail_server.tenants.roles import Actor, Permission


class Outcome(Enum):
    IMPORTED = auto()
    UPDATED = auto()
    UNCHANGED = auto()
    DIVERGED = auto()
    """The journal has grown, but the conversation has also been continued in Handrail. It is left as it is."""
    EMPTY = auto()


def import_tree(actor: Actor, sessions: list[Session]) -> Outcome:
    """Imports the sessions that `read_tree` returned."""
    actor.require(Permission.ADMINISTER)
    if not sessions:
        return Outcome.EMPTY
    root, events = sessions[0], sum(session.events for session in sessions)
    records = ImportedTree.objects.filter(tenant=actor.tenant, session_id=root.header.id)
    agent_ids = _ensure_agents(actor, {session.agent for session in sessions})
    if (known := records.first()) and _is_current(known, events, agent_ids):
        return Outcome.UNCHANGED
    with transaction.atomic():
        record, _ = records.select_for_update().get_or_create(tenant=actor.tenant, session_id=root.header.id)
        # Lock the tree, so that no run can start in it between the check and the deletion.
        if earlier := Conversation.objects.select_for_update().filter(id=record.conversation_id or 0).first():
            if _is_current(record, events, agent_ids):
                return Outcome.UNCHANGED
            if earlier.runs.aggregate(last=Max("id"))["last"] != record.last_run_id:
                return Outcome.DIVERGED
            delete_trees([earlier.id])
        key = _unused_conversation_key(agent_ids[root.agent], root.header.id)
        _write_tree(actor.tenant.id, sessions, agent_ids, key)
        record.conversation_id, record.last_run_id, record.events = root.conversation_id, root.runs[-1].id, events
        record.save()
        details = {"key": key, "agent_id": root.agent_id, "runs": sum(len(session.runs) for session in sessions)}
        target = f"conversation:{root.conversation_id}"
        audit.record(actor, "conversation.import", target, **details, replaces=earlier and earlier.id)
    purge_events(actor.tenant.id)
    return Outcome.UPDATED if earlier else Outcome.IMPORTED


def _is_current(record: ImportedTree, events: int, agent_ids: dict[str, int]) -> bool:
    """Whether the earlier import can stay as it is.

    It is out of date if the journal has grown, if its conversation was deleted, or if it was stored under a placeholder
    agent and a real agent of that name exists now.
    """
    roots = Run.objects.filter(conversation_id=record.conversation_id or 0)
    if record.events < events or not roots.exists():
        return False
    removed = Run.objects.filter(root_run_id__in=roots.values("id"), agent__removed_at__isnull=False)
    has_successor = removed.filter(agent__name__in=agent_ids).exclude(agent__in=agent_ids.values()).exists()
    # Replace a placeholder only if nothing is lost: the journal is no shorter, and no run was added in Handrail.
    return record.events > events or not has_successor or roots.latest("id").id != record.last_run_id


def missing_agents(actor: Actor, names: set[str]) -> list[str]:
    """The names that no current agent has. Their history is stored under placeholders, which are removed agents."""
    return sorted(names - set(actions.agent_names(actor.tenant).values()))


def _write_tree(tenant_id: int, sessions: list[Session], agent_ids: dict[str, int], key: str) -> None:
    ids, config, root = IdAllocator(), current_config(tenant_id), sessions[0]
    for session in sessions:
        session.conversation_id, session.agent_id = ids.next("conversation"), agent_ids[session.agent]
        for run in session.runs:
            run.id = ids.next("run")
    bulk.insert(Prompt, [{"tenant_id": tenant_id, "digest": PROMPT.digest, "body": PROMPT.body}], skip_existing=True)
    parents = {child.conversation_id: session for session in sessions for child in session.children.values()}
    for session in sessions:
        conversation = ConversationRef(tenant_id, session.conversation_id, root.conversation_id)
        span = range(session.header.created_ms, session.header.updated_ms)
        recorder = EventRecorder(conversation, session.agent_id, key if session is root else None, config, ids, span)
        version = config.agents[session.agent_id].version
        SessionWriter(session, parents.get(session.conversation_id), recorder, key, version).write()
    Run.objects.filter(root_run_id__in=[run.id for run in root.runs]).update(imported_at=clock.now())


def _ensure_agents(actor: Actor, names: set[str]) -> dict[str, int]:
    """The id of an agent for each name. For an unknown name, it creates a placeholder agent and removes it at once.

    This has a transaction of its own, so that the tenant's row isn't locked while a tree is written.
    """
    if (found := _agent_ids(actor, names)).keys() == names:
        return found
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        for name in sorted(names - _agent_ids(actor, names).keys()):
            agent = actions.create_agent(actor, {"name": name, "description": "Imported from Tantra."})
            actions.remove_agent(actor, agent.id)
        return _agent_ids(actor, names)


def _agent_ids(actor: Actor, names: Iterable[str]) -> dict[str, int]:
    """For each name, the id of the agent that has it, or else of the removed agent that had it last."""
    agents = Agent.objects.filter(tenant=actor.tenant, name__in=names)
    return dict(agents.order_by(F("removed_at").asc(nulls_last=True)).values_list("name", "id"))


def _unused_conversation_key(agent_id: int, session_id: str) -> str:
    keys = (f"tantra-{session_id}{f'-{number}' if number > 1 else ''}" for number in count(1))
    return next(key for key in keys if not Conversation.objects.filter(agent_id=agent_id, key=key).exists())
