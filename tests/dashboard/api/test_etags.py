"""An edit never overwrites a change that its client has not seen.

The cases come from the table of all routes, so a new route is tested automatically.
"""

import json
import re
from dataclasses import replace
from datetime import datetime

import pytest
from django.urls import resolve

from handrail_server.agents import actions
from handrail_server.agents.policies import tenant_policy
from handrail_server.dashboard.api.urls import api as ninja_api
from handrail_server.runs.actions import budgets as budget_actions
from handrail_server.tenants.vault import web_search
from tests.access.route import each
from tests.access.table import INSTALLATION, REST
from tests.access.things import SKILL, Things
from tests.support.concurrently import together
from tests.support.installation import reset_installation

DENY = {"tool": "wait", "verdict": "deny"}
READABLE = {re.sub(r"\{\w+\}", "", route.address) for route in REST + INSTALLATION if route.method == "GET"}
WRITES = [route for route in REST + INSTALLATION if route.method != "GET"]
EDITS = [
    route
    for route in WRITES
    if route.method == "PUT" or (route.method == "DELETE" and re.sub(r"\{\w+\}", "", route.address) in READABLE)
    if not re.search("/conversations/|/files/|/end-users/|/feedback|/evals/", route.address)
]
PUTS = [route for route in EDITS if route.method == "PUT"]
REPLACING = ("POST /api/v1/skills", "POST /api/v1/apply")
"""These routes replace an object that is read at another path. They have their own tests."""
TAKING_NO_COPY = ("/budget", "/credentials/", "/members/", "/tenants/")
"""A PUT to these paths takes one or two keys, and rejects the other keys that GET shows."""
TAKING_A_COPY = [route for route in PUTS if not any(part in route.address for part in TAKING_NO_COPY)]


class Editor:
    """A caller who may use the route, and a fresh object to use it on."""

    def __init__(self, home, route):
        self.caller = replace(home.owners_key, tenant="") if route in INSTALLATION else home.keys["admin"]
        self.address, self.body = route.filled(Things(home))
        if route.line == "PUT /api/v1/installation/prices":  # The table's body would change nothing.
            self.body = {"prices": [{"model": "m", "input_usd_per_mtok": "1.50", "output_usd_per_mtok": 3}]}

    def read(self):
        reply = self.caller.send("GET", self.address)
        return json.loads(reply.text)["data"], reply.headers["ETag"]

    def send(self, method, body, if_match=None):
        return self.caller.send(method, self.address, body, None if if_match is None else {"If-Match": if_match})


@pytest.fixture
def editor(changing_home, route):
    yield Editor(changing_home, route)
    reset_installation()
    budget_actions.set_budget(changing_home.admin, None)


def documented(method, address):
    document, name = ninja_api.get_openapi_schema(), resolve(address.partition("?")[0]).url_name
    path = next(path for path in document["paths"].values() if name in [each["operationId"] for each in path.values()])
    return path[method.lower()]


@each(EDITS)
def test_an_edit_is_made_only_under_the_current_etag(editor, route):
    _, etag = editor.read()

    for wrong in ('"another"', etag.strip('"'), ""):
        assert editor.send(route.method, editor.body, wrong).status == 412
    assert editor.read()[1] == etag

    done = editor.send(route.method, editor.body, f'"another", W/{etag}')
    assert done.status == route.success, done.text
    if route.method == "PUT":
        assert etag != done.headers["ETag"] == editor.read()[1]
        assert editor.send("PUT", editor.body, etag).status == 412
        assert editor.send("PUT", editor.body, "*").status == 200
    operation = documented(route.method, editor.address)
    assert ("If-Match" in [each["name"] for each in operation["parameters"]], "412" in operation["responses"]) == (
        True,
        True,
    )
    assert "ETag" in documented("GET", editor.address)["responses"][200]["headers"]


@each([route for route in WRITES if route not in EDITS and route.line not in REPLACING])
def test_any_other_route_refuses_if_match_and_does_not_ignore_it(editor, route):
    reply = editor.send(route.method, editor.body, '"any"')

    assert (reply.status, list(json.loads(reply.text)["error"])) == (422, ["If-Match"])


