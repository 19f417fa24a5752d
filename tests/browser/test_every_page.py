"""Opens every page and tab on the demo's data. A console error or a request to another origin fails the test too."""

import itertools
import os
import re
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from django.conf import settings

from handrail.wire import McpTool
from handrail_server.agents import actions
from handrail_server.agents.tools import mcp_servers
from handrail_server.dashboard.demo import tenant as demo_tenant
from handrail_server.dashboard.demo.shop_worker import ShopWorker
from handrail_server.integrations.notifications import webhooks
from handrail_server.integrations.triggers import hooks, schedules
from handrail_server.runs.evals.models import Eval
from handrail_server.runs.models import Ask
from handrail_server.tenants.models import Role, Tenant, User
from handrail_server.tenants.roles import Actor
from handrail_server.tenants.vault import credentials
from tests.browser import addresses
from tests.dashboard.pages.people import Person
from tests.support.browser import DESK, PHONE
from tests.support.waiting import until

SCREENSHOTS = os.environ.get("HANDRAIL_TEST_SCREENSHOTS")
LOOKS = [("light", DESK), ("dark", PHONE), ("dark", DESK), ("light", PHONE)]


@pytest.fixture
def demo(node):
    """The demo's admin, after the demo has played, with a few more objects so that every page has something to show."""
    shop = ShopWorker(node.local_url)
    try:
        demo_tenant.install(shop)
        admin = Actor(Tenant.objects.get(slug=demo_tenant.SLUG), Role.ADMIN, demo_tenant.EMAIL)
        credentials.create_credential(admin, "spare", "not-a-real-key")
        crm = mcp_servers.draft_new(admin, {"name": "crm", "url": f"{node.url}/never-called"})
        mcp_servers.save_server(admin, crm, [McpTool(name="find_customer", input_schema={"type": "object"})], ())
        trigger = {"agent_id": actions.list_agents(admin.tenant).get(name="support").id, "name": "mornings"}
        schedules.save_schedule(
            admin, None, trigger | {"cron": "0 9 * * mon-fri", "message": "Report", "enabled": False}
        )
        hooks.save_hook(admin, None, trigger)
        webhook, _ = webhooks.create_webhook(
            admin, {"name": "on-call", "url": f"{node.url}/none", "events": ["run.cancelled"]}
        )
        webhooks.send_test(admin, webhook.id)
        until(lambda: Ask.objects.filter(tenant=admin.tenant, status="open").count() == 4)
        until(Eval.objects.filter(tenant=admin.tenant, status="completed").exists)
        yield admin
    finally:
        shop.close()


def owner_in(admin):
    person = Person(admin, "admin")
    User.objects.filter(email=person.email).update(is_owner=True)
    return person


@pytest.mark.timeout(3600 if SCREENSHOTS else 600)
def test_no_page_has_a_grave_accessibility_fault_or_is_too_wide(admin, demo, node, browser):
    owner, newcomer = owner_in(demo), owner_in(admin)
    walks = [
        ("outside", None, addresses.signed_out(demo)),
        ("full", owner, addresses.of_any_tenant(owner) + addresses.of_objects(owner, demo.tenant)),
        ("empty", newcomer, addresses.of_any_tenant(newcomer)),
    ]

    faults = []
    for name, person, found in walks:
        page = browser.page(node.url, person and {settings.SESSION_COOKIE_NAME: person.session})
        page.add_init_script(Axe().axe_script)
        page.add_init_script(path=Path(__file__).with_name("inspecting.js"))
        faults += walk(page, name, found)
    assert not faults, "\n".join(faults)


def walk(page, name, found):
    """Opens each page, and each tab that it finds there, in one theme and width. Screenshots are taken in all four."""
    turns = itertools.cycle(LOOKS)
    for address in found:
        for scheme, viewport in LOOKS if SCREENSHOTS else [next(turns)]:
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size(viewport)
            assert page.goto(address).ok, address
            page.wait_for_function("() => inspecting.isSettled()")
            faults = page.evaluate("inspecting.graveViolations", bool(SCREENSHOTS))
            if SCREENSHOTS:
                words = re.findall(r"\w+", re.sub(r"^/t/[^/]+", "", address)) or ["overview"]
                file = f"{'-'.join(words)}.{scheme}-{viewport['width']}.png"
                page.screenshot(path=Path(SCREENSHOTS, name, file), full_page=True)
            page.set_viewport_size(PHONE)
            faults += page.evaluate("inspecting.overflows")
            yield from (f"{address} ({name}, {scheme}, {viewport['width']} px): {fault}" for fault in faults)
        met = set(map(shape, found))
        found += [tab for tab in page.evaluate("inspecting.otherTabs") if shape(tab) not in met]


def shape(address):
    """A key that is equal for the same tab of different objects."""
    return re.sub(r"[?&]chat=[\w-]+|\d+", "", address)
