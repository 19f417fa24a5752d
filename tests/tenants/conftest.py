import secrets

import pytest


@pytest.fixture
def email():
    """Users belong to the whole installation, so each test needs an address of its own."""
    return f"ada-{secrets.token_hex(4)}@example.com"
