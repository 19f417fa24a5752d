"""Uploading, downloading, expiring and deleting files."""

import dataclasses
import random

import pytest

from handrail.wire import MIB
from handrail_server.runs.files import storage
from handrail_server.runs.models import File, FileChunk
from handrail_server.runs.verify import verify_conversation
from tests.support.files import pdf, picture, upload, zipped

pytestmark = pytest.mark.database


def is_stored(id):
    return File.objects.filter(id=id).exists() or FileChunk.objects.filter(file_id=id).exists()


def test_the_largest_file_comes_back_whole_and_a_larger_one_is_refused(api):
    content = random.Random(1).randbytes(32 * MIB)
    file = upload(api, "big.bin", content)
    assert file == {"id": file["id"], "name": "big.bin", "media_type": "application/octet-stream", "size": 32 * MIB}
    assert api.get(f"/files/{file['id']}") == file
    assert api.http.get(f"/files/{file['id']}/content").content == content
    for extra in (1, MIB):
        assert "32 MiB" in upload(api, "big.bin", content + b"x" * extra, 413)["error"]
    api.delete(f"/files/{file['id']}")
    assert not is_stored(file["id"])


def test_an_upload_and_its_deletion_are_audited_once_and_without_the_name(api):
    upload(api, "empty.txt", b"", 422)
    id, _ = (upload(api, "Ann Lee.txt", b"Notes", headers={"Idempotency-Key": "k"})["id"] for _ in range(2))
    api.delete(f"/files/{id}")
    facts = (f"file:{id}", {"media_type": "text/plain", "size": 5})
    logged = [(each["action"], each["target"], each["details"]) for each in api.get("/audit", action="file.*")]
    assert logged == [("file.delete", *facts), ("file.upload", *facts)]


def test_bad_uploads_are_refused_with_their_cause(api):
    assert upload(api, "a.txt", b"", 422)["error"] == {"file": ["'a.txt' is empty"]}
    assert "is missing" in api.post("/files", 422, file="x")["error"]["file"][0]
    two = [("file", ("a.txt", b"a")), ("file", ("b.txt", b"b"))]
    assert "other files" in api.request("POST", "/files", 422, files=two)["error"]["file"][0]
    assert "malformed" in api.request("POST", "/files", 400, headers={"Content-Type": "multipart/form-data"})["error"]


@pytest.mark.parametrize(
    ("name", "content", "declared", "found", "served"),
    [
        ("photo.txt", picture("JPEG"), "text/plain", "image/jpeg", "image/jpeg"),
        ("scan", pdf(), "application/octet-stream", "application/pdf", "application/pdf"),
        ("ROWS.CSV", b"a;b\r\n", "application/vnd.ms-excel", "text/csv", "text/csv"),
        ("fake.png", b"<script>", "image/png", "application/octet-stream", "application/octet-stream"),
        ("cut.png", picture()[:60], "image/png", "image/png", "image/png"),
        ("colours.log", b"\x1b[31mred\x1b[0m\n", "text/plain", "text/plain", "text/plain"),
        ("rows.csv.gz", b"\x1f\x8b", "application/gzip", "application/gzip", "application/octet-stream"),
        ("README", b"Read me", "application/octet-stream", "text/plain", "text/plain"),
        ("main.go", b"package main", "application/octet-stream", "text/plain", "text/plain"),
        ("core", zipped(), "application/octet-stream", "application/octet-stream", "application/octet-stream"),
        ("page.html", b"<script>", "text/html", "text/html", "text/plain"),
        ("art.svg", b"<svg/>", "image/svg+xml", "image/svg+xml", "application/octet-stream"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_gets_its_true_type_and_is_never_active_content(api, name, content, declared, found, served):
    file = upload(api, name, content, type=declared)
    headers = api.http.get(f"/files/{file['id']}/content").headers
    assert (file["media_type"], headers["Content-Type"]) == (found, served)
    assert headers["Content-Disposition"].startswith("attachment")
    assert "sandbox" in headers["Content-Security-Policy"]


def test_a_name_is_safe_in_a_header(api):
    file = upload(api, '../März "1"\u202e.txt', b"x")
    assert file["name"] == 'März "1".txt'
    disposition = api.http.get(f"/files/{file['id']}/content").headers["Content-Disposition"]
    assert disposition == "attachment; filename*=utf-8''M%C3%A4rz%20%221%22.txt"


def test_a_repeated_upload_is_stored_once(api):
    once = {"headers": {"Idempotency-Key": "k"}}
    assert upload(api, "a.txt", b"a", **once) == upload(api, "a.txt", b"a", **once)


def test_another_tenants_file_is_unknown(api, api_as, outsider):
    id = upload(api_as(outsider), "theirs.txt", b"Secret")["id"]
    refusal = api.post(f"/agents/{api.agent()}/messages", 422, content="Read it", files=[id])
    assert "no file with that id" in refusal["error"]["files"][0]
    assert api.get("/runs") == []


def test_unattached_uploads_are_bounded_and_expire(api, admin, settings, pass_time):
    settings.LIMITS = dataclasses.replace(settings.LIMITS, unattached_files=2)
    attached, forgotten = (upload(api, "a.txt", b"a")["id"] for _ in range(2))
    assert "HANDRAIL_MAX_UNATTACHED_FILES=2" in upload(api, "a.txt", b"a", 413)["error"]
    api.send(agent := api.agent(), files=[attached])
    upload(api, "a.txt", b"a")
    assert "belongs to a conversation" in api.delete(f"/files/{attached}", 409)["error"]

    pass_time(25 * 3600)

    api.post(f"/agents/{agent}/messages", 422, content="Late", files=[forgotten])
    storage.purge_expired(admin.tenant.id)
    assert (is_stored(attached), is_stored(forgotten)) == (True, False)


def test_a_fork_keeps_its_files_until_it_is_deleted_too(api, model):
    id = upload(api, "a.png", picture())["id"]
    original = api.send(agent := api.agent(), files=[id], conversation_key="k")
    model.finishes()
    fork = api.post(f"/runs/{original}/fork", step=1, message="Look again")["run_id"]
    api.delete(f"/agents/{agent}/conversations/k")

    task = model.request()
    assert task["messages"][0]["files"][0]["shown"]
    assert api.http.get(f"/tasks/{task['task_id']}/files/{id}/content").content == picture()
    assert [(file["id"], file["source"]) for file in api.get(f"/runs/{fork}/files")] == [(id, "history")]
    model.say(task, "Done.")
    (conversation,) = api.get(f"/agents/{agent}/conversations")
    api.delete(f"/agents/{agent}/conversations/{conversation['key']}")
    assert not is_stored(id)


def test_verify_finds_a_damaged_file(api):
    id = upload(api, "a.txt", b"right")["id"]
    run = api.run(api.send(api.agent(), files=[id]))
    FileChunk.objects.filter(file_id=id).update(data=b"wrong")
    assert verify_conversation(run["conversation_id"]) == [f"run {run['id']}: its file {id} is damaged"]
    FileChunk.objects.filter(file_id=id).update(data=b"right")
