"""The files that a tool call names in its arguments, and those that its result brings."""

from collections.abc import Sequence
from typing import Any

from handrail.wire import FILE_FORMAT, FileRef, Tool, to_json
from handrail_server.runs.engine.calls.schema_positions import texts_with_format
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.events import files_in


def named_ids(tool: Tool, arguments: dict[str, Any]) -> list[str]:
    """The arguments that the tool's schema marks as the ids of files."""
    if FILE_FORMAT not in to_json(tool.input_schema):
        return []
    return texts_with_format(arguments, tool.input_schema, FILE_FORMAT)


def resolve(ctx: DecisionContext, ids: Sequence[str]) -> tuple[FileRef, ...]:
    """Those of the files that this conversation has."""
    found = ctx.world.files(ctx.state.id, ids[: ctx.world.limits.files_per_message]) if ids else {}
    if ctx.run.origin.is_direct:  # Its call starts in the decision that brings its files, before any row lists them.
        found = found | {file.id: file for _, event in ctx.events for file in files_in(event)}
    return tuple(found[id] for id in dict.fromkeys(ids) if id in found)


def id_error(ctx: DecisionContext, ids: Sequence[str]) -> str | None:
    """Another conversation's file gets the same error as one that doesn't exist."""
    if not ids:
        return None
    if len(ids) > ctx.world.limits.files_per_message:
        return f"it names {len(ids)} files, and {ctx.world.limits.describe('files_per_message')}."
    found = {file.id for file in resolve(ctx, ids)}
    if (unknown := next((id for id in ids if id not in found), None)) is None:
        return None
    # The list also reminds a model of ids that compaction has taken out of its history.
    known = ", ".join(f"{file.id} ({file.name})" for file in ctx.world.files(ctx.state.id, None).values())
    advice = f"Its newest files are: {known}." if known else "It has no files."
    return f"this conversation has no file with the id {unknown[:100]!r}. {advice}"


def of_result(ctx: DecisionContext, claimed: Sequence[FileRef]) -> tuple[tuple[FileRef, ...], str]:
    """The stored files that a result names, and a note for the model about any that are missing.

    Only the ids are taken from the worker. Each must be a new upload, or a file that the conversation already has.
    """
    ids = list(dict.fromkeys(file.id for file in claimed))
    kept = ids[: ctx.world.limits.files_per_message]
    found = ctx.world.uploads(kept) | ctx.world.files(ctx.state.id, kept)
    files = tuple(found[id] for id in kept if id in found)
    if len(files) == len(ids):
        return files, ""
    cause = "unknown or expired" if kept == ids else f"over {ctx.world.limits.describe('files_per_message')}"
    return files, f"\n\n[{len(ids) - len(files)} of the returned files are left out: {cause}.]"
