"""Attaching files without JavaScript, and how the pages show and serve them."""

import re
from dataclasses import replace

import httpx2
import pytest
from django.conf import settings as django_settings
from django.core.files.base import ContentFile

from handrail.wire import FILES
from tests.dashboard.pages.people import OpenForm, page_text
from tests.support.files import SCAN, pdf, picture, returns_file, upload
from tests.support.worker import call

CHAT = "chat-0123456789abcdef"
ZIP = b"PK\x03\x04\0"


@pytest.fixture
def model(connect):
    return connect(capabilities=["llm"], features=[FILES])


def attaches(form, name, content, status=200, **typed):
    return form.is_refused(status, attach="1", file=ContentFile(content, name), **typed)


def names_in(api, run_id):
    return [file["name"] for file in api.get(f"/runs/{run_id}/files")]


def pictures_in(page):
    return re.findall(r'<img src="[^"]*/files/(\w+)/content', page)


@pytest.mark.parametrize("kind", ["run-start", "conversation-message", "run-follow-up", "run-steer"])
def test_a_refused_file_costs_neither_the_text_nor_the_other_files(api, model, agent, operator, settings, kind):
    settings.LIMITS = replace(settings.LIMITS, file_bytes=1000)
    first = api.send(agent, conversation_key=CHAT)
    if kind != "run-steer":
        model.finishes()
    path = {"run-start": "runs/new", "conversation-message": f"agents/{agent}?chat={CHAT}"}.get(kind, f"runs/{first}")

    form = attaches(operator.opens(path, kind), "<b>one.png", picture(), message="Read these")
    form = attaches(form, "two.txt", b"2")
    unwanted = form.values["files"].split()[1]
    form = form.is_refused(file=ContentFile(b"", "blank.txt"))
    assert "'blank.txt' is empty" in form.text
    form = attaches(form, "big.txt", b"x" * 1001, 413)
    assert "'big.txt' is too large" in form.text
    assert (form.values["message"], "<b>one.png" in form.text, "<b>one" in form.page) == ("Read these", True, False)
    assert (len(api.get("/runs")), names_in(api, first)) == (1, [])

    for _ in range(2):
        form.is_accepted(remove=[unwanted], file=ContentFile(b"3", "three.txt"))
    runs = api.get("/runs")
    assert len(runs) == 1 + (kind != "run-steer")
    assert names_in(api, max(run["id"] for run in runs)) == ["<b>one.png", "three.txt"]


@pytest.mark.parametrize("page", ["inbox", "runs/{}"])
def test_an_answer_takes_files_and_then_needs_no_text(api, model, agent, operator, page):
    run_id = api.send(agent)
    model.calls(call("ask_human", question="Which invoice?"))
    api.open_asks()

    form = attaches(operator.opens(page.format(run_id), "ask-answer"), "one.pdf", pdf())
    assert ("one.pdf" in form.text, names_in(api, run_id)) == (True, [])
    form.is_accepted(file=ContentFile(b"2", "two.txt"))

    assert [file["name"] for file in model.request()["messages"][-1]["files"]] == ["one.pdf", "two.txt"]


def test_a_preview_reads_text_as_a_model_does_and_says_if_its_encoding_is_a_guess(api, operator):
    for encoding in ("cp1250", "utf-8"):
        file = upload(api, "a.csv", "miasto;kwota\nŁódź;5\nGdańsk;7 zł".encode(encoding))
        page = operator.reads(f"files/{file['id']}")

        assert "Łódź" in page
        assert ("Its encoding was guessed" in page) == (encoding == "cp1250")


def test_files_outlast_a_busy_conversation_and_an_expired_one_can_be_removed(api, model, agent, operator):
    api.send(agent, conversation_key=CHAT)
    form = attaches(operator.opens(f"agents/{agent}?chat={CHAT}", "conversation-message"), "old.txt", b"1")
    form = form.is_refused(409, file=ContentFile(b"2", "new.txt"))
    old, _ = form.values["files"].split()
    model.finishes()
    api.delete(f"/files/{old}")

    form = form.is_refused()
    assert "This file has expired" in form.text
    form.is_accepted(remove=[old])
    assert [file["name"] for file in model.request()["messages"][-1]["files"]] == ["new.txt"]


def test_two_files_of_the_largest_size_pass_the_servers_limit_on_a_body(api, node, agent, operator):
    cookies = {django_settings.SESSION_COOKIE_NAME: operator.session}
    with httpx2.Client(base_url=node.url, cookies=cookies, trust_env=False, timeout=60) as browser:
        page, largest = browser.get(path := operator.url("runs/new")), bytes(django_settings.LIMITS.file_bytes)

        def post(name, content, **typed):
            values = OpenForm(operator, path, "run-start", page.text).values | typed
            return browser.post(path, data=values, files={"file": (name, content)})

        page = post("one.bin", largest, attach="1", message="Read these")
        page = post("over.bin", largest + bytes(2**20))
        assert "'over.bin' is too large" in page_text(page.text)
        assert names_in(api, post("two.bin", largest).headers["Location"].split("/")[-1]) == ["one.bin", "two.bin"]


