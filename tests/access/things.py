"""The real objects that the placeholders in the table of routes stand for. Each is made when it is first used."""

import itertools
import secrets
from functools import cached_property
from typing import NamedTuple

from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import transaction
from django.utils.timezone import now

from handrail.wire import Tool
from handrail_server.agents import actions
from handrail_server.agents.memory import actions as memory_actions
from handrail_server.agents.models import CatalogueTool, McpServer, Pause
from handrail_server.agents.policies import group_actions
from handrail_server.agents.skills import actions as skill_actions
from handrail_server.agents.skills import sources as skill_sources
from handrail_server.agents.tools.catalogue import register_shared_tools
from handrail_server.integrations.notifications import outbox, webhooks
from handrail_server.integrations.notifications.models import Webhook
from handrail_server.integrations.triggers import hooks, schedules
from handrail_server.runs.actions import control, pauses
from handrail_server.runs.actions import messages as message_actions
from handrail_server.runs.evals import actions as eval_actions
from handrail_server.runs.evals.models import Eval
from handrail_server.runs.evals.suites import actions as suite_actions
from handrail_server.runs.files.actions import upload_file
from handrail_server.runs.models import OfflineWorker, Task
from handrail_server.runs.queries import access, history
from handrail_server.tenants import audit, owner_actions, tenancy
from handrail_server.tenants.accounts import invitations, passwords, sign_in_links
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.keys.authentication import BearerToken, authenticate
from handrail_server.tenants.models import User
from handrail_server.tenants.vault import credentials, vault_models, web_search
from tests.access.route import fill
from tests.dashboard.pages.people import new_member
from tests.support.waiting import until
from tests.support.worker import call

SKILL = "---\nname: {new}\ndescription: Counts things.\n---\nCount them."

_numbers = itertools.count(1000)


class Upload(NamedTuple):
    name: str
    text: str


def await_first_call(eval):
    """An eval changes in the background until a worker holds its call."""
    until(Task.objects.filter(id__in=eval.open_calls.values("task_id"), holder_id__isnull=False).exists)


