"""`handrail import`, which imports history from other systems."""

from collections import Counter
from typing import Annotated

import typer

from handrail_server.dashboard.cli import output
from handrail_server.dashboard.cli.commands.tenant import TenantSlug
from handrail_server.dashboard.cli.startup import start

app = typer.Typer(no_args_is_help=True, help="Import history from another system.")

_SOURCE = "A FileSystemStore's folder, a SQLiteStore's file, or a postgresql:// URL. It is not changed."


@app.command()
def tantra(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCE)],
    tenant: TenantSlug,
    schema: Annotated[str, typer.Option(metavar="NAME", help="The schema of a PostgresStore.")] = "tantra",
) -> None:
    """Import the journals of Tantra 1.0 or 1.1 as conversations.

    Running it again imports only what is new.
    """
    start()
    from handrail_server.integrations.tantra import stores, trees
    from handrail_server.integrations.tantra.importer import Outcome, import_tree, missing_agents
    from handrail_server.integrations.tantra.journal import DamagedJournal
    from handrail_server.tenants import tenancy

    actor = tenancy.command_line_actor(tenant)
    counts, damaged, runs = Counter[Outcome](), 0, 0
    names: set[str] = set()
    with stores.open_store(source, schema) as store:
        for tree in output.progress(trees.list_trees(store), "Importing"):
            try:
                sessions = trees.read_tree(store, tree, output.warn)
            except DamagedJournal as damage:
                output.note(f"Error: {damage}. The tree of session {tree[0].id} was left out.")
                damaged += 1
                continue
            counts[outcome := import_tree(actor, sessions)] += 1
            if outcome in (Outcome.IMPORTED, Outcome.UPDATED):
                names |= {session.agent for session in sessions}
                runs += sum(len(session.runs) for session in sessions)
            elif outcome is Outcome.DIVERGED:
                output.warn(f"Session {tree[0].id} has gone on both in Tantra and here, so it was not updated.")
    if removed := missing_agents(actor, names):
        advice = "To continue their conversations, create them and import again."
        output.note(f"These agents don't exist here, and are imported as removed: {', '.join(removed)}. {advice}")
    others = {outcome.name.capitalize(): counts[outcome] for outcome in Outcome if outcome is not Outcome.IMPORTED}
    rest = "".join(f" {label}: {count:,}." for label, count in (others | {"Damaged": damaged}).items() if count)
    output.result(f"Conversations imported: {counts[Outcome.IMPORTED]:,}.{rest} Runs written: {runs:,}.")
    raise typer.Exit(1 if damaged else 0)
