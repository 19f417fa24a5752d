"""For tests that need a program, such as Chromium or nginx."""

import os

import pytest


def need(found, advice):
    """Returns `found` if it is true. Otherwise skips the test with `advice`, or fails it if CI is set."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(advice)
    return found
