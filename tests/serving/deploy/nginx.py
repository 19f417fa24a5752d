"""Runs deploy/nginx.conf under the real nginx, changed only to use loopback addresses and a temporary folder."""

import os
import shutil
import socket
import ssl
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.needs import need
from tests.support.waiting import until

DEPLOY = Path(__file__).parents[3] / "deploy"


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def _certify(folder):
    subject = ["-subj", "/CN=handrail", "-addext", "subjectAltName=IP:127.0.0.1"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "privkey.pem"]
    command = ["openssl", "req", "-x509", *key, *subject, "-out", "fullchain.pem"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return ssl.create_default_context(cafile=folder / "fullchain.pem")


@contextmanager
def nginx(folder, http_port, https_port, node_ports):
    """Gives a TLS context that trusts this nginx. Everything that nginx logs goes to the file `log` in `folder`."""
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    need(program and shutil.which("openssl"), "Install nginx and openssl to test the proxy's configuration.")
    folder.mkdir()
    tls = _certify(folder)
    spools = " ".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    text = (DEPLOY / "nginx.conf").read_text()
    for theirs, ours in {
        "listen 80;": f"listen 127.0.0.1:{http_port};",
        "listen 443 ": f"listen 127.0.0.1:{https_port} ",
        "172.28.0.11:8000": f"127.0.0.1:{node_ports[0]}",
        "172.28.0.12:8000": f"127.0.0.1:{node_ports[1]}",
        "/etc/nginx/certs": str(folder),
        "/run/nginx.pid": "nginx.pid",
        "\nhttp {": f"\nhttp {{ {spools}",
    }.items():
        assert theirs in text
        text = text.replace(theirs, ours)
    (folder / "nginx.conf").write_text(text)
    # Without a master process, nginx stays this user, who is the only one that can enter the folder.
    command = [program, "-p", folder, "-c", "nginx.conf", "-e", "stderr", "-g", "daemon off; master_process off;"]
    with open(folder / "log", "a") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            until(lambda: (folder / "nginx.pid").exists() or process.poll() is not None)
            assert process.poll() is None, (folder / "log").read_text()
            yield tls
        finally:
            process.kill()
