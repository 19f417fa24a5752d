"""The `Idempotency-Key` header."""

import json
from dataclasses import replace

import pytest
from django.utils.crypto import salted_hmac

from handrail_server.runs.evals.models import Eval
from handrail_server.tenants.base import idempotency
from handrail_server.tenants.base.encryption import encrypt
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.models import Receipt
from tests.access.route import each
from tests.access.table import INSTALLATION, REST
from tests.access.things import SKILL, Things, await_first_call
from tests.dashboard.api.conftest import Bearer
from tests.support.concurrently import together

ONCE = {"Idempotency-Key": "order-17"}


@each([route for route in REST if route.method == "POST" and route.stores])
def test_a_repeat_gets_the_first_reply_and_does_nothing(changing_home, route):
    address, body = route.filled(Things(changing_home))
    caller = changing_home.new_key("admin")
    first = caller.send("POST", address, body, ONCE)
    if route.line == "POST /api/v1/evals":
        await_first_call(Eval.objects.get(id=json.loads(first.text)["data"]["id"]))
    changes = changing_home.watch()

    repeat = caller.send("POST", address, body and dict(reversed(body.items())), ONCE)

    assert (first.status, repeat.status, repeat.text) == (route.success, route.success, first.text)
    assert not changes()


@each([route for route in INSTALLATION if route.method == "POST"])
def test_an_owners_repeat_gets_the_first_reply(changing_home, route):
    address, body = route.filled(Things(changing_home))
    owner = replace(changing_home.owners_key, tenant="")

    first, repeat = (owner.send("POST", address, body, ONCE) for _ in range(2))

    assert (first.status, repeat.status, repeat.text) == (route.success, route.success, first.text)


def test_simultaneous_repeats_act_once(admin, api):
    replies = together(*[lambda: api("POST", "/keys", {"name": "ci", "role": "client"}, ONCE)] * 5)

    assert {(reply.status_code, reply.content) for reply in replies} == {(201, replies[0].content)}
    assert api_keys.list_keys(admin).filter(name="ci").count() == 1


def test_another_body_under_the_same_key_is_refused(api):
    api("POST", "/agents", {"name": "one"}, ONCE)

    reply = api("POST", "/agents", {"name": "two"}, ONCE)

    assert reply.status_code == 422
    assert "another body" in reply.json()["error"]["Idempotency-Key"][0]


def test_a_key_counts_for_one_bearer_on_one_route(admin, api):
    mine = api("POST", "/keys", {"role": "client"}, ONCE)
    theirs = Bearer(admin)("POST", "/keys", {"role": "client"}, ONCE)

    assert mine.json()["data"]["key"] != theirs.json()["data"]["key"]
    assert api("POST", "/agents", {"name": "one"}, ONCE).status_code == 201


def test_a_refused_request_does_not_use_its_key_up(api):
    assert api("POST", "/agents", {"name": ""}, ONCE).status_code == 422
    assert api("POST", "/agents", {"name": "one"}, ONCE).status_code == 201


def test_the_action_is_undone_if_its_receipt_cannot_be_stored(api, stored, monkeypatch):
    before = stored()
    monkeypatch.setattr(idempotency, "encrypt", lambda reply: None)

    assert api("POST", "/agents", {"name": "one"}, ONCE).status_code == 500
    assert stored() == before


def test_a_stored_reply_does_not_give_a_new_key_away(admin, api):
    secret = api("POST", "/keys", {"role": "admin"}, ONCE).json()["data"]["key"]

    assert secret not in str(Receipt.objects.filter(tenant=admin.tenant).values().get())


def test_a_repeat_is_known_under_another_secret_key(api, settings):
    first = api("POST", "/keys", {"role": "client"}, ONCE)
    settings.SECRET_KEY = "another node's"

    assert api("POST", "/keys", {"role": "client"}, ONCE).content == first.content
    assert api("POST", "/keys", {"role": "admin"}, ONCE).status_code == 422


def test_a_receipt_that_release_0_1_0_stored_still_counts(admin, api):
    def hashed(value):
        return salted_hmac("handrail.receipts", json.dumps(value, sort_keys=True), algorithm="sha256").hexdigest()

    first = api("POST", "/keys", body := {"role": "client"})
    id = hashed([admin.tenant.id, api.key.id, None, "/api/v1/keys", "order-17"])
    Receipt.objects.create(id=id, tenant=admin.tenant, fingerprint=hashed([id, body]), reply=encrypt(first.text))

    assert api("POST", "/keys", body, ONCE).json() == first.json()
    assert api("POST", "/keys", {"role": "admin"}, ONCE).status_code == 422


def test_a_guess_at_a_password_in_the_body_cannot_be_tested_without_the_senders_key(admin, api):
    body = {"email": f"ann@{admin.tenant.slug}.example.com", "role": "viewer", "password": "a long and unusual one"}
    assert api("POST", "/members", body, ONCE).status_code == 201
    stored, sender = Receipt.objects.get(tenant=admin.tenant), replace(admin, key_id=api.key.id)

    with_key, without = (
        idempotency.make_idempotency_key(sender, "/api/v1/members", "order-17", body, k) for k in (api.secret, "")
    )

    assert with_key.fingerprint == stored.fingerprint != without.fingerprint


@pytest.mark.parametrize("key", ["", "k" * 256, "\x00", "\ud800"])
def test_an_unusable_key_is_refused(api, key):
    for path, body in (("/agents", {"name": "one"}), ("/skills", {"files": {"SKILL.md": SKILL.format(new="one")}})):
        reply = api("POST", path, body, {"Idempotency-Key": key})

        assert (reply.status_code, list(reply.json()["error"])) == (422, ["Idempotency-Key"])
