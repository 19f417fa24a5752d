"""What can be checked of the deployment without a Docker engine."""

import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from ruamel.yaml import YAML

from handrail_server.workers.node import DRAIN_SECONDS
from tests.serving.deploy.nginx import DEPLOY
from tests.support.needs import need

ROOT = DEPLOY.parent
SERVICES = YAML(typ="safe").load(DEPLOY / "compose.yaml")["services"]
FLY = tomllib.loads((DEPLOY / "fly.toml").read_text())


@pytest.mark.parametrize("given", [SERVICES["node1"]["environment"], FLY["env"]], ids=["compose", "fly"])
def test_djangos_checks_for_deployment_pass_on_new_secrets(tmp_path, given):
    need(shutil.which("openssl"), "Install openssl to test deploy/make-env.")
    make_env = [shutil.copy(DEPLOY / "make-env", tmp_path), "https://agents.example.com"]
    subprocess.run(make_env, check=True, capture_output=True)
    assert subprocess.run(make_env, capture_output=True).returncode == 1
    made = dict(line.split("=", 1) for line in (tmp_path / ".env").read_text().splitlines())
    filled = {name: re.sub(r"\$\{(\w+):\?.*?\}", lambda found: made[found[1]], text) for name, text in given.items()}
    env = os.environ | made | filled | {"DJANGO_SETTINGS_MODULE": "handrail_server.dashboard.settings"}
    env["HANDRAIL_DATABASE_URL"] = ""  # Its host exists only inside compose.
    command = [sys.executable, ROOT / "manage.py", "check", "--deploy", "--fail-level", "WARNING"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("System check identified no issues (2 silenced).\n", "")


def test_the_files_agree_with_each_other_and_with_the_drain():
    addresses = {name: SERVICES[name]["networks"]["front"]["ipv4_address"] for name in ("node1", "node2", "proxy")}
    upstreams = re.findall(r"server ([\d.]+):8000", (DEPLOY / "nginx.conf").read_text())
    assert upstreams == [addresses["node1"], addresses["node2"]]
    assert SERVICES["node2"]["environment"]["HANDRAIL_TRUSTED_PROXIES"] == addresses["proxy"]
    assert min(FLY["kill_timeout"], int(SERVICES["node2"]["stop_grace_period"].removesuffix("s"))) > DRAIN_SECONDS + 10


def test_the_images_context_has_all_that_the_wheel_takes():
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    assert {f"!{folder}" for folder in build["only-include"]} <= set((ROOT / ".dockerignore").read_text().split())