@each(PUTS)
def test_an_old_copy_never_undoes_a_newer_edit(editor, route):
    old, _ = editor.read()
    newer = editor.send("PUT", editor.body)

    assert editor.send("PUT", old).status == (409 if route in TAKING_A_COPY else 422)
    assert editor.read()[1] == newer.headers["ETag"]


@each(TAKING_A_COPY)
def test_a_fresh_copy_is_saved_and_so_is_a_repeat_of_it(editor, route):
    copy, _ = editor.read()
    edited = copy | {key: copy[key] | value if isinstance(value, dict) else value for key, value in editor.body.items()}

    first = editor.send("PUT", edited)

    assert first.status == 200, first.text
    saved = json.loads(first.text)["data"]
    assert saved != copy
    repeat = saved | {key: copy[key] for key in ("updated_at", "version", "etag") if key in copy}
    assert editor.send("PUT", repeat).status == 200


def another(value):
    if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\dT", value):
        return "2001-01-01T00:00:00Z"
    return {bool: lambda: not value, int: lambda: value + 1, str: lambda: f"{value}x"}.get(type(value), lambda: [7])()


@each(PUTS)
def test_each_key_that_get_shows_either_takes_effect_or_is_refused(editor, route):
    for key in editor.read()[0]:
        wanted = another(editor.read()[0][key])

        reply = editor.send("PUT", editor.body | {key: wanted})

        assert reply.status in (409, 422) or editor.read()[0][key] == wanted, key


@each([route for route in WRITES if route.body is None])
def test_a_route_that_takes_no_body_refuses_one(editor, route):
    reply = editor.send(route.method, {"secret": "mine"})

    assert (reply.status, list(json.loads(reply.text)["error"])) == (422, ["secret"])


@pytest.fixture
def agent(api):
    return api("POST", "/agents", {"name": "support"}).json()["data"]


def test_an_old_copy_of_an_agent_does_not_remove_a_deny_rule(admin, api, agent):
    path = f"/agents/{agent['id']}"
    actions.update_agent(admin, agent["id"], {"policy": {"rules": [DENY]}})

    refused = api("PUT", path, agent | {"system_prompt": "Be brief."})
    assert (refused.status_code, "updated_at" in refused.json()["error"]) == (409, True)

    saved = api("PUT", path, {"system_prompt": "Be brief."}).json()["data"]
    assert (saved["system_prompt"], saved["policy"]["rules"][0]["verdict"]) == ("Be brief.", "deny")
    assert api("PUT", path, {"version": 1, "system_prompt": "Be long."}).status_code == 409
    assert api("PUT", path, {"version": 2, "system_prompt": "Be long."}).status_code == 200


def test_apply_makes_earlier_copies_old_too(api, agent):
    assert api("POST", "/apply", {"agents": [{"name": "support", "policy": {"rules": [DENY]}}]}).status_code == 200

    assert api("PUT", f"/agents/{agent['id']}", agent).status_code == 409


def test_a_copy_whose_times_were_cut_to_milliseconds_is_fresh(api, agent):
    times = {
        k: datetime.fromisoformat(agent[k]).isoformat(timespec="milliseconds") for k in ("inserted_at", "updated_at")
    }

    assert api("PUT", f"/agents/{agent['id']}", agent | times | {"max_steps": 3}).status_code == 200


@pytest.mark.parametrize("by", ["header", "body"])
def test_of_simultaneous_edits_of_one_copy_one_is_saved(admin, api, by):
    read = api("GET", "/policy")
    copy, headers = ({}, {"If-Match": read["ETag"]}) if by == "header" else (read.json()["data"], None)

    def deny(tool):
        return lambda: api("PUT", "/policy", copy | {"rules": [DENY | {"tool": tool}]}, headers).status_code

    statuses = together(*map(deny, "abcde"))

    assert sorted(statuses) == [200] + [412 if by == "header" else 409] * 4
    assert [rule.tool for rule in tenant_policy.get_tenant_policy(admin.tenant).rules] == ["abcde"[statuses.index(200)]]


