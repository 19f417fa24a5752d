"""Tests wait on conditions, never for a fixed time."""

import time


def until(condition, seconds=30):
    """Calls `condition` until it returns something true, and returns that. Fails after `seconds`."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"still {value!r} after {seconds} s"
        time.sleep(min(0.02 + waited / 20, 0.1))  # Polling takes processor time from the work that is awaited.
    return value
