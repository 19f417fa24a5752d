"""Tries each route of the table as every role, anonymously, and from another tenant."""

import html
import re
from collections import ChainMap
from dataclasses import replace
from urllib.parse import quote, urlencode

from django.db.models import Max

from handrail_server.tenants.models import AuditEntry
from handrail_server.tenants.vault import credentials
from tests.access.route import each, fill
from tests.access.table import ACCOUNTS, AG_UI, INSTALLATION, OWNER, PAGES, PUBLIC, REST, SOCKETS, TASKS
from tests.access.things import Things
from tests.dashboard.pages.people import page_text

NO_ACCESS = "closed 4403"
NO_HANDSHAKE = "HTTP 403"
JUNK = ["a\0b", "9" * 40, "9" * 18, "-1", "²"]
PARAMETERS = """q agent state before after through tree page first show tab part preset credentials children add against
    all ancestors arguments at by calls calls_made chat day file model provider source step tool turn version actor
    action target from to since until month invitations""".split()  # noqa: SIM905
FIELDS = """text choice verdict run then agent message key once name description system_prompt model model_id script
    answer call version""".split()  # noqa: SIM905


def things_for(route, home):
    """A `Things` in which every object that the route names already exists."""
    things = home.things if route.method == "GET" else Things(home)
    route.filled(things)
    return things


def gets_through(route, home, who, caller, things):
    """Checks that the request succeeds, and that it audits and stores what the table says."""
    last_entry = AuditEntry.objects.aggregate(id=Max("id"))["id"]
    changes = home.watch() if route.method != "GET" and not route.audits else None

    reply = caller.tries(route, things)

    assert reply.status == route.success, f"{who}: {page_text(reply.text)[:500]}"
    if route.audits:
        by = {} if route in ACCOUNTS else {"actor": caller.name}
        assert route.audits in AuditEntry.objects.filter(id__gt=last_entry, **by).values_list("action", flat=True), who
    elif changes:
        assert bool(changes()) == route.stores, who
    if not route.is_rest and route not in ACCOUNTS:
        assert "sign-in" not in reply.headers.get("Location", ""), who


def only_the_allowed_get_through(route, home, callers, things):
    """Refused callers go first. The success that follows shows that they were refused for their role, and not for a bad
    request.
    """
    changes = home.watch()
    for role in callers.keys() - route.allowed:
        reply = callers[role].tries(route, things)
        assert reply.status == route.refusal, role
        assert any(why.format(role=role) in html.unescape(reply.text) for why in route.says), role
    assert not changes(), f"by one of {callers.keys() - route.allowed}"
    first, *others = sorted(callers.keys() & route.allowed)
    gets_through(route, home, first, callers[first], things)
    for role in others:
        gets_through(route, home, role, callers[role], things_for(route, home))


def missing_like(value, impossible=()):
    """Values of the same kind as `value` that name no object."""
    if isinstance(value, str):
        return [value[:-1] + ("1" if value.endswith("0") else "0")]
    return [10**15, *impossible]


def shown(reply, value):
    """A reply's status and text, without ids, because a page may repeat the id that it was given."""
    text = f"{reply.headers.get('Location')} {page_text(reply.text)}"
    return reply.status, text.replace(value, "N") if isinstance(value, str) else re.sub(r"\d+", "N", text)


def foreign_reads_as_missing(route, home, abroad, stranger, things):
    """Checks that another tenant's object looks exactly like a missing one.

    The stranger makes the request in their own tenant, with one id at a time replaced by one of ours.
    """
    objects = [name for name in route.places if name not in Things.NO_OBJECTS]
    for name in objects:
        own = {other: abroad.things[other] for other in ["tenant", *objects] if other != name}
        is_in_path = f"{{{name}}}" in route.address.partition("?")[0]
        impossible = [0, 2**62, 2**63, 10**30] if route.is_rest else [10**30]
        tried = [things[name], *missing_like(things[name], impossible if is_in_path else ())]
        replies = [stranger.tries(route, ChainMap({name: value}, own, things)) for value in tried]
        assert {shown(*each) for each in zip(replies, tried, strict=True)} == {shown(replies[1], tried[1])}, name
        if is_in_path:
            assert replies[0].status == 404, name
        if is_in_path and route.is_rest and isinstance(things[name], int):
            assert len({reply.text for reply in replies}) == 1, name
    if route.method == "GET" and not objects and route.allowed != OWNER:
        reply = stranger.tries(route, ChainMap({"tenant": abroad.things.tenant}, things))
        assert (reply.status, home.mark in reply.text) == (route.success, False), "an outsider at home"


