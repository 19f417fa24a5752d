"""Bad requests get a JSON error that names the cause, and write nothing."""

from dataclasses import replace

import pytest
from django.db import InternalError, OperationalError

from handrail_server.agents import actions
from tests.access.route import each
from tests.access.table import REST

pytestmark = pytest.mark.database

NOT_JSON_OBJECTS = [
    (b'{"name": ', 400, "not valid JSON"),
    (b'{"name": NaN}', 400, "not a finite number"),
    (b'{"name": "\xff"}', 400, "not UTF-8"),
    (b'{"name":' + b"[" * 64 + b"]" * 64 + b"}", 400, "HANDRAIL_MAX_JSON_DEPTH=64"),
    (b"[" * 100_000, 400, "nested too deeply"),
    (b"[]", 422, "must be a JSON object"),
    (b"null", 422, "must be a JSON object"),
]


@each([route for route in REST if route.body and "upload" not in route.places])
def test_a_bad_body_is_refused_with_its_cause_and_writes_nothing(changing_home, route):
    address, body = route.filled(changing_home.things)
    key = next(iter(body))
    wrong = 1 if isinstance(body[key], list) else [1]
    mistakes = [
        ({**body, key: wrong}, 422, f'"{key}":["' + ("must be an amount" if key == "monthly_usd" else "must be")),
        ({**body, key + "z": 1}, 422, f"unknown key. Did you mean '{key}'?"),
        ({**body, "\x00\ud800": 1}, 422, "unknown key"),
    ]
    if not address.endswith(("/cancel", "/approve", "/deny", "/pause", "/resume")):  # Their bodies are optional.
        mistakes.append((b"", 422, "Send a JSON object"))
    changes = changing_home.watch()

    for bad, status, cause in NOT_JSON_OBJECTS + mistakes:
        reply = changing_home.keys["admin"].send(route.method, address, bad)
        assert (reply.status, cause in reply.text) == (status, True), (str(bad)[:80], reply.text)

    assert not changes()


@pytest.mark.parametrize(
    ("kind", "rest"), [("agents", {}), ("credentials", {"secret": "sk"}), ("models", {"provider": "scripted"})]
)
def test_a_taken_name_is_refused_on_creating_and_renaming(api, ids, stored, kind, rest):
    other = api("POST", f"/{kind}", {"name": "other", **rest}).json()["data"]["id"]
    before = stored()

    on_renaming = "can't be changed" if kind == "models" else "already called 'taken'"
    for reply, cause in (
        (api("POST", f"/{kind}", {"name": " taken ", **rest}), "already called 'taken'"),
        (api("PUT", f"/{kind}/{other}", {"name": "taken"}), on_renaming),
    ):
        assert reply.status_code == 422
        assert cause in reply.json()["error"]["name"][0]
    assert stored() == before


def test_an_oversized_body_is_refused_with_the_setting(api, settings):
    settings.LIMITS = replace(settings.LIMITS, body_bytes=100)
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 100

    reply = api("POST", "/agents", {"name": "a", "system_prompt": "x" * 100})

    assert reply.status_code == 413
    assert "HANDRAIL_MAX_BODY_BYTES=100" in reply.json()["error"]


def test_text_that_no_database_can_hold_is_replaced(api):
    reply = api("POST", "/agents", {"name": "a\x00", "system_prompt": "\ud800", "extra": {"\x00": [10**30]}})

    agent = api("GET", f"/agents/{reply.json()['data']['id']}").json()["data"]
    assert (agent["name"], agent["system_prompt"], agent["extra"]) == ("a\ufffd", "\ufffd", {"\ufffd": [10**30]})


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("", 404, "no route"),
        ("/", 404, "no route"),
        ("/agnets", 404, "/api/v1/docs lists the routes"),
        ("/agents/", 404, "no trailing slash"),
        ("/agents/first", 404, "no route"),
        ("/agents/" + "9" * 5000, 404, "no route"),
        ("/agents/%00%0A%ED%A0%80", 404, "no route"),
        ("/audit?actoin=x", 422, "Did you mean 'action'?"),
        ("/audit?%00%ED%A0%80=x", 422, "unknown query parameter"),
        ("/audit?actor=%00%ED%A0%80", 200, '"data":[]'),
        ("/audit?limit=0", 422, '"limit"'),
        ("/audit?limit=many", 422, '"limit"'),
        ("/audit?cursor=%C2%B2", 422, "meta.next_cursor"),
        ("/audit?cursor=" + "9" * 30, 422, "meta.next_cursor"),
        ("/audit?" + "limit=1&" * 1001, 400, "too many parameters"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_odd_paths_and_queries_are_answered_in_json(api, path, status, cause):
    reply = api("GET", path)

    assert (reply.status_code, reply["Content-Type"]) == (status, "application/json; charset=utf-8")
    assert cause in reply.text


def test_a_wrong_method_is_told_the_right_ones(api):
    reply = api("PATCH", "/agents")

    assert (reply.status_code, reply["Allow"]) == (405, "GET, POST")
    assert reply.json() == {"error": "This route takes GET, POST, not PATCH."}


@pytest.mark.parametrize("header", ["Bearer", "Bearer hr_guess", "Basic YTpi", "Bearer \x00", "Bearer \ud800"])
def test_a_bad_authorization_header_is_challenged(api, header):
    reply = api("GET", "/agents", headers={"Authorization": header})

    assert (reply.status_code, reply["WWW-Authenticate"]) == (401, "Bearer")
    assert "API key" in reply.json()["error"]


@pytest.mark.parametrize(
    ("fault", "status"),
    [(OperationalError("private"), 503), (InternalError("private"), 503), (KeyError("private"), 500)],
)
def test_a_fault_inside_is_logged_and_not_shown(api, monkeypatch, caplog, fault, status):
    def fail(tenant):
        raise fault

    monkeypatch.setattr(actions, "list_agents", fail)

    reply = api("GET", "/agents")

    assert reply.status_code == status
    assert "private" not in reply.json()["error"]
    assert "private" in caplog.text