def test_a_skill_is_replaced_only_under_its_current_etag(api):
    def save(text, etag):
        files = {"SKILL.md": SKILL.format(new="count") + text}
        return api("POST", "/skills", {"files": files}, etag and {"If-Match": etag})

    assert save("", "*").status_code == 412, "there is nothing to replace"
    etag = api("GET", f"/skills/{save('', None).json()['data']['id']}")["ETag"]
    api("POST", "/agents", {"name": "user", "skills": ["count"]})

    assert [save(text, etag).status_code for text in (" Twice.", " Thrice.")] == [200, 412]


@pytest.mark.parametrize(
    "newer",
    [
        {"policy": {"rules": [DENY]}},
        {"agents": [{"name": "support", "policy": {"rules": [DENY]}}]},
        {"models": [{"name": "house", "provider": "scripted"}]},
        {"skills": [{"files": {"SKILL.md": SKILL.format(new="count")}}]},
    ],
    ids=lambda document: next(iter(document)),
)
def test_an_export_is_applied_only_under_its_current_etag(api, agent, stored, newer):
    old = api("GET", "/export")
    once = {"If-Match": old["ETag"], "Idempotency-Key": "once"}
    assert [api("POST", "/apply", newer, once).status_code for _ in range(2)] == [200, 200]
    before = stored()

    assert api("POST", "/apply", old.json()["data"], {"If-Match": old["ETag"]}).status_code == 412
    assert stored() == before


def test_a_copy_does_not_bring_back_a_search_endpoint_that_was_deleted(admin, api):
    copy = api("PUT", "/search", {"provider": "searxng", "url": "https://search.example.com"}).json()["data"]
    web_search.delete_search(admin)

    assert api("PUT", "/search", copy).status_code == 409


def test_a_schedule_that_fires_outdates_no_copy(changing_home):
    caller, address = changing_home.keys["admin"], f"/api/v1/triggers/{Things(changing_home).schedule}"
    caller.send("POST", f"{address}/fire")
    read = caller.send("GET", address)
    caller.send("POST", f"{address}/fire")
    edited = json.loads(read.text)["data"] | {"message": "Other"}

    assert caller.send("PUT", address, edited, {"If-Match": read.headers["ETag"]}).status == 200


@pytest.mark.parametrize(
    "body",
    [
        {"status": "paused"},
        {"status": "inactive"},
        {"worker_policy": {"rules": [DENY]}},
        {"context_window": 5},
        {"context_strategy": "summary"},
        {"id": 10**9},
    ],
    ids=str,
)
def test_what_an_agent_would_ignore_is_refused(api, agent, stored, body):
    before = stored()

    for reply in (api("PUT", f"/agents/{agent['id']}", body), api("POST", "/agents", {"name": "new", **body})):
        assert (reply.status_code, list(reply.json()["error"])) == (422, list(body))
    assert stored() == before


def test_a_whole_copy_makes_a_new_agent_unless_rules_would_be_lost(api, agent):
    assert api("POST", "/agents", agent | {"name": "twin"}).status_code == 201
    assert api("POST", "/agents", agent | {"name": "third", "worker_policy": {"rules": [DENY]}}).status_code == 422
    assert api("POST", "/apply", {"agents": [{"name": "third", "worker_policy": {"rules": [DENY]}}]}).status_code == 422
    assert api("PUT", f"/agents/{agent['id']}", {"policy": None}).status_code == 422


def test_a_copy_of_the_policy_can_be_tried_out(api):
    copy = api("GET", "/policy").json()["data"] | {"rules": [DENY]}

    assert api("POST", "/policy/what-if", {"policy": copy}).status_code == 200


def test_a_query_parameter_with_two_values_is_refused(api):
    reply = api("GET", "/runs?status=failed&status=waiting")

    assert (reply.status_code, list(reply.json()["error"])) == (422, ["status"])