@each(REST)
def test_rest(route, home, abroad):
    things, changes = things_for(route, home), home.watch()
    for who, caller in {"anonymous": home.anonymous, "revoked": home.revoked, "cookie": home.people["admin"]}.items():
        assert caller.tries(route, things).status == 401, who
    foreign_reads_as_missing(route, home, abroad, abroad.keys["admin"], things)
    shared_may = "/calls/{" in route.address
    for who, (caller, status) in {
        "an owner who names no tenant": (replace(home.owners_key, tenant=""), 400),
        "an admin who names this tenant": (replace(abroad.keys["admin"], tenant=things.tenant), 403),
        "a shared worker": (abroad.shared_key, 404) if shared_may else (home.shared_key, 403),
    }.items():
        assert caller.tries(route, things).status == status, who
    assert not changes(), "by someone without a key of this tenant"

    only_the_allowed_get_through(route, home, home.keys, things)
    for caller in (home.owners_key, home.shared_key)[: 1 + shared_may]:
        gets_through(route, home, caller.name, caller, things_for(route, home))


@each(AG_UI)
def test_ag_ui(route, home, abroad):
    things = things_for(route, home)
    for who, caller in {"anonymous": home.anonymous, "revoked": home.revoked, "cookie": home.people["admin"]}.items():
        assert caller.tries(route, things).status == 401, who
    for who, caller in {"an owner": home.owners_key, "a shared worker": home.shared_key}.items():
        assert caller.tries(route, things).status == 403, who
    foreign_reads_as_missing(route, home, abroad, abroad.keys["admin"], things)
    only_the_allowed_get_through(route, home, home.keys, things)


@each(TASKS)
def test_tasks(route, home, abroad):
    things, changes = things_for(route, home), home.watch()
    for who, (caller, status) in {
        "anonymous": (home.anonymous, 401),
        "revoked": (home.revoked, 401),
        "an owner": (home.owners_key, 403),
        "another tenant's worker": (abroad.keys["worker"], 404),
        "a shared worker": (home.shared_key, 404),
    }.items():
        assert caller.tries(route, things).status == status, who
    assert not changes()
    only_the_allowed_get_through(replace(route, says=("A worker needs",)), home, home.keys, things)


@each(INSTALLATION)
def test_installation(route, home):
    things = things_for(route, home)
    for who, caller in {"anonymous": home.anonymous, "revoked": home.revoked, "cookie": home.owner}.items():
        assert caller.tries(route, things).status == 401, who
    callers = home.keys | {"shared": home.shared_key, "owner": replace(home.owners_key, tenant="")}
    only_the_allowed_get_through(replace(route, says=("Only the installation's owner",)), home, callers, things)


@each(PAGES)
def test_pages(route, home, abroad):
    things, changes = things_for(route, home), home.watch()
    for who, caller in {"anonymous": home.anonymous, "a key": home.keys["admin"]}.items():
        reply = caller.tries(route, things)
        assert reply.status == (204 if route.htmx else 302), who
        assert reply.headers["HX-Redirect" if route.htmx else "Location"].startswith("/sign-in?next="), who
    # The outsider also owns the installation, which gives no access to another tenant's pages.
    outsider = abroad.owning_admin
    ours, nobodys = (outsider.tries(route, ChainMap({"tenant": slug}, things)) for slug in (things.tenant, "no-such"))
    assert (ours.status, ours.text) == (404, nobodys.text), "outsider"
    foreign_reads_as_missing(route, home, abroad, outsider, things)
    if route.method == "POST":
        reply = (home.owner if route.allowed == OWNER else home.people["admin"]).tries(route, things, csrf=False)
        assert (reply.status, "That form has expired" in reply.text) == (403, True), "without the CSRF token"
    assert not changes(), "by someone outside this tenant"

    callers = home.people | ({"owner": home.owner} if route.allowed == OWNER else {})
    only_the_allowed_get_through(route, home, callers, things)


def test_pages_that_every_member_opens_keep_part_of_themselves_for_admins(still_home):
    things = still_home.things
    credential = credentials.get_credential(still_home.admin.tenant, things.credential).name
    for path, kept in {"vault": credential, "tools/servers": things.mcp_url, "tools/search": things.mcp_url}.items():
        pages = {role: each.send("GET", f"/t/{things.tenant}/{path}") for role, each in still_home.people.items()}
        assert [role for role, page in pages.items() if kept in page.text] == ["admin"], path


