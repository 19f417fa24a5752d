"""Every route of a tenant, tried by every kind of visitor."""

import re

import pytest
from django.test import Client

from dashboard.views.urls import tenant_patterns
from tenants import members, vault
from tenants.models import AuditEntry
from tests.dashboard.pages.people import Person

ROLES = ["viewer", "operator", "admin"]
LEAST_ROLE = {
    ("GET", ""): "viewer",
    ("GET", "inbox"): "viewer",
    ("GET", "inbox/{ask}"): "viewer",
    ("GET", "inbox/{ask}/outcome"): "viewer",
    ("GET", "inbox/{ask}/text?part=question"): "viewer",
    ("GET", "runs"): "viewer",
    ("GET", "runs/{run}"): "viewer",
    ("GET", "runs/{run}/events/{sequence}"): "viewer",
    ("GET", "agents"): "viewer",
    ("GET", "agents/{agent}"): "viewer",
    ("GET", "vault"): "viewer",
    ("GET", "runs/new"): "operator",
    ("POST", "runs/new"): "operator",
    ("POST", "runs/{run}"): "operator",
    ("POST", "inbox/{ask}"): "operator",
    ("POST", "runs/{run}/cancel"): "operator",
    ("POST", "runs/{run}/steer"): "operator",
    ("POST", "runs/{run}/answer"): "operator",
    ("GET", "agents/new"): "admin",
    ("POST", "agents/new"): "admin",
    ("POST", "agents/{agent}"): "admin",
    ("GET", "vault/models/new"): "admin",
    ("POST", "vault/models/new"): "admin",
    ("POST", "vault/models/{model}/default"): "admin",
    ("POST", "vault/models/{model}/test"): "admin",
    ("POST", "vault/models/{model}/delete"): "admin",
    ("POST", "vault/credentials/{credential}/delete"): "admin",
}


@pytest.fixture
def routes(admin, agent, ask):
    asked = ask()
    ids = {
        "ask": asked["id"],
        "run": asked["run_id"],
        "sequence": 1,
        "agent": agent,
        "model": vault.create_model(admin, {"name": "rehearsal", "provider": "scripted"}).id,
        "credential": vault.create_credential(admin, "spare", "not-a-real-key").id,
    }
    return [(method, path.format(**ids), role) for (method, path), role in LEAST_ROLE.items()]


def test_the_table_has_every_route():
    def shape(path):
        return re.sub(r"<.*?>|\{.*?\}", "*", path.partition("?")[0])

    declared = {
        (method, shape(str(route.pattern)))
        for route in tenant_patterns
        for method, view in [("GET", route.callback.get), ("POST", route.callback.post)]
        if view
    }
    assert declared == {(method, shape(path)) for method, path in LEAST_ROLE}


@pytest.mark.parametrize("role", ROLES)
def test_each_role_reaches_its_routes_and_is_told_why_not_the_others(admin, routes, role):
    person = Person(admin, role)
    for method, path, least in routes:
        response = person.client.generic(method, person.url(path))
        if ROLES.index(role) >= ROLES.index(least):
            assert response.status_code in (200, 302, 422), (method, path)
        else:
            assert response.status_code == 403, (method, path)
            assert f"The {role} role can" in response.text


def test_an_anonymous_visitor_is_sent_to_sign_in(admin, routes):
    for method, path, _ in routes:
        assert Client().generic(method, f"/t/{admin.tenant.slug}/{path}")["Location"].startswith("/sign-in?next=")


def test_an_outsider_finds_nothing_under_either_tenant(admin, outsider, routes):
    stranger = Person(outsider, "admin")
    before = AuditEntry.objects.filter(tenant=admin.tenant).count()
    for method, path, _ in routes:
        assert stranger.client.generic(method, f"/t/{admin.tenant.slug}/{path}").status_code == 404, path
        if re.search(r"\d", path):
            assert stranger.client.generic(method, stranger.url(path)).status_code == 404, path
    assert stranger.sees(f"/t/{admin.tenant.slug}/inbox", 404) == stranger.sees("/t/no-such-tenant/inbox", 404)
    assert AuditEntry.objects.filter(tenant=admin.tenant).count() == before


@pytest.mark.parametrize("junk", ["a\0b", "9" * 40, "9" * 18, "-1", "²"])
def test_junk_in_any_parameter_or_field_is_no_crash(boss, routes, junk):
    parameters = "q agent state before after through tree page first show tab part preset credentials children"
    fields = "text choice verdict run then agent message key once name description system_prompt model model_id script"
    fields += " answer call"
    for method, path, _ in routes:
        if method == "GET":
            response = boss.client.get(boss.url(path.partition("?")[0]), dict.fromkeys(parameters.split(), junk))
        else:
            response = boss.client.post(boss.url(path), dict.fromkeys(fields.split(), junk))
        assert response.status_code < 500, path


def test_a_viewer_is_told_why_each_control_is_off(viewer, ask):
    asked = ask()
    assert "viewer role can't answer questions" in viewer.reads(f"inbox/{asked['id']}")
    for path in ("runs", f"runs/{asked['run_id']}", "agents", "vault"):
        assert 'aria-description="The viewer role can' in viewer.sees(path)


def test_the_switcher_lists_only_ones_own_tenants(viewer, outsider):
    other = f"/t/{outsider.tenant.slug}/runs"
    assert other not in viewer.sees("runs")
    members.add_member(outsider, viewer.email, "viewer")
    assert other in viewer.sees("runs")
