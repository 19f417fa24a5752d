"""Members, invitations, passwords, API keys, and the owner's list of tenants."""

import re
import secrets
from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from handrail_server.tenants.accounts import members, sign_in_links
from handrail_server.tenants.base.errors import Unauthorized
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.keys.authentication import BearerToken, authenticate
from handrail_server.tenants.models import ApiKey, AuditEntry, Invitation, PasswordReset, User
from tests.dashboard.pages.people import PASSWORD, Person, invalid_fields, new_owner, page_text

NEW = "quite another password"
TWICE = {"password": NEW, "again": NEW}


@pytest.fixture
def email():
    return f"new-{secrets.token_hex(4)}@example.com"


def secret(person, path, **form):
    """The one-time secret in a form's response."""
    reply = person.client.post(person.url(path), form)
    shown = re.search(r'<code id="secret">(.*?)</code>', reply.text)[1]
    token = shown.rpartition("/")[2]
    assert "no-store" in reply["Cache-Control"]
    assert reply.text.count(token) == 1
    assert token not in f"{reply.headers} {reply.cookies} {dict(person.client.session)}"
    return shown.removeprefix("http://testserver")


def invite(boss, email, role="operator"):
    return secret(boss, "settings/invitations", email=email, role=role)


def reset(boss, person):
    return secret(boss, f"settings/members/{person.member.id}/reset")


def is_signed_in(person):
    return person.client.get(person.url("inbox")).status_code == 200


def has_password(person, password):
    return members.get_user(person.email).check_password(password)


def test_roles_change_and_members_go_but_never_the_last_admin(boss, viewer):
    own, other = (f"settings/members/{person.member.id}" for person in (boss, viewer))
    for path in (f"{own}/role", f"{own}/remove"):
        assert "last admin. Make someone else" in boss.sees(boss.submits(path, role="viewer"))
    assert "viewer role can't" in viewer.reads("settings/members", 403)
    viewer.is_refused(f"{other}/role", 403, role="admin")
    boss.submits(f"{other}/role", role="admin")
    assert boss.submits(f"{own}/role", role="operator") == "settings"
    assert boss.client.get(boss.url("settings"))["Location"] == boss.url("settings/account")
    assert f"Removed {boss.email}" in viewer.sees(viewer.submits(f"{own}/remove"))
    assert not is_signed_in(boss)


def test_a_newcomer_joins_by_a_link_that_works_once(boss, email, client):
    link = invite(boss, f" {email.upper()} ")
    assert f"{email} Invited Operator" in boss.reads("settings/members")
    assert "Choose a password" in client.get(link).text
    assert invalid_fields(client.post(link, {"password": NEW, "again": PASSWORD}).text) == ["again"]
    assert invalid_fields(client.post(link, {"password": "short", "again": "short"}).text) == ["password"]
    assert client.post(link, TWICE, follow=True).request["PATH_INFO"] == boss.home
    assert members.get_user(email).memberships.get().role == "operator"
    assert "Invited" not in boss.reads("settings/members")
    assert Client().post(link, TWICE).status_code == 404
    page = boss.is_refused("settings/invitations", email=email, role="viewer")
    assert invalid_fields(page) == ["email"]
    assert f'value="{email}"' in page


def test_an_invitation_never_opens_an_existing_account(boss, outsider, client):
    stranger = Person(outsider, "admin")
    link = invite(boss, stranger.email, "viewer")
    for thief in (client, boss.client):
        assert "already has an account" in thief.post(link, TWICE).text
    assert has_password(stranger, PASSWORD)
    assert client.get("/")["Location"] == "/sign-in"
    assert client.post("/sign-in", {"email": stranger.email, "password": PASSWORD, "next": link})["Location"] == link
    assert client.post(link)["Location"] == boss.home
    assert f'href="{boss.url("runs")}"' in stranger.sees("runs")


def test_an_invitation_ends_when_replaced_revoked_or_expired(boss, outsider, email, client):
    first, second = invite(boss, email), invite(boss, email)
    assert [client.get(link).status_code for link in (first, second)] == [404, 200]
    revoke = f"settings/invitations/{Invitation.objects.get(email=email).id}/revoke"
    Person(outsider, "admin").is_refused(revoke, 404)
    boss.submits(revoke)
    assert client.post(second, TWICE).status_code == 404
    third = invite(boss, email)
    Invitation.objects.filter(email=email).update(expires_at=timezone.now() - timedelta(seconds=1))
    assert client.post(third, TWICE).status_code == 404
    assert email not in boss.reads("settings/members")


