"""Signing in and out, the lockout, sign-in links and the error pages."""

import pytest
from django.conf import settings
from django.test import Client

from handrail_server.dashboard.pages.inbox import views
from handrail_server.tenants.accounts import members, sign_in_links
from tests.dashboard.pages.people import PASSWORD, invalid_fields, new_member, page_text


def sign_in(client, email, password=PASSWORD, **more):
    return client.post("/sign-in", {"email": email, "password": password, **more})


def test_a_link_into_a_tenant_survives_signing_in(admin, client):
    email, wanted = new_member(admin, "viewer").user.email, f"/t/{admin.tenant.slug}/runs?state=failed"
    form = client.get(wanted, follow=True)
    assert f'name="next" value="{wanted}"' in form.text
    assert sign_in(client, f" {email.upper()} ", next=wanted)["Location"] == wanted
    assert client.get(wanted).status_code == 200


@pytest.mark.parametrize("target", ["https://example.com/", "//example.com", "/\\example.com", "javascript:1", "home"])
def test_signing_in_leads_to_no_other_site(admin, client, target):
    assert sign_in(client, new_member(admin, "viewer").user.email, next=target)["Location"] == "/"


def test_a_wrong_password_keeps_the_address_and_not_the_password(admin, client):
    email = new_member(admin, "viewer").user.email
    page = sign_in(client, email, "not the password")
    assert "don't match" in page_text(page.text)
    assert email in page.text
    assert "not the password" not in page.text


def test_five_wrong_passwords_lock_out_every_spelling_of_the_address(admin, client):
    email, other = new_member(admin, "viewer").user.email, new_member(admin, "viewer").user.email
    for spaces in range(5):
        sign_in(client, " " * spaces + email.upper(), "wrong")
    locked = sign_in(client, email)
    assert locked.status_code == 429
    assert "Too many tries" in locked.text
    assert sign_in(client, other).status_code == 302


def test_nul_and_oversized_text_are_only_wrong_credentials(database, client):
    form = {"email": "a\0" * 500, "password": "\0", "next": "/\0", "\0": "\0"}
    # Newer Pythons refuse to put a NUL in a cookie jar, so this is the header that older ones would write.
    client.defaults["HTTP_COOKIE"] = f'{settings.SESSION_COOKIE_NAME}="abcdefgh\\000"'
    assert client.post("/sign-in?x=%00", form).status_code == 422
    assert client.get("/welcome/%00").status_code == 404


def test_the_root_leads_to_the_overview_until_one_signs_out(viewer):
    assert viewer.client.get("/")["Location"] == viewer.url("")
    assert viewer.client.get("/sign-out").status_code == 405
    assert viewer.submits("/sign-out") == "/sign-in"
    assert viewer.client.get("/")["Location"] == "/sign-in"


def test_opening_a_link_leaves_it_unused_and_continuing_uses_it_up(admin, client):
    path = sign_in_links.link_path(sign_in_links.issue_link(new_member(admin, "viewer", None).user))
    assert "Continue" in client.get(path).text
    assert client.get("/")["Location"] == "/sign-in"
    assert client.post(path, follow=True).request["PATH_INFO"] == f"/t/{admin.tenant.slug}/"
    assert "has been used" in Client().get(path).text


def test_a_link_sets_a_password_for_someone_who_has_none(admin, client):
    user = new_member(admin, "viewer", None).user
    path = sign_in_links.link_path(sign_in_links.issue_link(user))
    assert invalid_fields(client.post(path, {"password": "short"}).text) == ["password"]
    client.post(path, {"password": PASSWORD})
    assert sign_in(Client(), user.email).status_code == 302


def test_a_link_does_not_replace_a_password(admin, client):
    user = new_member(admin, "viewer").user
    path = sign_in_links.link_path(sign_in_links.issue_link(user))
    assert 'name="password"' not in client.get(path).text
    client.post(path, {"password": "another long password"})
    assert members.get_user(user.email).check_password(PASSWORD)


def test_a_form_without_its_csrf_token_gets_a_page_that_says_what_to_do(database):
    page = Client(enforce_csrf_checks=True).post("/sign-in")
    assert page.status_code == 403
    assert "Open the form again" in page_text(page.text)


def test_a_crash_and_a_missing_page_look_like_the_rest(viewer, monkeypatch):
    monkeypatch.setattr(views, "_list_context", lambda visit: 1 / 0)
    viewer.client.raise_request_exception = False
    assert "Something went wrong" in viewer.reads("inbox", 500)
    assert "Not found" in viewer.reads("/nowhere", 404)


def test_the_chosen_theme_is_remembered(viewer):
    assert viewer.submits("/theme", theme="dark", next=viewer.url("runs")) == "runs"
    assert 'data-theme="dark"' in viewer.sees("runs")
