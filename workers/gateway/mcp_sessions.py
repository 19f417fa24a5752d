"""Sends all of a conversation's calls to one MCP server through the hosted worker that has the session, on any node."""

from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.models import CatalogueTool
from handrail_server.runs.engine.core.effects import ToolWork
from handrail_server.runs.models import Holder, McpSession, Run
from handrail_server.runs.tasks import leases
from handrail_server.runs.tasks.queue import QueuedTask
from handrail_server.workers.gateway.registry import HeldTask, McpSessionRef, WorkerRegistry, is_mcp_call


def reserve(registry: WorkerRegistry, task: QueuedTask, config: Config) -> HeldTask | None:
    """Reserves a slot for a queued task, unless its MCP session is on another node. Needs the claim's transaction."""
    held = registry.reserve(task, config, is_claim=True)
    if held is None or not is_mcp_call(task, config):
        return held
    try:
        held.mcp_session = _take_session(task, held.worker.holder_id)
    finally:
        if held.mcp_session is None:
            registry.release(held)
    return held if held.mcp_session else None


def _take_session(task: QueuedTask, holder_id: str) -> McpSessionRef | None:
    """Finds, creates or takes over the task's session. None if another worker that is still alive has it."""
    assert task.conversation
    if isinstance(task.work, ToolWork) and task.work.is_direct:
        return McpSessionRef("", False)  # No call follows it, and an idle session would evict a conversation's.
    tool = CatalogueTool.objects.filter(tenant=task.route.tenant_id, name=task.route.name)
    if (server_id := tool.values_list("server", flat=True).first()) is None:
        return None  # The tool has just been removed. The next claim will see that in the configuration.
    conversation_id = task.conversation.id
    row, is_new = McpSession.objects.select_for_update().get_or_create(
        conversation_id=conversation_id, server_id=server_id, defaults={"holder_id": holder_id}
    )
    if row.holder_id != holder_id:
        if Holder.objects.filter(id=row.holder_id, status__in=leases.LIVE).exists():
            return None
        row.holder_id = holder_id
        row.save(update_fields=["holder_id"])
    # A worker whose lease ran out rejoins with a new holder id, so it never resumes a session that is out of date.
    return McpSessionRef(f"{row.id}-{holder_id}", not is_new or _continues_a_fork(conversation_id, server_id))


def _continues_a_fork(conversation_id: int, server_id: int) -> bool:
    """Whether the conversation is a fork or a retry of one that used the server. It has that history but no session."""
    originals = Run.objects.filter(conversation=conversation_id).values("forked_from_run_id")
    conversations = Run.objects.filter(id__in=originals).values("conversation")
    return McpSession.objects.filter(conversation__in=conversations, server=server_id).exists()