@pytest.mark.parametrize("how", ["role", "remove"])
def test_a_former_admins_links_are_void(admin, outsider, boss, viewer, email, client, how):
    leaver = Person(admin, "admin")
    members.add_member(outsider, leaver.email, "viewer")
    kept = [invite(leaver, email, "admin"), reset(leaver, viewer)]
    boss.submits(f"settings/members/{leaver.member.id}/{how}", role="operator")
    assert [client.post(link, TWICE).status_code for link in kept] == [404, 404]


def test_changing_a_password_takes_the_old_one_and_ends_other_sessions_and_links(admin, boss, viewer):
    elsewhere, link = Client(), reset(boss, viewer)
    elsewhere.post("/sign-in", {"email": viewer.email, "password": PASSWORD})
    form = {"tenant": admin.tenant.slug, **TWICE}
    page = viewer.is_refused("/password", current="not the password", **form)
    assert invalid_fields(page) == ["current"]
    assert NEW not in page
    assert viewer.submits("/password", current=PASSWORD, **form) == "settings/account"
    assert has_password(viewer, NEW)
    assert is_signed_in(viewer)
    assert elsewhere.get("/")["Location"] == "/sign-in"
    assert elsewhere.get(link).status_code == 404


def test_guessing_the_current_password_is_locked_out(admin, viewer):
    for guess in [*"12345", PASSWORD]:
        reply = viewer.client.post("/password", {"tenant": admin.tenant.slug, "current": guess, **TWICE})
    assert reply.status_code == 429
    assert "Too many tries" in page_text(reply.text)
    assert has_password(viewer, PASSWORD)


def test_a_link_from_the_server_stands_in_for_a_forgotten_password_once(admin, viewer):
    assert 'name="current"' in viewer.sees("settings/account")
    viewer.submits(sign_in_links.link_path(sign_in_links.issue_link(viewer.member.user)))
    assert 'name="current"' not in viewer.sees("settings/account")
    viewer.submits("/password", tenant=admin.tenant.slug, **TWICE)
    assert has_password(viewer, NEW)
    assert invalid_fields(viewer.is_refused("/password", tenant=admin.tenant.slug, **TWICE)) == ["current"]


def test_a_reset_link_sets_a_password_once_and_ends_the_old_sessions(admin, boss, viewer, client):
    revoked = reset(boss, viewer)
    boss.submits(f"settings/members/{viewer.member.id}/reset/revoke")
    assert client.get(revoked).status_code == 404
    expired = reset(boss, viewer)
    PasswordReset.objects.filter(member=viewer.member).update(expires_at=timezone.now())
    assert client.get(expired).status_code == 404
    link = reset(boss, viewer)
    assert invalid_fields(client.post(link).text) == ["password"]
    assert is_signed_in(viewer)
    assert client.post(link, TWICE)["Location"] == viewer.home
    assert has_password(viewer, NEW)
    assert not is_signed_in(viewer)
    assert Client().post(link, TWICE).status_code == 404
    assert AuditEntry.objects.filter(tenant=admin.tenant, action="reset.use", actor=viewer.email).exists()


def test_no_admin_resets_the_owner_or_someone_in_another_tenant(outsider, boss, operator, viewer, client):
    earlier = reset(boss, viewer)
    members.add_member(outsider, viewer.email, "admin")
    User.objects.filter(email=operator.email).update(is_owner=True)
    for person, why in [(viewer, "also in another tenant"), (operator, "owns this"), (boss, "under Account")]:
        page = boss.sees(boss.submits(f"settings/members/{person.member.id}/reset"))
        assert why in re.search(r'class="toast error".*', page)[0]
    assert client.post(earlier, TWICE).status_code == 409
    assert has_password(viewer, PASSWORD)


def test_a_key_is_shown_once_and_works_until_it_is_revoked(admin, boss, operator):
    form = {"name": " billing ", "role": "client", "once": "abc"}
    operator.is_refused("settings/keys/new", 403, **form)
    key = secret(boss, "settings/keys/new", **form)
    assert authenticate(BearerToken(key)).name == "key:billing"
    assert key not in boss.sees("settings/keys")
    assert invalid_fields(boss.is_refused("settings/keys/new", name="x" * 200, role="client")) == ["name"]
    boss.submits(f"settings/keys/{ApiKey.objects.get(tenant=admin.tenant).id}/revoke")
    with pytest.raises(Unauthorized):
        authenticate(BearerToken(key))