def test_a_runs_pages_show_its_files_and_say_which_the_model_did_not_read(api, model, connect, viewer):
    scanner = connect(tools=[SCAN])
    agent = api.agent(policy={"rules": [{"tool": "scan", "verdict": "ask"}]})
    photo, archive = upload(api, "photo.png", picture())["id"], upload(api, "books.zip", ZIP)["id"]
    run_id = api.send(agent, "Look", files=[photo, archive], conversation_key="k")
    queued = api.send(agent, "Later", files=[photo], conversation_key="k", if_busy="queue")
    assert pictures_in(viewer.sees(f"runs/{queued}")) == [photo]

    model.calls(call("scan", more=[photo]))
    (ask,) = api.open_asks()
    assert pictures_in(re.search(r'id="arguments-.*?"ask-facts"', viewer.sees(f"inbox/{ask['id']}"), re.DOTALL)[0]) == [
        photo
    ]
    api.post(f"/asks/{ask['id']}/approve")
    task = scanner.tool_task()
    chart = upload(api, "chart.png", picture(), path=f"/tasks/{task['task_id']}/files")
    # The page doesn't load a result of this length, and its text imitates the key that the page looks for.
    scanner.result(task, status="ok", result=',"files":[{"id":"x"}]}' * 500, files=[chart])
    model.calls(call("ask_human", question="Fine?"))

    assert pictures_in(page := viewer.sees(f"runs/{run_id}")) == [photo, photo, chart["id"]]
    assert page_text(page).count("did not read this file: the model doesn't read application/zip files") == 1
    assert pictures_in(page := viewer.sees(f"runs/{run_id}/steps/2")) == [photo, chart["id"]]
    assert page_text(page).count("The model was given the content.") == 2
    listed = viewer.reads(f"runs/{run_id}?tab=files")
    assert re.search(r"Returned by tools chart\.png.*Attached to messages photo\.png.*books\.zip.*did not read", listed)


def test_the_transcript_says_when_a_worker_could_not_give_the_model_a_file(api, connect, agent, viewer):
    model = connect(capabilities=["llm"])
    scanner = connect(tools=[SCAN])
    run_id = api.send(agent, files=[upload(api, "photo.png", picture())["id"]])
    model.calls(call("scan"))
    returns_file(api, scanner, scanner.tool_task(), "report.csv", b"a,b\n")
    model.finishes()
    assert viewer.reads(f"runs/{run_id}").count("The model did not read this file") == 1


@pytest.mark.parametrize(
    ("name", "content", "shown", "hidden"),
    [
        ("excel.csv", 'Größe;Preis\r\n"a;\r\nb";1,5\r\n'.encode("cp1252"), "Größe Preis a; b 1,5", "beginning"),
        ("unicode.csv", "名前\t数\n犬\t2\n".encode("utf-16"), "名前 数 犬 2", "beginning"),
        ("ragged.csv", b'\xef\xbb\xbfa,b\n\n1\n2,3,4\n"open', "a b 1 2 3 4 open", "\\ufeff"),
        ("long.csv", b"".join(b"row%d,x\n" % n for n in range(9000)), "row50 x This is only the beginning", "row51"),
        ("line.csv", b"x," * 20_000, "x,x, This is only the beginning", "x x"),
        ("long.txt", ("a" + "é" * 20_000 + "end").encode(), "éé This is only the beginning", "end"),
        ("page.html", "<script>\u202ealert(1)</script>".encode(), "<script>\\u202ealert(1)</script>", "beginning"),
        ("scan.pdf", pdf(), "has no preview", "%PDF"),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value else "",
)
def test_a_preview_is_bounded_and_stays_text(api, viewer, name, content, shown, hidden):
    id = upload(api, name, content)["id"]
    for page in (viewer.sees(f"files/{id}"), viewer.sees(f"files/{id}", HX_Request="true")):
        assert (shown in page_text(page), hidden in page_text(page), "<script>" in page) == (True, False, False)


@pytest.mark.parametrize(
    ("name", "content", "type", "disposition"),
    [
        ("photo.png", picture(), "image/png", "inline"),
        ("page.png", b"<script>alert(1)</script>", "application/octet-stream", "attachment"),
        ("page.html", b"<script>alert(1)</script>", "text/plain", "attachment"),
        ("logo.svg", b"<svg onload='alert(1)'/>", "application/octet-stream", "attachment"),
        ("scan.pdf", pdf(), "application/pdf", "attachment"),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value else "",
)
def test_only_a_real_picture_is_served_inline(api, viewer, name, content, type, disposition):
    response = viewer.client.get(viewer.url(f"files/{upload(api, name, content)['id']}/content?inline=1"))
    assert (response["Content-Type"], response["Content-Disposition"]) == (type, f'{disposition}; filename="{name}"')
    assert ("sandbox" in response["Content-Security-Policy"], response["X-Content-Type-Options"]) == (True, "nosniff")
    assert b"".join(response.streaming_content) == content
