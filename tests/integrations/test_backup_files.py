"""Writing a backup file safely, and refusing one that is incomplete or damaged."""

import sqlite3
from contextlib import closing

import pytest

from handrail_server.integrations.backups import backup_file, databases
from handrail_server.integrations.backups.backup import back_up
from handrail_server.tenants.base.errors import Conflict


@pytest.fixture(scope="module")
def whole(database, tmp_path_factory):
    back_up(path := tmp_path_factory.mktemp("backups") / "whole?#.db")
    return path


def refusal_of(path):
    with pytest.raises(Conflict) as refused, backup_file.open_verified(path) as file, databases.migrated(file, "It"):
        pass
    return refused.value.message


def test_a_backup_is_private_and_replaces_only_another_and_only_when_told_to(whole, tmp_path):
    assert (whole.stat().st_mode & 0o777, list(whole.parent.iterdir())) == (0o600, [whole])
    (notes := tmp_path / "notes").write_text("Mine")
    for path, replace, cause in ((whole, False, "exists"), (notes, True, "exists"), (tmp_path, True, "is a folder")):
        with pytest.raises(Conflict, match=cause):
            back_up(path, replace=replace)
    with pytest.raises(Conflict, match=r"Can't write .* No such file or directory"):
        back_up(tmp_path / "nowhere" / "backup")
    assert (notes.read_text(), list(tmp_path.iterdir())) == ("Mine", [notes])


def test_what_is_not_a_whole_backup_of_this_release_is_refused(whole, tmp_path):
    content, path = whole.read_bytes(), tmp_path / "copy"
    assert "There is no file" in refusal_of(path)
    for damaged, why in (
        (b"", "is not a backup"),
        (content[:68] + bytes(4) + content[72:], "is not a backup"),
        (content[:-1], "is cut short"),
        (content[:8192] + bytes(len(content) - 8192), "is damaged"),
        (content.replace(b"0001_initial", b"0001_initiam", 1), "has changed since it was written"),
    ):
        path.write_bytes(damaged)
        assert why in refusal_of(path)
    path.write_bytes(content)
    with closing(sqlite3.connect(path)) as file, file:
        file.execute("INSERT INTO django_migrations (app, name, applied) VALUES ('runs', '9999_later', '')")
        file.execute("PRAGMA user_version = 0")
    assert "from a newer release of Handrail, with the migration runs.9999_later" in refusal_of(path)
