"""The environments that `make test-clients` installs: one for each folder here that pins a client."""

import os
from pathlib import Path

from tests.support.needs import need

HERE = Path(__file__).parent

ENV = {
    "PATH": os.environ["PATH"],
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
"""For a client's process: no keys or proxies of the machine, and no traces, telemetry or checks for new versions."""


def python(client):
    """The command that starts the Python of a client's folder. `-P` keeps the script's neighbours off its path."""
    path = HERE / client / ".venv/bin/python"
    need(path.exists(), f"The client {client} is not installed. Run `make clients`.")
    return [str(path), "-P"]
