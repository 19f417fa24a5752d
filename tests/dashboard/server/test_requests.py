"""What the server adds to Django's ASGI handler, seen from a real connection."""

import contextlib
import json
import socket
from urllib.parse import urlsplit

import httpx2
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.waiting import until

pytestmark = pytest.mark.database


def test_a_sender_that_hangs_up_without_waiting_for_the_reply_is_still_served(api):
    hook, server = api.post("/hooks", agent_id=api.agent(), name="in")["path"], urlsplit(api.url)
    for order in range(10):
        body = json.dumps({"order": order})
        head = f"POST {hook} HTTP/1.1\r\nHost: {server.netloc}\r\nContent-Type: application/json"
        with socket.create_connection((server.hostname, server.port)) as sender:
            sender.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    until(lambda: len(api.get("/runs")) == 10)


def test_open_streams_hold_neither_a_thread_nor_a_database_connection(api):
    """A tenant can have 24 of the threads for reads, and 4 of their connections."""
    run_id = api.send(api.agent())
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(api.http.stream("GET", f"/runs/{run_id}/stream")) for _ in range(30)]
        assert {stream.status_code for stream in streams} == {200}
        assert api.get(f"/runs/{run_id}")["id"] == run_id


def test_a_client_cannot_move_the_servers_links_with_daphnes_own_header(node):
    with httpx2.Client(trust_env=False, headers={"Daphne-Root-Path": "/elsewhere"}) as browser:
        page = browser.get(f"{node.url}/sign-in")
    assert (page.status_code, "/elsewhere" in page.text) == (200, False)


def test_a_socket_at_an_unknown_path_is_refused(node):
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"{node.url.replace('http', 'ws')}/nowhere", proxy=None)
