import pytest

from handrail_server.dashboard.live import run_follower


@pytest.fixture(autouse=True)
def hints_alone(monkeypatch):
    """With the timer out of the way, whatever arrives has come by a hint."""
    monkeypatch.setattr(run_follower, "LONGEST_GAP", 600)
