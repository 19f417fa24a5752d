import pytest

from handrail_server.dashboard.streams import following


@pytest.fixture(autouse=True)
def hints_alone(monkeypatch):
    """With the timer out of the way, whatever arrives has come by a hint."""
    monkeypatch.setattr(following, "LONGEST_GAP", 600)
