"""The commands, run as real processes. Each installation has its own data folder and database."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import typer
from cryptography.fernet import Fernet

from handrail_server.agents.yaml_text import read_yaml
from handrail_server.dashboard.cli.main import app
from tests.support import databases

PASSWORD = "plum-harbour-lantern"


class Installation:
    def __init__(self, folder, **variables):
        self.data = folder / "data"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("HANDRAIL_")}
        self.environment = {**inherited, "HANDRAIL_DATA_DIR": str(self.data), **variables}

    def python(self, *arguments, stdin=""):
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=self.environment, input=stdin, capture_output=True, text=True, timeout=120)

    def run(self, line, stdin=""):
        return self.python("-m", "handrail_server.dashboard.cli", *line.split(), stdin=stdin)

    def output(self, line, stdin=""):
        done = self.run(line, stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def error(self, line):
        done = self.run(line)
        assert (done.returncode != 0, done.stdout) == (True, "")
        [message] = done.stderr.splitlines()
        return message

    def side_by_side(self, *lines):
        with ThreadPoolExecutor() as threads:
            return list(threads.map(self.output, lines))

    def evaluate(self, code):
        done = self.python("-c", f"from handrail_server.dashboard.cli.startup import start; start(); {code}")
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


@pytest.fixture(scope="module", autouse=True)
def cached_bytecode(tmp_path_factory):
    """Where bytecode is turned off, each command would spend seconds compiling Django anew."""
    with pytest.MonkeyPatch.context() as patch:
        if os.environ.get("PYTHONDONTWRITEBYTECODE"):
            patch.delenv("PYTHONDONTWRITEBYTECODE")
            patch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.mktemp("bytecode")))
        yield


@pytest.fixture(scope="module")
def handrail(tmp_path_factory):
    """A new installation whose first commands ran at the same moment, so that they raced to migrate it."""
    with databases.created(databases.unused_url()) if databases.POSTGRES else contextlib.nullcontext("") as url:
        variables = {"HANDRAIL_DATABASE_URL": url, "HANDRAIL_PUBLIC_URL": "https://agents.example.com"}
        installation = Installation(tmp_path_factory.mktemp("installation"), **variables)
        if url:
            assert "Run `handrail migrate`" in installation.error("tenant list")
            installation.side_by_side("migrate", "migrate")
        installation.side_by_side("tenant create acme", "tenant create acme-corp")
        yield installation


def test_first_commands_at_the_same_moment_both_succeed(handrail):
    assert [tenant["slug"] for tenant in json.loads(handrail.output("tenant list --json"))] == ["acme", "acme-corp"]


def test_a_key_is_printed_alone_and_can_be_listed_and_revoked(handrail):
    secret = handrail.output("key create --tenant acme --role client --name ci")
    handrail.output("key revoke 1 --tenant acme")

    [key] = json.loads(handrail.output("key list --tenant acme --json"))
    assert re.fullmatch(r"hr_[\w-]{43}\n", secret)
    assert (key["name"], key["role"], key["last_four"]) == ("ci", "client", secret.strip()[-4:])
    assert key["revoked_at"]
    assert "no agent 'desk'" in handrail.error("key create --tenant acme --agent desk")


def test_users_get_a_password_from_stdin_or_else_a_link(handrail):
    assert (
        handrail.output("user create Ada@example.com --tenant acme --role admin --password-stdin", f"{PASSWORD}\n")
        == ""
    )
    bobs_link, adas_link = handrail.side_by_side(
        "user create bob@example.com --tenant acme-corp --role viewer", "user link ADA@example.com"
    )

    tokens = [link.strip().removeprefix("https://agents.example.com/welcome/") for link in (adas_link, bobs_link)]
    signed_in = handrail.evaluate(
        "from handrail_server.tenants.accounts.sign_in_links import use_link; "
        f"print([(user.email, user.check_password({PASSWORD!r})) for user in map(use_link, {tokens})])"
    )
    assert signed_in == "[('ada@example.com', True), ('bob@example.com', False)]"
    assert [line.split()[:3] for line in handrail.output("user list").splitlines()] == [
        ["EMAIL", "TENANT", "ROLE"],
        ["ada@example.com", "acme", "admin"],
        ["bob@example.com", "acme-corp", "viewer"],
    ]


def test_several_files_are_tried_applied_and_exported_as_yaml_or_json(handrail, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.yaml").write_text(f"agents:\n  - name: {name}\n")
    apply = f"apply {tmp_path}/a.yaml {tmp_path}/b.yaml --tenant acme"

    assert "+name: b" in handrail.output(f"{apply} --dry-run")
    assert handrail.output(apply) == "create agent a\ncreate agent b\n"

    as_yaml, as_json = handrail.side_by_side("export --tenant acme", "export --tenant acme --format json")
    assert "- name: a\n" in as_yaml
    assert read_yaml(as_yaml) == json.loads(as_json)


def test_every_list_takes_json_and_serve_listens_on_this_machine_alone_unless_told():
    commands = typer.main.get_command(app).commands
    lists = {
        name: group.commands["list"] for name, group in commands.items() if "list" in getattr(group, "commands", ())
    }

    assert lists.keys() >= {"tenant", "user", "key", "skill"}
    assert all(any("--json" in option.opts for option in command.params) for command in lists.values())
    defaults = {option.name: option.default for option in commands["serve"].params}
    assert defaults == {"host": "127.0.0.1", "port": 8000, "demo": False}


def test_secrets_are_generated_for_the_owner_alone_in_a_folder_here_unless_they_are_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    secrets = "from django.conf import settings; print(settings.SECRET_KEY, *settings.VAULT_KEYS)"
    data = tmp_path / "handrail-data"

    generated = Installation(tmp_path, HANDRAIL_DATA_DIR="").evaluate(secrets)
    assert generated.split() == [(data / name).read_text() for name in ("secret-key", "vault-keys")]
    assert (data / "handrail.sqlite3").stat().st_size
    assert [path.name for path in (data, *data.iterdir()) if path.stat().st_mode & 0o077] == []

    given = {"HANDRAIL_SECRET_KEY": "ours", "HANDRAIL_VAULT_KEYS": Fernet.generate_key().decode()}
    assert Installation(tmp_path, HANDRAIL_DATA_DIR="", **given).evaluate(secrets).split() == list(given.values())


def test_a_refusal_is_one_line(handrail):
    error = handrail.error("key create --tenant acmee --role admin")

    assert error == "handrail: There is no tenant 'acmee'. Did you mean 'acme'?"


def test_help_the_version_and_a_usage_error_create_no_data_folder(tmp_path):
    handrail = Installation(tmp_path)

    assert "--password-stdin" in handrail.output("user create --help")
    assert re.fullmatch(r"handrail \d\S+\n", handrail.output("--version"))
    assert "Missing option '--tenant'" in handrail.error("user create a@example.com --role admin")
    assert not handrail.data.exists()


@pytest.mark.parametrize(
    ("setting", "value"), [("HANDRAIL_VAULT_KEYS", "nonsense"), ("HANDRAIL_PUBLIC_URL", "https://example.com?a=b")]
)
def test_a_bad_setting_is_named_in_one_line(tmp_path, setting, value):
    assert f"{setting} must " in Installation(tmp_path, **{setting: value}).error("migrate")


def test_a_fault_that_nothing_foresaw_is_one_line_too(tmp_path):
    handrail = Installation(tmp_path)
    handrail.data.mkdir()
    (handrail.data / "secret-key").write_bytes(b"\xff")

    assert re.fullmatch(r"handrail: Unexpected UnicodeDecodeError: .+ \(at .+:\d+\)", handrail.error("migrate"))


def test_a_damaged_database_is_one_line(tmp_path):
    handrail = Installation(tmp_path)
    handrail.data.mkdir()
    (handrail.data / "handrail.sqlite3").write_text("This is not a database. " * 100)

    assert "file is not a database" in handrail.error("tenant list")


def test_an_unreachable_database_is_one_line_without_its_password(tmp_path):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"postgresql://ada:{PASSWORD}@127.0.0.1:{not_listening.getsockname()[1]}/handrail"

        error = Installation(tmp_path, HANDRAIL_DATABASE_URL=url).error("tenant list")

    assert "refused" in error
    assert "HANDRAIL_DATABASE_URL" in error
    assert PASSWORD not in error
