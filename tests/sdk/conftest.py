import pytest

from handrail import Worker


@pytest.fixture
def worker(api):
    return Worker(api.url, api.key)
