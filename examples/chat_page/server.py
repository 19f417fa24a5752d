"""The shop's side of the chat page: it serves the page, gives it a token, and runs the agent's refund tool.

It reads HANDRAIL_URL and HANDRAIL_KEY. The key is an admin's, because this one program also lists its origin and acts
as a worker. Your own server needs only a `client` key.
"""

import json
import os
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from handrail import Client, Worker

AGENT = "shop-help"

client, worker = Client(), Worker()


@worker.tool
def refund_order(order_id: str, euros: int) -> str:
    """Pay an order back to the customer."""
    return f"€{euros} for order {order_id} is on its way back to you."


class Site(SimpleHTTPRequestHandler):
    def do_POST(self) -> None:
        if self.path != "/token":
            self.send_error(404)
            return
        user = "ann"  # Take the user from your own sign-in, and never from the request's body.
        token = client.create_token(user, [AGENT], expires_in=900)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        url = f"{os.environ['HANDRAIL_URL'].rstrip('/')}/ag-ui/{AGENT}"
        self.wfile.write(json.dumps({"url": url, "token": token.token}).encode())


if __name__ == "__main__":
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 8001
    site = ThreadingHTTPServer(("127.0.0.1", port), partial(Site, directory=Path(__file__).parent / "page"))
    origin = f"http://127.0.0.1:{site.server_port}"
    client.set_origins(sorted({*client.list_origins(), origin}))
    threading.Thread(target=site.serve_forever, daemon=True).start()
    print(f"Open {origin}", flush=True)
    worker.run()
