"""Uploads that are damaged, or that are costly to parse."""

import io
import random
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from handrail.wire import MIB
from handrail_server.runs.files import inspection
from tests.support.files import pdf, picture, upload, zipped
from tests.support.waiting import until


def measured(kind, content):
    return inspection.measure(1, kind, io.BytesIO(content), len(content))


def saved(image, format):
    image.save(content := io.BytesIO(), format)
    return content.getvalue()


def test_the_run_says_which_files_could_not_be_decoded(api, model):
    noise = Image.frombytes("L", (100, 100), random.Random(1).randbytes(10_000))
    whole = {f"whole.{format}": saved(noise, format) for format in ("jpeg", "gif", "png", "webp")}
    unreadable = {
        **{name.replace("whole", "cut"): (content[:-2000], "damaged") for name, content in whole.items()},
        "vast.png": (saved(Image.new("1", (6001, 6000)), "png"), "over 36 million pixels"),
        "renamed.csv": (zipped(), "not recognised as text"),
        "scan.tiff": (saved(noise, "tiff"), "Save it as PNG or JPEG"),
    }
    contents = whole | {name: content for name, (content, _) in unreadable.items()}

    run_id = api.send(api.agent(), files=[upload(api, *each)["id"] for each in contents.items()])

    assert [file["name"] for file in model.request()["messages"][0]["files"] if file.get("shown")] == list(whole)
    reasons = {file["name"]: file["unread"] for file in api.get(f"/runs/{run_id}/files")}
    for name, (_, reason) in unreadable.items():
        assert reason in reasons[name]


def test_a_parser_is_stopped_at_the_time_limit_and_the_next_file_is_read(monkeypatch):
    jpeg = picture("JPEG")
    with monkeypatch.context() as patch:
        patch.setattr(inspection, "MAX_CPU_SECONDS", 0.02)
        assert measured("picture", jpeg[:2] + b"\xff\xe5\x00\x02" * 300_000 + jpeg[2:]) == 0

    assert measured("picture", jpeg[:2] + b"\xff\xe5\x00\x02" * 10 + jpeg[2:]) == 40 * 30


@pytest.mark.parametrize(("padding", "pages"), [(1, 1), (70 * MIB, 0)])
def test_a_parser_is_stopped_at_the_memory_limit(monkeypatch, padding, pages):
    monkeypatch.setattr(inspection, "MAX_MEMORY_BYTES", 150 * MIB)
    stream = zlib.compress(b"2 0 <</Type/Pages/Count 1/Kids[]>>" + bytes(padding), 1)
    without_xref = (
        b"%%PDF-1.5\n1 0 obj\n<</Type/Catalog/Pages 2 0 R>>\nendobj\n"
        b"3 0 obj\n<</Type/ObjStm/N 1/First 4/Filter/FlateDecode/Length %d>>\nstream\n%b\nendstream\nendobj\n"
        b"trailer\n<</Root 1 0 R>>\nstartxref\n1\n%%%%EOF\n"
    ) % (len(stream), stream)

    assert measured("pdf", without_xref) == pages


def test_an_upload_that_ends_early_does_not_disturb_the_next():
    with pytest.raises(EOFError):
        inspection.measure(1, "pdf", io.BytesIO(b"%PDF-"), 100)

    assert measured("pdf", pdf(pages=3)) == 3


def test_one_tenants_slow_files_leave_room_for_another_tenants():
    started, release = [], threading.Event()

    class Slow(io.BytesIO):
        def read(self, size):
            started.append(self)
            release.wait()
            return super().read(size)

    with ThreadPoolExecutor(7) as pool:
        try:
            slow = [pool.submit(inspection.measure, 1, "text", Slow(b"abc"), 3) for _ in range(6)]
            until(lambda: len(started) >= 2)
            assert pool.submit(inspection.measure, 2, "text", io.BytesIO(b"ab"), 2).result(30) == 2
        finally:
            release.set()
    assert [each.result() for each in slow] == [3] * 6
