"""Finds a URL for every page from the URL patterns, so that a new page can't go untested."""

import re

from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client

from handrail_server.agents.models import Agent, McpServer, Memory, Skill
from handrail_server.agents.policies import group_actions
from handrail_server.dashboard.pages.accounts import urls as account_urls
from handrail_server.dashboard.pages.base.visit import actor_in
from handrail_server.dashboard.pages.urls import tenant_patterns
from handrail_server.integrations.notifications.models import Webhook
from handrail_server.integrations.triggers.models import Hook, Schedule
from handrail_server.runs.evals.models import Eval
from handrail_server.runs.evals.suites import actions as suite_actions
from handrail_server.runs.files.actions import upload_file
from handrail_server.runs.models import Ask, Run
from handrail_server.tenants.accounts import invitations, passwords, sign_in_links
from handrail_server.tenants.models import AuditEntry, Credential, VaultModel
from tests.dashboard.pages.people import new_member

_PARAMETER = re.compile(r"[^/]+/<.+?>")
_QUERIES = {"ask-text": "?part=arguments"}
"""The query of each route that needs one."""


def of_any_tenant(person):
    """The pages that every tenant has, however empty."""
    return _pages(person.client, [person.url(route) for route in _tenant_routes() if "<" not in route])


def of_objects(person, tenant):
    """The pages that show one of the demo's objects."""
    runs, asks = Run.objects.filter(tenant=tenant).order_by("id"), Ask.objects.filter(tenant=tenant).order_by("id")
    looped = runs.filter(failure_reason="max_steps", parent_run_id=None).first()
    actor = actor_in(person.member.user, tenant.slug)
    suite = suite_actions.save_suite(actor, None, {"name": "loops", "agent": looped.agent_id})
    suite_actions.set_checks(actor, suite.id, looped.id, {"checks": [{"kind": "rubric", "text": "It gives up."}]})
    examples = {
        "checks": looped.id,
        "suites": suite.id,
        "agents": Agent.objects.get(tenant=tenant, name="support").id,
        "audit": AuditEntry.objects.filter(tenant=tenant, action="agent.update").earliest("id").id,
        "catalogue": "refund",
        "conversations": looped.conversation_id,
        "credentials": Credential.objects.filter(tenant=tenant).earliest("id").id,
        "entries": AuditEntry.objects.create(actor="cli", action="prompts.prune", target="installation", details={}).id,
        "evals": (eval := Eval.objects.get(tenant=tenant)).id,
        "cases": eval.cases.filter(outcome="changed").earliest("id").run_id,
        "events": 1,
        "files": upload_file(
            actor_in(person.member.user, tenant.slug), SimpleUploadedFile("orders.csv", b"order,total\n1042,19.90\n")
        ).id,
        "groups": group_actions.save_group(
            actor_in(person.member.user, tenant.slug), None, {"name": "reviewers", "members": [person.email]}
        ).id,
        "hooks": Hook.objects.get(tenant=tenant).id,
        "notifications": Webhook.objects.get(tenant=tenant).id,
        "schedules": Schedule.objects.get(tenant=tenant).id,
        "tenants": tenant.id,
        "inbox": asks.filter(kind="approval", status="open").first().id,
        "memories": Memory.objects.filter(tenant=tenant, agent__name="support").earliest("id").id,
        "models": VaultModel.objects.filter(tenant=tenant).earliest("id").id,
        "runs": looped.id,
        "servers": McpServer.objects.get(tenant=tenant).id,
        "skills": Skill.objects.filter(tenant=tenant).earliest("id").id,
        "steps": 2,
    }
    paths = [_filled(route, examples) for route in _tenant_routes() if "<" in route]
    # These use routes that are covered above, but show very different content.
    paths += [f"inbox/{ask.id}" for ask in asks.filter(status="open").exclude(id=examples["inbox"])]
    paths += [f"inbox/{asks.exclude(edited_arguments=None).first().id}"]
    paths += [f"audit/{AuditEntry.objects.filter(tenant=tenant, action='ask.approve').earliest('id').id}"]
    tree = runs.get(name="manager").id
    paths += [f"runs/{tree}?tab=timeline", f"runs/{asks.get(kind='question', status='open').root_run_id}"]
    paths += ["policies/explain?agent=support&tool=refund", "settings/end-users?user=ann"]
    return _pages(person.client, map(person.url, paths))


def signed_out(admin):
    """The pages of someone who is not signed in."""
    examples = {
        "join": invitations.invite(admin, "newcomer@example.com", "viewer")[1],
        "reset": passwords.issue_reset(admin, new_member(admin, "viewer").id)[1],
        "welcome": sign_in_links.issue_link(new_member(admin, "viewer", password=None).user),
    }
    # Single sign-on only redirects, and is switched off here.
    routes = [str(route.pattern) for route in account_urls.urlpatterns if not route.name.startswith("oidc-")]
    return _pages(Client(), [f"/{_filled(route, examples)}" for route in routes])


def _tenant_routes():
    return [f"{route.pattern}{_QUERIES.get(route.name, '')}" for route in tenant_patterns if route.callback.get]


def _filled(route, examples):
    def fill(match):
        before = match[0].partition("/")[0]
        assert before in examples, f"Add an example of '{before}' to {__name__}, for the route {route}."
        return f"{before}/{examples[before]}"

    return _PARAMETER.sub(fill, route)


def _pages(client, addresses):
    """Leaves out the URLs that redirect, serve a download or only accept a POST."""
    answers = {address: client.head(address) for address in addresses}
    for address, answer in answers.items():
        assert answer.status_code in (200, 302, 405), (address, answer.status_code)
    return [
        address
        for address, answer in answers.items()
        if answer.status_code == 200 and answer["Content-Type"].startswith("text/html")
    ]