class Things:
    """One object of each kind in a tenant. A request that changes one gets a new `Things`."""

    NO_OBJECTS = frozenset(
        {
            "tenant",
            "suites_agent",
            "new",
            "number",
            "email",
            "members_email",
            "upload",
            "mcp_url",
            "installation_entry",
            "childs_call",
            "customer",
            "suspended",
            "owner_key",
            "other_owner",
            "shared_tool",
            "shared_worker",
        }
    )
    """The placeholders that are not the id of an object which could belong to another tenant."""

    def __init__(self, home):
        self._home, self._admin = home, home.admin
        self.tenant, self.mcp_url = home.admin.tenant.slug, home.mcp_url
        self.new, self.number = self._name(), next(_numbers)
        self.email = f"{self.new}@example.com"
        self.upload = Upload("SKILL.md", fill(SKILL, self))
        pauses.resume(self._admin, pauses.TENANT)  # An earlier request's pause would hold this one's runs.
        for running in Eval.objects.filter(tenant=self._admin.tenant, status="running"):  # It may still be changing.
            eval_actions.cancel_eval(self._admin, running.id)

    def __getitem__(self, name):
        return getattr(self, name)

    def _name(self):
        return f"{self._home.mark}-{secrets.token_hex(4)}"

    def _agent(self, actor=None, **definition):
        return actions.create_agent(actor or self._admin, {"name": self._name(), "model": "by-hand", **definition})

    def _send(self, agent_id=None, **message):
        message = message_actions.NewMessage(content=self._name(), **message)
        return message_actions.send_message(self._admin, agent_id or self.agent, message)

    def _calling(self, *calls, **message):
        """A run whose model has made its first reply."""
        run_id = self._send(**message)
        self._home.model.say(self._home.request_of(run_id), self._name(), *calls)
        return run_id

    def _ask_of(self, run_id):
        return access.list_asks(self._admin.tenant, "open").get(run_id=run_id).id

    @cached_property
    def agent(self):
        return self._agent().id

    @cached_property
    def workers_agent(self):
        key = api_keys.create_key(self._admin, None, "worker")[1]
        return self._agent(authenticate(BearerToken(key))).id

    @cached_property
    def second_version(self):
        return actions.update_agent(self._admin, self.agent, {"max_steps": 7}).version

    @cached_property
    def no_assistant(self):
        for agent in actions.list_agents(self._admin.tenant).filter(name="assistant"):
            actions.remove_agent(self._admin, agent.id)

    @cached_property
    def memory(self):
        return memory_actions.add_memory(self._admin, self.agent, {"title": self._name(), "body": "Prefers mail."}).id

    @cached_property
    def skill(self):
        text = fill(SKILL, {"new": self._name()})
        return skill_actions.save_skill(self._admin, skill_sources.from_files([("SKILL.md", text.encode())]))[0].id

    @cached_property
    def run(self):
        """A completed run in the conversation `k`."""
        return self._calling(conversation_key="k")

    @cached_property
    def conversation(self):
        return access.get_run(self._admin.tenant, self.run).conversation_id

    @cached_property
    def eval(self):
        """It is running, and changes no more, because its one call is never answered."""
        draft = {"agent": self.agent, "changes": {"max_steps": 7}}
        started = eval_actions.start_eval(self._admin, draft | {"runs": [self.run]})
        await_first_call(started)
        return started.id

    @cached_property
    def suite(self):
        id = suite_actions.save_suite(self._admin, None, {"name": self._name(), "agent": self.agent}).id
        suite_actions.set_checks(self._admin, id, self.run, {"checks": [{"kind": "must_not_call", "tool": "wait"}]})
        return id

    @cached_property
    def suites_agent(self):
        return actions.get_agent(self._admin.tenant, self.agent).name

    @cached_property
    def live_run(self):
        return self._send()

    @cached_property
    def cancelled_run(self):
        return control.cancel_run(self._admin, self._send(), force=True)

    @cached_property
    def asking_run(self):
        return self._calling(call("ask_human", question=f"{self._name()}?"))

    @cached_property
    def asking_child(self):
        lead = self._calling(call("launch_agent", agent_name=self._agent().name, message="Yours", mode="background"))
        child = access.list_runs(self._admin.tenant).get(parent_run_id=lead).id
        self._home.model.say(self._home.request_of(child), "", call("ask_parent", question="Which year?"))
        return child

    @cached_property
    def childs_call(self):
        run = access.get_run(self._admin.tenant, self.asking_child)
        events = history.serialize_events(run, history.list_events(run))
        return next(event.payload["tool_call_id"] for event in events if event.event_type == "tool_call")

    @cached_property
    def question(self):
        return self._ask_of(self.asking_run)

    @cached_property
    def approval(self):
        assert self._home.shop
        return self._ask_of(self._calling(call("refund")))

    @cached_property
    def limit(self):
        return self._ask_of(self._send(self._agent(policy={"limits": {"max_requests": 0, "on_limit": "ask"}}).id))

    @cached_property
    def deferred_call(self):
        shop = self._home.shop
        task = self._home.tool_task_of(self._calling(call("pay")))
        shop.result(task, status="deferred")
        return task["idempotency_key"]

    @cached_property
    def file(self):
        return upload_file(self._admin, SimpleUploadedFile(f"{self._name()}.txt", b"Notes")).id

    @cached_property
    def tasks_file(self):
        return upload_file(self._admin, SimpleUploadedFile(f"{self._name()}.txt", b"Notes")).id

    @cached_property
    def held_task(self):
        assert self._home.shop
        run_id = self._calling(call("scan", file=self.tasks_file), files=[self.tasks_file])
        return self._home.tool_task_of(run_id)["task_id"]

    def _paused(self, scope, name=None, agent_id=None):
        """Both operators pause it, because each may lift only their own pause. Returns the id of the member's."""
        key = authenticate(BearerToken(self._home.keys["operator"].key))
        row = {"tenant": self._admin.tenant, "scope": scope, "name": name, "agent_id": agent_id, "config_version": 0}
        with self._home.changing_config():
            for person in (key.person, self._home.people["operator"].name):
                pause = Pause.objects.create(**row, reason=self._name(), paused_by=person, person=person)
        return pause.id

    @cached_property
    def pause(self):
        return self._paused("agent", actions.get_agent(self._admin.tenant, self.agent).name, self.agent)

    @cached_property
    def paused_tool(self):
        return self._paused("tool", self.offline_tool)

    @cached_property
    def paused_tenant(self):
        return self._paused("tenant")

    @cached_property
    def offline_tool(self):
        facts = {"side_effect": False, "idempotent": True, "requires_approval": False}
        tool = {"name": self._name(), "description": "Retired.", "input_schema": {"type": "object"}, **facts}
        with self._home.changing_config():
            return CatalogueTool.objects.create(tenant=self._admin.tenant, **tool).name

    @cached_property
    def server(self):
        server = {"name": self._name(), "url": self.mcp_url, "timeout_seconds": 5, "listed_at": now()}
        return McpServer.objects.create(tenant=self._admin.tenant, **server).id

    @cached_property
    def search(self):
        return web_search.save_search(self._admin, {"provider": "searxng", "url": f"{self.mcp_url}/{self._name()}"}).id

    @cached_property
    def credential(self):
        return credentials.create_credential(self._admin, self._name(), "sk-test").id

    @cached_property
    def model(self):
        script = [{"steps": [{"say": "Hello"}]}]
        return vault_models.create_model(
            self._admin, {"name": self._name(), "provider": "scripted", "script": script}
        ).id

    @cached_property
    def key(self):
        return api_keys.create_key(self._admin, self._name(), "viewer")[0].id

    @cached_property
    def _member(self):
        return new_member(self._admin, "viewer")

    @property
    def member(self):
        return self._member.id

    @property
    def members_email(self):
        return self._member.user.email

    @cached_property
    def group(self):
        return group_actions.save_group(self._admin, None, {"name": self._name()}).id

    @cached_property
    def _invited(self):
        return invitations.invite(self._admin, f"{self._name()}@example.com", "viewer")

    @property
    def invitation(self):
        return self._invited[0].id

    @property
    def invitation_token(self):
        return self._invited[1]

    @cached_property
    def reset_token(self):
        return passwords.issue_reset(self._admin, self.member)[1]

    @cached_property
    def sign_in_token(self):
        return sign_in_links.issue_link(self._member.user)

    @cached_property
    def entry(self):
        return audit.list_entries(self._admin).get(target=f"credential:{self.credential}").id

    @cached_property
    def room_for_webhooks(self):
        """Deletes the webhooks of earlier tests, so that they get no deliveries and don't count against the limit."""
        if self is not self._home.things:
            Webhook.objects.filter(tenant=self._admin.tenant).delete()

    @cached_property
    def webhook(self):
        assert self.room_for_webhooks is None
        new = {"name": self._name(), "url": f"{self.mcp_url}/none", "events": ["run.blocked"], "blocked_after": 10**6}
        return webhooks.create_webhook(self._admin, new)[0].id

    @cached_property
    def delivery(self):
        row = outbox.build_delivery(
            webhooks.get_webhook(self._admin, self.webhook), outbox.notice_for_test(self.tenant), 2**41
        )
        row.status = "delivered"
        row.save()
        return row.id

    @cached_property
    def schedule(self):
        new = {"agent_id": self.agent, "name": self._name(), "cron": "@yearly", "message": "Report", "enabled": False}
        return schedules.save_schedule(self._admin, None, new).id

    @cached_property
    def hook(self):
        return hooks.save_hook(self._admin, None, {"agent_id": self.agent, "name": self._name()}).id

    @cached_property
    def hook_token(self):
        return hooks.path_of(hooks.get_hook(self._admin, self.hook)).rpartition("/")[2]

    @cached_property
    def running_schedule(self):
        return schedules.save_schedule(self._admin, self.schedule, {"enabled": True}).id

    @cached_property
    def installation_entry(self):
        return audit.list_installation_entries(tenancy.COMMAND_LINE_OWNER)[0].id

    @cached_property
    def customer(self):
        return tenancy.create_tenant(f"customer-{secrets.token_hex(4)}").id

    @cached_property
    def suspended(self):
        """A suspended tenant, whose slug is `self.new`."""
        return owner_actions.suspend(tenancy.COMMAND_LINE_OWNER, tenancy.create_tenant(self.new).id).id

    @cached_property
    def owner_key(self):
        return api_keys.create_installation_key(tenancy.COMMAND_LINE_OWNER, None, "owner")[0].id

    @cached_property
    def other_owner(self):
        """One of two new owners, because the last owner can't be removed."""
        emails = [f"owner-{secrets.token_hex(4)}@example.com" for _ in range(2)]
        return User.objects.bulk_create(User(email=email, is_owner=True) for email in emails)[0].id

    def _offline_worker(self, tenant):
        served = {"serves_models": True, "tools": []}
        return OfflineWorker.objects.create(tenant=tenant, worker_id=self._name(), last_seen_at=now(), **served).id

    @cached_property
    def offline_worker(self):
        return self._offline_worker(self._admin.tenant)

    @cached_property
    def shared_worker(self):
        return self._offline_worker(None)

    @cached_property
    def shared_tool(self):
        with transaction.atomic():
            register_shared_tools("cli", [Tool(name := f"shared-{secrets.token_hex(4)}")])
        return name
