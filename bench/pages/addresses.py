"""The address of every page, found from the URL patterns. A route whose arguments are not known here is an error."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import URLPattern, reverse

from bench.pages.sample_runs import CHAT, Subjects
from handrail_server.agents.memory.actions import add_memory
from handrail_server.agents.models import Agent, Skill
from handrail_server.agents.policies import group_actions
from handrail_server.agents.tools import mcp_servers
from handrail_server.dashboard.demo.tenant import EMAIL, SLUG
from handrail_server.dashboard.pages import urls
from handrail_server.dashboard.pages.base.visit import actor_in
from handrail_server.dashboard.pages.runs.presenters import state_tabs
from handrail_server.dashboard.pages.runs.views import run_detail as run_page
from handrail_server.integrations.notifications import webhooks
from handrail_server.integrations.triggers import hooks, schedules
from handrail_server.runs.evals.models import Eval
from handrail_server.runs.evals.suites import actions as suite_actions
from handrail_server.runs.files.actions import upload_file
from handrail_server.runs.models import Ask, Run
from handrail_server.runs.queries import usage as usage_queries
from handrail_server.tenants import audit
from handrail_server.tenants.accounts import invitations, members, passwords, sign_in_links
from handrail_server.tenants.models import AuditEntry, User
from handrail_server.tenants.vault import credentials, vault_models

_NO_PAGES = ("sign-out", "theme", "password", "oidc-start", "oidc-callback")

Choices = dict[str, dict[str, Any]]
"""Variants of a page, by label: the arguments of its path, or the parameters of its query."""


def of_every_page(subjects: Subjects) -> dict[str, str]:
    """The addresses, by names that are the same in every installation.

    Call this only once, because it creates the objects that some pages need and the demo lacks.
    """
    arguments, queries = _arguments(subjects), _queries(subjects)
    found = {}
    for pattern, tenant in _pages():
        for subject, given in _fill(pattern, arguments).items():
            path = reverse(pattern.name, kwargs=tenant | given)
            for label, query in queries.get(pattern.name or "", {"": {}}).items():
                name = " ".join(filter(None, (pattern.name, subject and f"({subject})", label)))
                found[name] = f"{path}?{urlencode(query)}" if query else path
    return found


def _pages() -> Iterator[tuple[URLPattern, dict[str, str]]]:
    for pattern in urls.urlpatterns:
        if isinstance(pattern, URLPattern) and pattern.name and pattern.name not in _NO_PAGES:
            yield pattern, {}
    yield from ((pattern, {"slug": SLUG}) for pattern in urls.tenant_patterns if pattern.callback.get)


def _fill(pattern: URLPattern, arguments: dict[str, Choices]) -> Choices:
    route, wanted = str(pattern.pattern), set(pattern.pattern.converters)
    if not wanted:
        return {"": {}}
    choices = arguments.get(route) or arguments.get(route.partition("/<")[0], {})
    if not choices or any(wanted - given.keys() for given in choices.values()):
        raise LookupError(f"Give the route {route} its arguments in bench/pages/addresses.py.")
    return {label: {name: given[name] for name in wanted} for label, given in choices.items()}


def _arguments(subjects: Subjects) -> dict[str, Choices]:
    """The arguments for each route, by the whole route or by the part before its first argument."""
    User.objects.filter(email=EMAIL).update(is_owner=True)
    actor = actor_in(user := User.objects.get(email=EMAIL), SLUG)
    draft = mcp_servers.draft_new(actor, {"name": "never called", "url": "http://127.0.0.1:9/mcp"})
    member = members.add_member(actor, "viewer@example.com", "viewer")
    support = Agent.objects.get(name="support").id
    unused = {"name": "never used", "enabled": False}
    trigger = unused | {"agent_id": support}
    audit.record_for_installation("cli", "tool.forget", "tool:unused")
    open_asks = Ask.objects.filter(status="open").order_by("-id")
    tree_agent = Run.objects.get(id=subjects.tree).agent_id
    suite = suite_actions.save_suite(actor, None, {"name": "never run", "agent": tree_agent}).id
    suite_actions.set_checks(actor, suite, subjects.tree, {"checks": [{"kind": "must_not_call", "tool": "wait"}]})

    def one(**given: Any) -> Choices:
        return {"": given}

    def late_in(run_id: int) -> dict[str, int]:
        """A step at four fifths of the run. The long run is compacted near its end, so its last request is a small
        one.
        """
        run = Run.objects.get(id=run_id)
        return {"id": run.id, "number": run.step * 4 // 5, "sequence": run.last_sequence}

    return {
        "welcome": one(token=sign_in_links.issue_link(user)),
        "join": one(token=invitations.invite(actor, "invited@example.com", "viewer")[1]),
        "reset": one(token=passwords.issue_reset(actor, member.id)[1]),
        "inbox": {
            **{kind: {"id": open_asks.filter(kind=kind)[0].id} for kind in ("question", "limit")},
            "approval": {"id": open_asks.filter(kind="approval").earliest("id").id},
        },
        "runs": {"tree": late_in(subjects.tree), "long": late_in(subjects.long)},
        # The demo's longest run is a child, which can't be forked. Its page would have no preview to read.
        "runs/<int:id>/fork": {
            "tree": {"id": subjects.tree},
            "long": {"id": Run.objects.get(id=subjects.long).root_run_id},
        },
        "agents": one(id=support, memory_id=add_memory(actor, support, {"title": "Hours", "body": "9 to 5"}).id),
        "conversations": {"long": {"id": Run.objects.get(id=subjects.long).conversation_id}},
        "evals": one(id=(eval := Eval.objects.earliest("id")).id, run_id=eval.cases.latest("id").run_id),
        "runs/<int:id>/suite": one(id=subjects.tree),
        "suites": one(id=suite, run_id=subjects.tree),
        "policies/agents": one(id=support),
        "files": one(id=upload_file(actor, SimpleUploadedFile("orders.csv", b"order,total\n1,20\n")).id),
        "skills": one(id=Skill.objects.get().id),
        "audit": one(id=AuditEntry.objects.filter(action="agent.update").earliest("id").id),
        "vault/models": one(id=vault_models.list_models(actor.tenant)[0].id),
        "vault/credentials": one(id=credentials.create_credential(actor, "never used", "no secret").id),
        "settings/notifications": one(id=webhooks.create_webhook(actor, unused | {"url": "https://example.com"})[0].id),
        "settings/schedules": one(
            id=schedules.save_schedule(actor, None, trigger | {"cron": "@daily", "message": "Go"}).id
        ),
        "settings/groups": one(id=group_actions.save_group(actor, None, {"name": "finance", "members": [EMAIL]}).id),
        "settings/hooks": one(id=hooks.save_hook(actor, None, trigger).id),
        "settings/installation/audit/entries": one(id=AuditEntry.objects.filter(tenant=None).earliest("id").id),
        "settings/tenants": one(id=actor.tenant.id),
        "tools/catalogue": one(name="refund"),
        "tools/servers": one(id=mcp_servers.save_server(actor, draft, [], ()).id),
    }


def _queries(subjects: Subjects) -> dict[str, Choices]:
    """The queries for the routes that have tabs or filters, by the route's name."""

    def each(*queries: dict[str, Any]) -> Choices:
        return {urlencode(query, safe="*:"): query for query in queries}

    support, tracker, researcher = (Agent.objects.get(name=name).id for name in ("support", "tracker", "researcher"))
    today = usage_queries.today()
    # The demo's runs race to open the inbox's first ask, and an approval takes more queries than a question.
    approval = Ask.objects.filter(status="open", kind="approval").earliest("id")
    return {
        "inbox": {"": {"first": approval.id}, **each({"show": "decided"})},
        "ask-text": each({"part": "question"}),
        "runs": {
            **each({}, *({"state": state} for state in state_tabs.STATES_BY_TAB), {"children": 1}),
            **each({"q": "bookshelf"}, {"q": "nowhere"}),
            **each({"feedback": "down"}),
            "of this month": {"since": today.replace(day=1), "until": today, "children": 1},
            "of this month, by a model": {"since": today.replace(day=1), "model": "nowhere", "children": 1},
            "of an agent": {"agent": support},
            "of an agent, children=1": {"agent": support, "children": 1},
            "of an agent, failed": {"agent": tracker, "state": "failed"},
            "of a sub-agent": {"agent": researcher},
            "of a sub-agent, children=1": {"agent": researcher, "children": 1},
            "with the tree": {"agent": Run.objects.get(id=subjects.tree).agent_id},
        },
        "calls": {
            **each({}, {"tool": "refund"}, {"tool": "nowhere"}, {"tool": "refund", "user": "nobody"}),
            **each({"verdict": "ask"}, {"verdict": "deny"}, {"outcome": "unknown"}),
            **each({"q": "bookshelf"}, {"q": "nowhere"}),
            **each({"argument": "order_id=A-1001"}, {"argument": "order_id=nowhere"}),
            "of an agent": {"agent_id": support},
            "of the tree": {"run_id": subjects.tree},
            "of today": {"since": today},
        },
        "run": each(*({"tab": tab} for tab in run_page._TABS)),
        "agent": each({}, {"chat": CHAT}),
        "agent-conversations": each({}, {"show": "chats"}),
        "conversation": each({}, {"from": 0}),
        "policy-explain": {"": {"agent": "support", "tool": "refund", "arguments": '{"cents": 20000}'}},
        "usage": each({}, {"by": "model"}, {"by": "day"}),
        "audit": {
            **each({}, {"action": "ask.*"}, {"action": "agent.create"}, {"target": "key:1"}, {"actor": EMAIL}),
            "of today": {"from": today, "to": today},
        },
    }
