"""What the hosted worker guarantees about MCP without help from the node."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from handrail.wire import McpEndpoint, ToolTask
from handrail_server.workers.hosted.config import NetworkConfig
from handrail_server.workers.hosted.lazy_loader import LazyLoader
from handrail_server.workers.hosted.mcp.service import McpService


def test_the_hosted_worker_starts_without_importing_mcp():
    code = "import sys, handrail_server.workers.hosted.main; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_private_address_is_refused_unless_the_installation_allows_it(remote):
    task = ToolTask("t", "charge", {}, 1, 1, "key", "acme", "", {}, mcp_server=McpEndpoint("crm", remote.url, 30))

    with ThreadPoolExecutor(1) as thread:  # A browser test may have left a loop running on this thread.
        service = McpService(LazyLoader(NetworkConfig(allow_private=False)))
        failure = thread.submit(asyncio.run, service.serve_tool(task)).result()

    assert "The call did not run." in failure.error
    assert "HANDRAIL_ALLOW_PRIVATE_URLS" in failure.error
    assert remote.headers == []
