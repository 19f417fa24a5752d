"""`handrail init`, which creates a starter project."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from django.conf import settings
from django.db import transaction

from handrail.providers import SCRIPTED, clouds
from handrail_server.dashboard import environment
from handrail_server.dashboard.cli import output
from handrail_server.dashboard.cli.remote import ADMIN_KEY_FILE
from handrail_server.dashboard.cli.startup import start
from handrail_server.dashboard.model_presets import INIT_PRESETS, Preset, preset_named
from handrail_server.tenants.base.errors import Invalid, RequestError

_FILES = ("agents.yaml", "agents.schema.json", "worker.py", "worker.key", ADMIN_KEY_FILE)
_PROVIDERS = ", ".join(INIT_PRESETS)
_OPTION_OF_FIELD = {
    "slug": "--tenant",
    "model_id": "--model",
    "base_url": "--base-url",
    "api": "--api",
    "region": "--region",
    "project": "--project",
    "deployment": "--deployment",
    "api_version": "--api-version",
    "credential": "The key",
    "context_tokens": "--context-tokens",
    "secret": "The API key",
}
"""What the user typed each field as, so that an error names the option and not the field."""
_GITIGNORE_LINES = "\n*.key\n*.db\nhandrail-data/\n"
_FREE = {"input_usd_per_mtok": 0, "output_usd_per_mtok": 0}
"""A model without prices can't run under a budget."""
_SCRIPT = [
    {
        "when": "remember",
        "steps": [{"calls": [{"name": "add_note", "arguments": {"text": "{input}"}}]}, {"say": "{result}"}],
    },
    {"steps": [{"calls": [{"name": "read_notes"}]}, {"say": "Your notes: {result}"}]},
]


def init(
    folder: Annotated[Path, typer.Argument(help="The folder. It is created if it doesn't exist.")] = Path(),
    tenant: Annotated[str, typer.Option(metavar="SLUG", help="The tenant to create.")] = "main",
    provider: Annotated[str | None, typer.Option(metavar="NAME", help=f"One of {_PROVIDERS}.")] = None,
    model: Annotated[str | None, typer.Option(metavar="ID", help="The provider's id for the model.")] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="Replaces the provider's usual URL.")] = None,
    context_tokens: Annotated[int | None, typer.Option(help="The context window. Required for Ollama.")] = None,
    key_stdin: Annotated[bool, typer.Option("--key-stdin", help="Read the API key or key file from stdin.")] = False,
    api: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which of OpenAI's two APIs to use: chat or responses.")
    ] = None,
    region: Annotated[str | None, typer.Option(metavar="NAME", help="The region, for Bedrock and Vertex AI.")] = None,
    project: Annotated[str | None, typer.Option(metavar="ID", help="The project, for Vertex AI.")] = None,
    deployment: Annotated[str | None, typer.Option(metavar="NAME", help="The deployment, for Azure.")] = None,
    api_version: Annotated[str | None, typer.Option(metavar="DATE", help="A dated API version, for Azure.")] = None,
) -> None:
    """Create a starter project in a folder.

    This creates a tenant, a model, API keys, agents.yaml and worker.py. It asks for any option that it needs and that
    you leave out.
    """
    if taken := [name for name in _FILES if (folder / name).exists()]:
        raise RequestError(f"{folder / taken[0]} exists, and nothing is overwritten. Name another folder.")
    name = provider
    while (preset := preset_named(name or "")) is None:
        if provider:
            raise typer.BadParameter(f"choose from {_PROVIDERS}", param_hint="--provider")
        name = _ask(f"Provider ({_PROVIDERS})", "--provider", "ollama")
    entry = _model_entry(preset, model, base_url, context_tokens)
    if preset.provider == clouds.BEDROCK and not (region or base_url):
        region = _ask("AWS region", "--region", "us-east-1")
    if preset.provider == clouds.AZURE and not (deployment or model):
        deployment = _ask("Deployment", "--deployment", entry["model_id"])
    chosen = {"api": api, "region": region, "project": project, "deployment": deployment, "api_version": api_version}
    entry |= {key: value for key, value in chosen.items() if value}
    secret = sys.stdin.read() if key_stdin else None
    if secret is None and preset.provider == clouds.VERTEX:
        secret = _ask_for_vertex_key()
    elif secret is None and preset.needs_key:
        secret = _ask(f"{preset.label} API key", "--key-stdin", hidden=True)
    elif secret is None and preset.offers_key and sys.stdin.isatty():
        secret = typer.prompt("API key, or Enter for none", "", hide_input=True, show_default=False, err=True) or None
    try:
        _create(folder, tenant, entry | ({} if secret is None else {"credential": "provider"}), secret)
    except Invalid as invalid:
        faults = {_OPTION_OF_FIELD.get(key.rpartition(".")[2], key): texts for key, texts in invalid.fields.items()}
        raise Invalid(faults) from None

    python = "python" if shutil.which("python") == sys.executable else shlex.quote(sys.executable)
    where = f" in {folder}" if folder != Path() else ""
    output.result(
        f"Created the tenant '{tenant}' and the agent 'assistant'.\n"
        f"Run each of these{where}, in a terminal of its own:\n\n"
        f"  handrail serve\n  {python} worker.py\n  handrail chat assistant\n\n"
        'Say "Remember to water the plants". Then make it yours: edit worker.py and start it again, or\n'
        f"edit agents.yaml and run `handrail apply agents.yaml --tenant {tenant}`."
    )


