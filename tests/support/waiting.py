"""Tests wait on conditions, never for a fixed time."""

import time


def until(condition, seconds=30):
    """The first truthy value that `condition` returns."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.02)
    return value