def test_a_key_is_bound_to_an_agent_by_choosing_it_as_the_role(api, api_as, outsider, boss):
    agent = api.agent("desk")
    key = secret(boss, "settings/keys/new", name="outside", role=f"agent:{agent}")
    assert authenticate(BearerToken(key), or_bound=True).agent_id == agent
    assert "outsideBound to desk" in boss.reads("settings/keys").replace("outside ", "outside")
    for role in (f"agent:{api_as(outsider).agent()}", "agent:", "agent:x"):
        boss.is_refused("settings/keys/new", role=role)


def test_only_the_owner_lists_and_creates_tenants(admin, outsider, boss, viewer):
    slug = f"{admin.tenant.slug}-b"
    assert "installation's owner" in boss.reads("settings/tenants", 403)
    boss.is_refused("settings/tenants", 403, slug=slug)
    User.objects.filter(email=viewer.email).update(is_owner=True)
    assert f"{outsider.tenant.slug} $0.00 this month · 0 members Manage" in viewer.reads(
        "settings/tenants?q=" + outsider.tenant.slug
    )
    viewer.sees(f"/t/{outsider.tenant.slug}/inbox", 404)
    for bad in ("Not A Slug", outsider.tenant.slug):
        assert invalid_fields(viewer.is_refused("settings/tenants", slug=bad)) == ["slug"]
    members_page = viewer.submits("settings/tenants", slug=f" {slug} ")
    assert members_page == f"/t/{slug}/settings/members"
    assert f"{viewer.email} You Owner" in viewer.reads(members_page)


def test_an_owner_in_no_tenant_can_create_one(admin, viewer):
    User.objects.filter(email=viewer.email).update(is_owner=True)
    members.remove_member(admin, viewer.member.id)
    assert "or create a tenant" in viewer.reads("/")
    assert viewer.submits("/", slug=f"{admin.tenant.slug}-b") == f"/t/{admin.tenant.slug}-b/settings/members"


def test_the_navigation_says_why_a_section_is_closed(boss, operator):
    assert f'href="{boss.url("audit")}"' in boss.sees("runs")
    page = operator.sees("runs")
    assert f'href="{boss.url("audit")}"' not in page
    assert "the audit log. That takes the admin role." in page


def test_keys_go_with_the_role_of_whoever_made_them(api, admin, boss):
    leaver = Person(admin, "admin")
    path = f"settings/members/{leaver.member.id}"
    spare = secret(leaver, "settings/keys/new", name="spare", role="admin")
    for name, role in [("through", "worker"), ("shop", "client"), ("board", "viewer")]:
        api_keys.create_key(authenticate(BearerToken(spare)), name, role)
    secret(boss, "settings/keys/new", name="other", role="admin")

    def working():
        return [key["name"] for key in api.get("/keys") if key["created_by"] == leaver.email and not key["revoked_at"]]

    assert boss.reads("settings/keys").count(f"by {leaver.email}") == 4
    page = boss.reads("settings/members")
    assert "working. Keep spare (admin key) Keep through (worker key) Demote to operator" in page
    assert f"Keep shop (client key) Keep board (viewer key) Remove {leaver.email}" in page
    ticked = [f"key:{key['id']}" for key in api.get("/keys") if key["name"] in ("spare", "through", "shop")]
    boss.submits(f"{path}/role", role="viewer", keep=ticked)
    api.put(f"/members/{leaver.member.id}", role="admin")
    api.put(f"/members/{leaver.member.id}", role="viewer", revoke_keys=False)
    boss.submits(f"{path}/role", role="operator")
    assert working() == ["spare", "through", "shop", "board"]

    under_way = authenticate(BearerToken(spare))
    boss.submits(f"{path}/role", role="viewer")
    assert working() == ["board"]
    with pytest.raises(Unauthorized):
        api_keys.create_key(under_way, "late", "admin")
    api.delete(f"/members/{leaver.member.id}")
    assert working() == []
    Person(admin, "admin")
    api.delete(f"/members/{boss.member.id}?revoke_keys=false")
    assert AuditEntry.objects.filter(tenant=admin.tenant, action="key.revoke").count() == 4


def test_the_owner_resets_someone_in_several_tenants_and_each_is_told(admin, outsider, boss, viewer, client):
    path = "settings/tenants/reset"
    members.add_member(outsider, viewer.email, "admin")
    boss.is_refused(path, 403, email=viewer.email)
    User.objects.filter(email=boss.email).update(is_owner=True)
    for wrong in ("nobody@example.com", boss.email):
        assert invalid_fields(boss.is_refused(path, email=wrong)) == ["email"]
    replaced, link = (secret(boss, path, email=viewer.email.upper()) for _ in range(2))
    assert client.get(replaced).status_code == 404
    assert client.post(link, TWICE).status_code == 302
    assert has_password(viewer, NEW)
    for tenant in (admin.tenant, outsider.tenant):
        entry = AuditEntry.objects.filter(tenant=tenant, action="reset.create").last()
        assert (entry.actor, entry.details) == (boss.email, {"email": viewer.email, "as_owner": True})


