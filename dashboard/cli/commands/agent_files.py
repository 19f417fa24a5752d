"""`handrail apply`, `export` and `schema`."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from handrail.client import errors
from handrail_server.dashboard.cli import output, remote
from handrail_server.dashboard.cli.startup import start_existing
from handrail_server.tenants.base import errors as base_errors

if TYPE_CHECKING:
    from handrail_server.agents.files.reader import Document

Outcome = dict[str, Any]
"""As REST gives it, or with `errors` alone."""

_Tenant = Annotated[
    str | None, typer.Option("--tenant", metavar="SLUG", help="Its slug. With --url, a tenant's own key needs none.")
]
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_DONE = {"create": "created", "update": "updated", "unchanged": "unchanged"}
_TO_DO = {"create": "to create", "update": "to update", "unchanged": "unchanged"}


class Format(StrEnum):
    YAML = "yaml"
    JSON = "json"


def apply(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="YAML or JSON.")],
    tenant: _Tenant = None,
    all_tenants: Annotated[bool, typer.Option("--all-tenants", help="Each tenant in turn, each by itself.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the differences, and change nothing.")] = False,
    url: remote.Url = None,
    as_json: output.AsJson = False,
) -> None:
    """Create or change the agents, policies, models and skills that the files name: all of them, or none."""
    if (all_tenants and tenant) or not (all_tenants or tenant or url):
        raise typer.BadParameter("give either --tenant SLUG or --all-tenants")
    remote.start_without_data() if url else start_existing()
    from handrail_server.agents.files.reader import read_files

    document = read_files(files)
    for warning in document.warnings:
        output.note(f"Warning: {warning}")
    if "dry_run" in document.data:
        raise base_errors.RequestError(document.explain({"dry_run": ["is no key of a file. Use --dry-run."]})[0])
    list_slugs, apply_to = _through_rest(url, document, dry_run) if url else _here(document, dry_run)
    if not dry_run and "policy" in document.data and _is_at_terminal():
        _, rehearse = _through_rest(url, document, True) if url else _here(document, True)
        _confirm_lifted_limits(document, rehearse, list_slugs() if all_tenants else [tenant])
    if all_tenants:
        _apply_to_all(list_slugs(), lambda slug: _tried(document, apply_to, slug, (Exception,)), as_json)
        return
    outcome = _tried(document, apply_to, tenant, ())
    for line in outcome.get("errors", ()):
        output.note(f"handrail: {line}")
    if "errors" in outcome:
        raise typer.Exit(1)
    for warning in outcome["warnings"]:
        output.note(f"Warning: {warning}")
    output.result(json.dumps(outcome, indent=2)) if as_json else _show(outcome)
    output.note(f"{_tally(outcome).capitalize()}.{' Nothing was saved.' if dry_run else ''}")


def export(
    tenant: _Tenant = None,
    format: Annotated[Format, typer.Option("--format", case_sensitive=False)] = Format.YAML,
    url: remote.Url = None,
) -> None:
    """Print a tenant's agents, policies, models and skills, as `apply` reads them. It holds no secret."""
    from handrail_server.agents.yaml_text import write_yaml

    if url:
        with remote.connect(url, tenant=tenant) as client:
            document = client.export()
    elif tenant:
        start_existing()
        from handrail_server.agents.files import export as file_export
        from handrail_server.tenants import tenancy

        document = file_export.export_document(tenancy.command_line_actor(tenant))
    else:
        raise typer.BadParameter("give --tenant SLUG")
    text = write_yaml(document) if format is Format.YAML else json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    typer.echo(text.encode(), nl=False)  # As UTF-8, whatever the terminal's encoding.


def schema() -> None:
    """Print the JSON Schema of agent files, for editors."""
    from handrail_server.agents.files.schema import json_schema

    output.result(json.dumps(json_schema(), indent=2))


_Way = tuple[Callable[[], list[str]], Callable[[Any], Outcome]]