def _ask(question: str, flag: str, default: str | None = None, *, hidden: bool = False) -> str:
    if not sys.stdin.isatty():
        raise typer.BadParameter("it is needed, and there is no terminal to ask in", param_hint=flag)
    return str(typer.prompt(question, default=default or None, hide_input=hidden, err=True))


def _ask_for_vertex_key() -> str:
    typed = _ask("The path of a service account's .json key file, or an API key", "--key-stdin", hidden=True).strip()
    if not typed.endswith(".json"):
        return typed
    try:
        return Path(typed).expanduser().read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise RequestError(f"{typed} can't be read: {error.strerror}.") from None


def _model_entry(preset: Preset, model: str | None, base_url: str | None, window: int | None) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": "main", "provider": preset.provider, "default": True}
    if preset.provider == SCRIPTED:
        return entry | {"script": _SCRIPT} | _FREE
    entry["model_id"] = model or _ask("Model", "--model", preset.example)
    if url := base_url or preset.base_url or (preset.needs_url and _ask("Base URL", "--base-url")):
        entry["base_url"] = url
    if window is None and preset.needs_window:
        typed = _ask("Its context window, as `ollama ps` shows it", "--context-tokens", "4096").strip()
        if not typed.isdecimal():
            raise typer.BadParameter("the window must be a whole number of tokens, such as 4096")
        window = int(typed)
    entry |= {} if window is None else {"context_tokens": window}
    return entry | (_FREE if preset.is_local else {})


def _create(folder: Path, slug: str, model: dict[str, Any], secret: str | None) -> None:
    """Create the tenant and write the files.

    A failure rolls back the database and deletes the files, so that the same command can be run again.
    """
    if not environment.variable("HANDRAIL_DATA_DIR"):
        # This is where `handrail serve` will look when it is run in the folder.
        os.environ["HANDRAIL_DATA_DIR"] = str(folder / "handrail-data")
    start(migrate=True)
    from handrail_server.agents.files.apply import apply_document
    from handrail_server.agents.files.schema import json_schema
    from handrail_server.agents.yaml_text import read_yaml, write_yaml
    from handrail_server.runs.engine.tools.registry import BUILTINS
    from handrail_server.tenants import tenancy
    from handrail_server.tenants.keys import api_keys
    from handrail_server.tenants.vault import credentials, node_key_check

    starter = settings.ASSETS_DIR / "examples" / "starter"
    agents = (starter / "agents.yaml").read_text()
    document = f"# yaml-language-server: $schema=agents.schema.json\n\n{agents}\n{write_yaml({'models': [model]})}"
    written: list[Path] = []
    try:
        with transaction.atomic():
            actor = tenancy.command_line_actor(tenancy.create_tenant(slug).slug)
            if secret is not None:
                node_key_check.require_nodes_can_decrypt()
                credentials.create_credential(actor, model["credential"], secret)
            apply_document(actor, read_yaml(document), BUILTINS)
            texts = [document, json.dumps(json_schema(), indent=2), (starter / "worker.py").read_text()]
            texts += [api_keys.create_key(actor, role, role)[1] + "\n" for role in ("worker", "admin")]
            folder.mkdir(parents=True, exist_ok=True)
            for name, text in zip(_FILES, texts, strict=True):
                (path := folder / name).touch(0o600 if name.endswith(".key") else 0o666, exist_ok=False)
                written.append(path)
                path.write_text(text, encoding="utf-8")
            with (folder / ".gitignore").open("a") as ignored:
                ignored.write(_GITIGNORE_LINES)
    except BaseException:
        for path in written:
            path.unlink()
        raise