@each(ACCOUNTS)
def test_accounts(route, home, abroad):
    # These sign people in and out, so each gets people of its own.
    callers = {role: home.new_person(role) for role in ("viewer", "operator", "admin")}
    callers |= {"anonymous": home.anonymous, "outsider": abroad.new_person("admin")}
    callers |= {"lone owner": home.new_lone_owner()} if "lone owner" in route.allowed else {}
    things, changes = things_for(route, home), home.watch()
    for who, caller in callers.items():
        if route.method == "POST":
            assert caller.tries(route, things, csrf=False).status == 403, f"{who} without the CSRF token"
        for token in (name for name in route.places if name.endswith("_token")):
            wrong = ChainMap({token: missing_like(things[token])[0]}, things)
            assert caller.tries(route, wrong).status == 404, f"{who} with a wrong token"
        if who not in route.allowed:
            reply = caller.tries(route, things)
            if who == "anonymous":
                assert (reply.status, reply.headers["Location"].partition("?")[0]) == (302, "/sign-in")
            else:
                assert reply.status == (404 if "tenant" in route.places else route.refusal), who
    assert not changes()
    assert not AuditEntry.objects.filter(action="tenant.create", tenant__slug=things.new)

    for who in callers.keys() & route.allowed:
        gets_through(route, home, who, callers[who], things_for(route, home))


@each(PUBLIC)
def test_public(route, home):
    for who, caller in {"anonymous": home.anonymous, "revoked": home.revoked, "viewer": home.people["viewer"]}.items():
        reply = caller.tries(route, home.things)
        assert (reply.status, home.mark in reply.text) == (route.success, False), who


@each([route for route in SOCKETS if route.method == "JOIN"])
def test_sockets_for_keys(route, home, abroad):
    address, join = route.filled(home.things)
    changes = home.watch()
    for who, caller in {"anonymous": home.anonymous, "revoked": home.revoked, "cookie": home.people["admin"]}.items():
        assert caller.opens(address, join) == NO_HANDSHAKE, who
    for role in home.keys.keys() - route.allowed:
        assert home.keys[role].opens(address, join) == NO_HANDSHAKE, role
    if "run" in route.places:
        missing = fill(route.body, ChainMap({"run": 10**15}, home.things))
        assert abroad.keys["admin"].opens(address, join) == abroad.keys["admin"].opens(address, missing) != "ok"
    assert not changes()

    for role in route.allowed:
        assert home.keys[role].opens(address, join) == "ok", role
    for_workers = "worker" in route.allowed
    assert home.shared_key.opens(address, join) == ("ok" if for_workers else NO_HANDSHAKE)
    assert home.owners_key.opens(address, join) == (NO_HANDSHAKE if for_workers else "ok")


@each([route for route in SOCKETS if route.method == "WATCH"])
def test_sockets_for_members(route, home, abroad):
    address, _ = route.filled(home.things)
    for who, caller in {"anonymous": home.anonymous, "a key": home.keys["admin"]}.items():
        assert caller.opens(address) == NO_ACCESS, who
    for slug in (home.things.tenant, abroad.things.tenant):
        assert abroad.owning_admin.opens(route.filled(ChainMap({"tenant": slug}, home.things))[0]) == NO_ACCESS, slug
    for role, caller in home.people.items():
        assert caller.opens(address) == ("ok" if role in route.allowed else NO_ACCESS), role
        assert caller.opens(address, origin="https://elsewhere.example") == NO_HANDSHAKE, role


@each([route for route in PAGES if route.method == "GET" and "viewer" not in route.allowed])
def test_a_page_is_no_easier_to_reach_over_the_socket(route, home, abroad):
    address = f"/live?page={quote(route.filled(things_for(route, home))[0], safe='')}"
    refused = {role: caller for role, caller in home.people.items() if role not in route.allowed}
    for who, caller in (refused | {"outsider": abroad.owning_admin}).items():
        assert caller.opens(address) == NO_ACCESS, who


@each(list({(route.method, route.address.partition("?")[0]): route for route in PAGES if not route.htmx}.values()))
def test_junk_in_any_parameter_or_field_is_no_crash(route, home):
    address, form = route.filled(things_for(route, home))
    for junk in JUNK:
        query = urlencode(dict.fromkeys(PARAMETERS if route.method == "GET" else (), junk))
        fields = dict.fromkeys([*FIELDS, *(form or ())], junk)
        assert home.people["admin"].send(route.method, f"{address.partition('?')[0]}?{query}", fields).status < 500, (
            junk
        )
