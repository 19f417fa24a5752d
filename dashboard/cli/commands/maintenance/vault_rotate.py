"""`handrail vault`, which rotates the encryption key."""

import typer

from handrail_server.dashboard.cli import output, startup

app = typer.Typer(help="Manage the keys that encrypt stored secrets.", no_args_is_help=True)


@app.command()
def rotate() -> None:
    """Re-encrypt every stored secret with the first key in HANDRAIL_VAULT_KEYS."""
    startup.start_existing()
    from handrail_server.tenants.base import encryption
    from handrail_server.tenants.vault import node_key_check

    encryption.check_vault_keys()
    node_key_check.require_ready_for_rotation()
    if not (moved := encryption.reencrypt_all()):
        output.note("Every secret was under the first key already. If you meant another, put that one first.")
        return
    output.note(f"Secrets that moved to the first key: {moved}. All are now under it.")
    output.note(
        "You can remove the other keys in a day, if every node lists this key first. Older backups still need them."
    )
