"""`handrail verify`, which checks the stored history."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from handrail_server.dashboard.cli import output
from handrail_server.dashboard.cli.startup import start_existing

if TYPE_CHECKING:
    from handrail_server.tenants.audit_chain.verification import ChainCheck

_AUDIT_FAULTS_SHOWN = 100


def verify(
    head: Annotated[
        list[str] | None, typer.Option(help="A head of the audit log that you saved earlier. Can be repeated.")
    ] = None,
    save_head: Annotated[
        Path | None, typer.Option(help="Write the head to this file, unless the audit log has a fault.")
    ] = None,
    audit_only: Annotated[bool, typer.Option("--audit-only", help="Check only the audit log.")] = False,
) -> None:
    """Check that the stored history is consistent, and that nobody has changed the audit log.

    This replays every conversation's events, and compares the result with the stored state. It also checks the audit
    log's chain, and prints its head. Keep the head outside the database.
    """
    start_existing()
    faults = _verify_audit_log(head or [], save_head)
    if not audit_only:
        faults += _verify_conversations()
    raise typer.Exit(1 if faults else 0)


def _verify_conversations() -> int:
    from handrail_server.runs.models import Conversation
    from handrail_server.runs.verify import verify_conversation

    ids = list(Conversation.objects.order_by("id").values_list("id", flat=True))
    damaged = 0
    for id in output.progress(ids, "Verifying", transient=True):
        faults = verify_conversation(id)
        damaged += bool(faults)
        for fault in faults:
            output.result(fault)
    output.note(f"Conversations checked: {len(ids)}. With faults: {damaged}.")
    return damaged


def _verify_audit_log(saved_heads: list[str], head_file: Path | None) -> int:
    from handrail_server.tenants.audit_chain import verification

    heads = [verification.parse_head(text) for text in saved_heads]
    check = verification.ChainCheck()
    faults, count = check.faults(), 0
    for text in islice(faults, _AUDIT_FAULTS_SHOWN):
        output.result(text)
        count += 1
    count += sum(1 for _ in faults)
    is_intact = count == 0
    for head in heads:
        if fault := verification.fault_of_saved_head(head):
            output.result(fault)
            count += 1
        elif is_intact:
            output.note(f"The saved head at position {head.position} holds.")
    output.note(
        f"Audit entries checked: {check.head.position}. Erased: {check.erased}. Deleted by Handrail: {check.deleted}. "
        f"Faults: {count}."
    )
    _report_unproven(check)
    if check.head.position:
        output.note(f"Head of the audit log: {check.head}")
    if head_file and not count:
        _save_head(check, head_file)
    return count


def _save_head(check: "ChainCheck", file: Path) -> None:
    from handrail_server.tenants.base.errors import Conflict

    if not check.head.position:
        raise Conflict("No audit entry has been chained yet, so there is no head to save. Start the server first.")
    try:
        file.write_text(f"{check.head}\n")
    except OSError as error:
        raise Conflict(f"Can't write {file}: {error.strerror}.") from None


def _report_unproven(check: "ChainCheck") -> None:
    """These are no faults, because a stopped server causes them too."""
    from handrail_server.tenants.models import AuditEntry

    unchained = AuditEntry.objects.filter(position=None).order_by("id").values_list("id", flat=True)
    if first := unchained.first():
        output.note(f"Not chained yet: {unchained.count()}, from entry {first}. A running server chains them.")
    if check.late:
        output.note(f"Chained late: {check.late}. These were written while no server ran, or were backdated:")
        if earlier := check.late - sum(span.entries for span in check.late_spans):
            output.note(f"  {earlier} before the following")
        for span in check.late_spans:
            output.note(f"  {span.entries} from entry {span.first_entry_id}, on {span.chained_at:%Y-%m-%d %H:%M} UTC")
