"""The audit entry of a decision on an ask. It must say by itself what was decided, since it outlasts the ask."""

from typing import Any

from handrail_server.policies.quorum import END_USER
from handrail_server.runs.engine.core.effects import WriteAudit
from handrail_server.runs.engine.core.inputs import ResolveAsk
from handrail_server.runs.models import Ask
from handrail_server.runs.writer.batch import Batch
from handrail_server.tenants.roles import Actor

_VERBS = {"answered": "answer", "approved": "approve", "denied": "deny", "cancelled": "skip"}


def record_decision(batch: Batch, actor: Actor, ask: Ask, decision: ResolveAsk, via: str | None) -> None:
    """`ask` is the row as it was shown. The engine must have accepted the decision already."""
    details: dict[str, Any] = {
        "run_id": ask.run_id,
        "kind": ask.kind,
        "tool": ask.tool,
        "agent": ask.run.name,
        "on_behalf_of": decision.on_behalf_of,
        "as_user": decision.role == END_USER.role,
        "via": via,
    }
    if ask.kind in ("approval", "lost_call") and ask.tool_call_id:
        details |= {"tool_call_id": ask.tool_call_id, "sentence": ask.sentence, "required_by": ask.reason}
    if ask.kind != "question":
        details["arguments"] = ask.arguments
        if decision.outcome == "approved":
            details |= _approval(batch, decision, ask)
    if ask.kind != "approval":
        details |= {"question": ask.question, "choices": ask.choices}
    details["answer" if decision.outcome == "answered" else "comment"] = decision.text
    details["files"] = [file.name for file in decision.files] or None
    kept = {key: value for key, value in details.items() if value is not None and value is not False}
    action = f"ask.{_VERBS[decision.outcome]}"
    batch.rows.audit(actor.tenant.id, WriteAudit(actor.name, action, f"ask:{ask.id}", kept, ask.run_id, ask.run.user))


def _approval(batch: Batch, decision: ResolveAsk, shown: Ask) -> dict[str, Any]:
    """Reads what the engine made of the approval, because it may have changed the form of edited numbers."""
    batch.rows.flush()
    decided = Ask.objects.get(id=shown.id)
    is_partial = decided.status != "approved"
    counts_as_other = (is_partial or bool(shown.approvals)) and decision.person != decision.by
    return {
        "approved_arguments": decided.current_arguments,
        "approved_sentence": decided.sentence if decided.sentence != shown.sentence else None,
        "edited": decided.edited_arguments is not None,
        "partial": is_partial,
        "counts_as": decision.person if counts_as_other else None,
    }