def _is_at_terminal() -> bool:
    return sys.stdin.isatty()


def _confirm_lifted_limits(
    document: "Document", rehearse: Callable[[Any], Outcome], slugs: Sequence[str | None]
) -> None:
    """Gives a person at a terminal the chance to stop. A script gets the warning with the others."""
    from handrail_server.agents.files.diff import DROPPED_LIMIT_WARNING

    outcomes = (_tried(document, rehearse, slug, (Exception,)) for slug in slugs)
    warnings = {
        text for outcome in outcomes for text in outcome.get("warnings", ()) if text.startswith(DROPPED_LIMIT_WARNING)
    }
    for warning in sorted(warnings):
        output.note(f"Warning: {warning}")
    if warnings:
        typer.confirm("Apply all the same?", abort=True, err=True)


def _here(document: "Document", dry_run: bool) -> _Way:
    from handrail_server.agents.files import apply as file_apply
    from handrail_server.runs.engine.tools.registry import BUILTINS
    from handrail_server.tenants import tenancy

    def apply_to(slug: str) -> Outcome:
        return file_apply.apply_document(
            tenancy.command_line_actor(slug), document.data, BUILTINS, dry_run=dry_run
        ).model_dump()

    return lambda: list(tenancy.list_tenants().values_list("slug", flat=True)), apply_to


def _through_rest(url: str, document: "Document", dry_run: bool) -> _Way:
    import msgspec

    client = remote.connect(url)
    return (
        lambda: [tenant.slug for tenant in client.list_tenants()],
        lambda slug: msgspec.to_builtins(client.for_tenant(slug).apply(document.data, dry_run=dry_run)),
    )


def _tried(
    document: "Document", apply_to: Callable[[Any], Outcome], slug: str | None, others: tuple[type[Exception], ...]
) -> Outcome:
    try:
        return apply_to(slug)
    except (base_errors.Invalid, errors.Invalid) as invalid:
        return {"errors": document.explain(invalid.fields) or [str(invalid)]}
    except others as error:
        return {"errors": [str(error)]}


def _apply_to_all(slugs: list[str], apply_to: Callable[[str], Outcome], as_json: bool) -> None:
    outcomes = {}
    try:
        for slug in output.progress(slugs, "Applying"):
            outcomes[slug] = apply_to(slug)
    finally:  # Also after Ctrl-C, since those before it have been changed.
        _report(outcomes, as_json)
    failed = sum("errors" in outcome for outcome in outcomes.values())
    output.note(f"{len(slugs) - failed} of {len(slugs)} tenants took the files.")
    if failed:
        raise typer.Exit(1)


def _report(outcomes: dict[str, Outcome], as_json: bool) -> None:
    for warning in dict.fromkeys(text for outcome in outcomes.values() for text in outcome.get("warnings", ())):
        output.note(f"Warning: {warning}")
    if as_json:
        output.result(json.dumps([{"tenant": slug, **outcome} for slug, outcome in outcomes.items()], indent=2))
        return
    for slug, outcome in outcomes.items():
        output.result(
            f"{slug}: failed: {'; '.join(outcome['errors'])}" if "errors" in outcome else f"{slug}: {_tally(outcome)}"
        )
        if outcome.get("dry_run"):
            _show(outcome)


def _show(outcome: Outcome) -> None:
    for change in (each for each in outcome["changes"] if each["action"] != "unchanged"):
        typer.secho(f"{change['action']} {change['kind']} {change['name']}", bold=True)
        for line in change["diff"].splitlines() if outcome["dry_run"] else ():
            typer.secho(f"  {output.without_controls(line)}", fg=_COLOURS.get(line[:1]))


def _tally(outcome: Outcome) -> str:
    counts, words = Counter(change["action"] for change in outcome["changes"]), _TO_DO if outcome["dry_run"] else _DONE
    return ", ".join(f"{counts[action]} {word}" for action, word in words.items() if counts[action]) or "nothing named"
