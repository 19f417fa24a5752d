import contextlib
from dataclasses import replace

import pytest

from handrail.wire import FILES, REPLY_CONTROL
from handrail_server.dashboard.protocols.openai import reply_parts
from tests.openai_api.program import Program


@pytest.fixture
def model(connect):
    return connect(capabilities=["llm"], features=[REPLY_CONTROL, FILES])


@pytest.fixture
def agent(api):
    return api.agent("helper")


@pytest.fixture
def program_with(api):
    """A function that makes a `Program` with a new client key."""
    with contextlib.ExitStack() as stack:
        yield lambda **key: stack.enter_context(Program(api.url, api.post("/keys", role="client", **key)["key"]))


@pytest.fixture
def program(program_with, agent):
    return program_with()


@pytest.fixture
def hold(settings, monkeypatch):
    """A function that sets for how many seconds later requests are held. Silent runs are also checked more often."""
    monkeypatch.setattr(reply_parts, "_FIRST_CHECK_SECONDS", 0.02)

    def set_hold(seconds):
        settings.LIMITS = replace(settings.LIMITS, hold_seconds=seconds)

    return set_hold