def test_two_lists_on_a_page_are_paged_separately(boss, operator, monkeypatch):
    monkeypatch.setattr("handrail_server.dashboard.pages.base.visit.PAGE_SIZE", 1)
    for name in ("ann", "bob"):
        boss.is_refused("settings/invitations", 200, email=f"{name}@example.com", role="viewer")

    def turns(query):
        return re.findall(r'class="button" href="[^"?]*\?([^"]*)"', boss.sees(f"settings/members{query}"))

    assert turns("") == ["invitations=2", "page=2"]
    assert turns("?page=2") == ["page=2&amp;invitations=2", "page=1"]
    assert [operator.email in boss.reads(f"settings/members?page={page}") for page in (1, 2)] == [False, True]


def test_a_role_that_someone_else_has_just_changed_is_not_replaced_unseen(api, boss, operator):
    path = f"/members/{operator.member.id}"
    same, other = (boss.opens("settings/members", "member-role", nth=-1) for _ in range(2))
    api.put(path, role="viewer")
    same.is_accepted(role="operator")
    assert f"just given {operator.email} the viewer role" in boss.sees(other.is_accepted(role="admin"))
    assert api.get(path)["role"] == "viewer"


def test_a_tick_for_a_key_that_has_just_been_revoked_changes_nothing_and_says_so(admin, boss):
    leaver = Person(admin, "admin")
    key, _ = api_keys.create_key(members.actor_for(leaver.member), "spare", "admin")
    api_keys.revoke_key(admin, key.id)
    page = boss.sees(boss.submits(f"settings/members/{leaver.member.id}/remove", keep=f"key:{key.id}"))
    assert "already switched off" in page
    assert is_signed_in(leaver)


def test_retention_keeps_someone_elses_change_and_shows_a_clash(api, boss):
    first, second = (boss.opens("settings/retention", "retention") for _ in range(2))
    api.put("/retention", audit_days=400)
    first.is_accepted(conversation_days="30")
    assert api.get("/retention").items() >= {"conversation_days": 30, "audit_days": 400}.items()
    clash = second.is_refused(409, audit_days="90")
    assert (clash.clashes, clash.values["conversation_days"]) == (["400"], "30")
    clash.is_accepted()
    assert api.get("/retention").items() >= {"conversation_days": 30, "audit_days": 90}.items()


def test_a_ceiling_keeps_someone_elses_change_and_shows_a_clash(admin, api):
    owner, path = new_owner(admin), f"settings/tenants/{admin.tenant.id}"
    first, untouched, edited = (owner.opens(path, "tenant-ceiling") for _ in range(3))
    assert first.is_refused(budget_ceiling_usd="lots").invalid == ["budget_ceiling_usd"]
    first.is_accepted(budget_ceiling_usd="$50")
    untouched.is_accepted()
    clash = edited.is_refused(409, budget_ceiling_usd="900")
    assert (clash.clashes, api.get("/budget")["ceiling_usd"]) == (["50"], "50")
    clash.is_accepted(budget_ceiling_usd="")
    assert api.get("/budget")["ceiling_usd"] is None


def test_an_end_user_is_counted_exported_and_erased_after_their_id_is_typed(api, boss):
    user, page = "<b>shop/ann", "settings/end-users?user=%3Cb%3Eshop%2Fann"
    run_id = api.send(api.agent(), "Where is my order?", user=user)
    assert user not in boss.sees(page)
    assert "1 run of this user has not ended" in boss.reads(page)
    assert b"Where is my order?" in boss.client.get(boss.url(page.replace("?", "/export?"))).getvalue()

    form = boss.opens(page, "end-user-erase")
    assert "That is not this user's id" in form.is_refused(confirmation=user.upper(), force=True).text
    assert "nothing was erased" in form.is_refused(409, confirmation=user).text
    assert form.is_accepted(confirmation=user, force=True) == "settings/end-users"
    api.get(f"/runs/{run_id}", 404)
    assert "This user was erased" in (text := boss.reads(page))
    assert "Nothing is held" in text
    assert "erased an end user" in boss.reads("audit")
    assert "can't be a user's id" in boss.reads("settings/end-users?user=a%09b")
