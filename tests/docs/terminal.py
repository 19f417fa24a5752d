"""The shell in which snippets run. Like a reader's shell, it keeps its variables and its folder between snippets.

Four guards keep a snippet from reaching any host but the test's own:

- The snippet's text may name no other address.
- PATH has only a few programs.
- Python loads `fence/sitecustomize.py`, which refuses other addresses.
- curl uses a proxy that forwards nothing.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from tests.docs.manual import ROOT
from tests.support.needs import need
from tests.support.waiting import until

_PROGRAMS = ("bash", "cat", "cp", "curl", "date", "env", "mkdir")
_PYTHON = f'#!/bin/sh\nexec "{sys.executable}" "$@"\n'
_HANDRAIL = '#!/bin/sh\n[ "$1" = serve ] && set -- "$@" --port 0\nexec python -m handrail_server.dashboard.cli "$@"\n'
# `export KEY=$(command)` hides the command's failure from `set -e`, but not from the trap.
_STRICT = """set -Eeuo pipefail; trap 'echo "Failed: $BASH_COMMAND" >&2; kill $$' ERR\n"""
_ADDRESS = re.compile(r"""\w+://[^\s"')]+|127\.[\d.]+:\d+""")


def address_of(url):
    return urlsplit(url if "://" in url else f"//{url}").netloc.rpartition("@")[2]


class Terminal:
    def __init__(self, home, dead_end):
        self.home, self.folder = home, home / "work"
        self.own = {address_of(dead_end)}
        """The addresses that snippets may reach, as host:port."""
        self._processes = []
        self.folder.mkdir()
        (programs := home / "bin").mkdir()
        for name in _PROGRAMS:
            (programs / name).symlink_to(need(shutil.which(name), f"The snippets need {name}."))
        for name, script in {"python": _PYTHON, "handrail": _HANDRAIL}.items():
            (programs / name).write_text(script)
            (programs / name).chmod(0o755)
        (home / ".curlrc").write_text(
            f"fail-with-body\nsilent\nshow-error\nmax-time = 60\nproxy = {dead_end}\nnoproxy = 127.0.0.1\n"
        )
        self.env = {
            "HOME": str(home),
            "PATH": str(programs),
            "PYTHONPATH": os.pathsep.join(map(str, (Path(__file__).parent / "fence", ROOT / "src", ROOT / "sdk"))),
            "PYTHONUTF8": "1",
            "HANDRAIL_OUTBOUND_PROXY": dead_end,
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def require_own_addresses(self, text):
        foreign = [url for url in _ADDRESS.findall(text) if address_of(url) not in self.own]
        assert not foreign, f"{foreign} is not the test's own. Give it a stand-in, or excuse the block."

    def run(self, script, *, typed="", stdin=None, is_up=lambda printed: False):
        """Returns the script's output once it has succeeded or, if it keeps running, once `is_up` is true."""
        self.require_own_addresses(script)
        out, err, keys, after = (self.home / f"{len(self._processes)}.{end}" for end in ("out", "err", "in", "env"))
        keys.write_text(typed)
        with out.open("w") as stdout, err.open("w") as stderr, keys.open() as keyboard:
            process = subprocess.Popen(
                [self.home / "bin/bash", "-c", f'{_STRICT}{script}\nenv -0 >"{after}"'],
                cwd=self.folder,
                env=self.env | {"OWN_ADDRESSES": " ".join(self.own)},
                stdin=stdin or keyboard,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        self._processes.append(process)
        until(lambda: process.poll() is not None or is_up(out.read_text()), 120)
        assert not process.returncode, f"{script}\n{out.read_text()}\n{err.read_text()}"
        if process.returncode == 0:
            self.env = dict(pair.split("=", 1) for pair in after.read_text().split("\0")[:-1])
            self.folder = Path(self.env["PWD"])
        return out.read_text()

    def stop(self):
        """Kills the scripts that are still running, with their child processes."""
        for process in self._processes:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
