"""What a test needs from the machine. Its absence skips the test for users, and fails it in CI."""

import os

import pytest


def need(found, advice):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(advice)
    return found
