import pytest

SECRET = "sk-mcp-0123456789abcdefghij"


@pytest.fixture(scope="session")
def running():
    from tests.mcp.server import running_remote  # Importing `mcp` takes seconds, which collection shouldn't.

    with running_remote() as remote:
        yield remote


@pytest.fixture
def remote(running):
    """An MCP server with no tools yet."""
    running.reset()
    return running


@pytest.fixture
def add(api, remote):
    """A function that adds the `remote` server to the tenant."""
    return lambda expect=201, **more: api.post("/mcp-servers", expect, **{"name": "crm", "url": remote.url, **more})


@pytest.fixture
def credential(api):
    return api.post("/credentials", name="token", secret=SECRET)
