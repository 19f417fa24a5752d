"""Every address that Handrail answers, and who may use it. The roles are those of docs/access.md.

A new route needs a line here, and test_complete.py fails until it has one. `Route` explains the columns.
"""

from dataclasses import replace

from dashboard.views.policies.policy_form import fields_of
from policies.schema import OPEN
from tests.access.route import Route
from tests.access.things import SKILL
from tests.dashboard.pages.people import PASSWORD

ADMINS = frozenset({"admin"})
OPERATORS = ADMINS | {"operator"}
SENDERS = OPERATORS | {"client"}
READERS = SENDERS | {"viewer"}
WORKERS = frozenset({"worker"})
OWNER = frozenset({"owner"})
SIGNED_IN = frozenset({"viewer", "operator", "admin", "outsider"})
ANYONE = SIGNED_IN | {"anonymous"}


def under(prefix, *routes):
    return [replace(route, line=f"{route.method} {prefix}{route.address}") for route in routes]


_ADMIN_ALONE = ("The {role} role can", "Only an admin decides")
_OWNER_ALONE = ("Only the installation's owner",)
_MESSAGE = {"content": "Hi"}
_LIMIT = {"limits": {"max_requests": "{number}"}}
_SERVER = {"name": "{new}", "url": "{mcp_url}"}
_SEARCH = {"provider": "searxng", "url": "{mcp_url}/{new}"}
_MEMORY = {"title": "{new}", "body": "Prefers mail."}
_CREDENTIAL = {"name": "{new}", "secret": "sk-new"}
_OTHER_PASSWORD = {"password": "another unusual password", "again": "another unusual password"}
_POLICY_FORM = fields_of(OPEN) | {"do": "save", "max_requests": "{number}"}
_MATRIX = {"do": "save", "rows": "{agent}", "mode_{agent}": "disabled", "digest_{agent}": "{agent_digest}"}

REST = under(
    "/api/v1",
    Route("GET /agents", READERS | WORKERS),
    Route("POST /agents", ADMINS | WORKERS, {"name": "{new}"}, "agent.create", 201),
    Route("GET /agents/{agent}", READERS | WORKERS),
    Route("PUT /agents/{agent}", ADMINS, {"max_steps": 5}, "agent.update"),
    Route("PUT /agents/{workers_agent}", ADMINS | WORKERS, {"max_steps": 5}, "agent.update"),
    Route("DELETE /agents/{agent}", ADMINS, None, "agent.remove"),
    Route("DELETE /agents/{workers_agent}", ADMINS, None, "agent.remove"),
    Route("GET /agents/{agent}/versions", READERS),
    Route("POST /agents/{agent}/messages", SENDERS, _MESSAGE, status=202),
    Route("GET /agents/{agent}/messages?conversation_key=k", READERS, given="run"),
    Route("GET /agents/{agent}/status", READERS),
    Route("GET /agents/{agent}/runs", READERS),
    Route("GET /agents/{agent}/conversations", READERS),
    Route("GET /agents/{agent}/conversations/k", READERS, given="run"),
    Route("DELETE /agents/{agent}/conversations/k", OPERATORS, None, "conversation.delete", given="run"),
    Route("GET /agents/{agent}/memories", READERS),
    Route("POST /agents/{agent}/memories", ADMINS, _MEMORY, "memory.create", 201),
    Route("DELETE /agents/{agent}/memories/{memory}", ADMINS, None, "memory.delete"),
    Route("GET /runs", READERS),
    Route("GET /runs?agent_id={agent}", READERS, given="run"),
    Route("GET /runs/{run}", READERS),
    Route("GET /runs/{run}/tree", READERS),
    Route("GET /runs/{run}/events", READERS),
    Route("GET /runs/{run}/stream", READERS),
    Route("GET /runs/{run}/summary", READERS),
    Route("GET /runs/{run}/steps/1/request", READERS),
    Route("POST /runs/{asking_run}/reply", SENDERS, {"answer": "Yes"}, "ask.answer", 202),
    Route("POST /runs/{live_run}/steer", OPERATORS, {"message": "Hurry"}, "run.steer", 202),
    Route("POST /runs/{live_run}/cancel", OPERATORS, {"force": True}, "run.cancel", 202),
    Route("POST /runs/{cancelled_run}/retry", OPERATORS, None, "run.retry", 202),
    Route("POST /runs/{run}/fork", OPERATORS, {"step": 0}, "run.fork", 202),
    Route("GET /asks", READERS),
    Route("GET /asks/{question}", READERS),
    Route("POST /asks/{question}/answer", SENDERS, {"answer": "Yes"}, "ask.answer", 202),
    Route("POST /asks/{approval}/approve", OPERATORS, {"on_behalf_of": "Ada"}, "ask.approve", 202),
    Route("POST /asks/{approval}/deny", OPERATORS, {"reason": "No"}, "ask.deny", 202),
    Route("POST /asks/{limit}/approve", ADMINS, {"on_behalf_of": "Ada"}, "ask.approve", 202, says=_ADMIN_ALONE),
    Route("POST /asks/{limit}/deny", ADMINS, {"reason": "No"}, "ask.deny", 202, says=_ADMIN_ALONE),
    Route("POST /calls/{deferred_call}/result", OPERATORS | WORKERS, {"error": "Declined"}, status=202),
    Route("GET /policy", READERS),
    Route("PUT /policy", ADMINS, _LIMIT, "policy.update"),
    Route("POST /policy/explain", READERS, {"tool": "wait", "agent": "{agent}"}, stores=False),
    Route("POST /policy/what-if", ADMINS, {"policy": _LIMIT, "agent": "{agent}"}, stores=False),
    Route("GET /credentials", ADMINS),
    Route("POST /credentials", ADMINS, _CREDENTIAL, "credential.create", 201),
    Route("GET /credentials/{credential}", ADMINS),
    Route("PUT /credentials/{credential}", ADMINS, {"secret": "sk-new"}, "credential.update"),
    Route("DELETE /credentials/{credential}", ADMINS, None, "credential.delete"),
    Route("GET /models", READERS),
    Route("POST /models", ADMINS, {"name": "{new}", "provider": "scripted"}, "model.create", 201),
    Route("GET /models/{model}", READERS),
    Route("PUT /models/{model}", ADMINS, {"default": True}, "model.update"),
    Route("DELETE /models/{model}", ADMINS, None, "model.delete"),
    Route("POST /models/{model}/test", ADMINS, None, "model.test"),
    Route("GET /tools", READERS),
    Route("DELETE /tools/{offline_tool}", ADMINS, None, "tool.forget"),
    Route("GET /workers", READERS),
    Route("GET /mcp-servers", ADMINS),
    Route("POST /mcp-servers", ADMINS, _SERVER, "mcp_server.create", 201),
    Route("GET /mcp-servers/{server}", ADMINS),
    Route("PUT /mcp-servers/{server}", ADMINS, {"prefix": "crm_"}, "mcp_server.update"),
    Route("DELETE /mcp-servers/{server}", ADMINS, None, "mcp_server.delete"),
    Route("POST /mcp-servers/{server}/refresh", ADMINS, None, "mcp_server.refresh"),
    Route("GET /search", ADMINS, given="search"),
    Route("PUT /search", ADMINS, _SEARCH, "search.update", given="search"),
    Route("DELETE /search", ADMINS, None, "search.delete", given="search"),
    Route("GET /skills", READERS),
    Route("POST /skills", ADMINS, {"files": {"SKILL.md": SKILL}}, "skill.create", 201),
    Route("GET /skills/{skill}", READERS),
    Route("GET /skills/{skill}/files/SKILL.md", READERS),
    Route("DELETE /skills/{skill}", ADMINS, None, "skill.delete"),
    Route("POST /starter-set", ADMINS, None, "agent.create", given="no_assistant"),
    Route("GET /usage", READERS),
    Route("GET /usage?agent_id={agent}", READERS, given="run"),
    Route("GET /budget", READERS),
    Route("PUT /budget", ADMINS, {"monthly_usd": "{number}"}, "budget.update"),
    Route("GET /keys", ADMINS),
    Route("POST /keys", ADMINS, {"role": "admin"}, "key.create", 201),
    Route("GET /keys/{key}", ADMINS),
    Route("DELETE /keys/{key}", ADMINS, None, "key.revoke"),
    Route("GET /members", ADMINS),
    Route("POST /members", ADMINS, {"email": "{new}@example.com", "role": "admin"}, "member.add", 201),
    Route("GET /members/{member}", ADMINS),
    Route("PUT /members/{member}", ADMINS, {"role": "admin"}, "member.update"),
    Route("DELETE /members/{member}", ADMINS, None, "member.remove"),
    Route("GET /audit", ADMINS),
)

PAGES = under(
    "/t/{tenant}",
    Route("GET ", READERS),
    Route("GET /", READERS),
    Route("GET /inbox", READERS),
    Route("POST /inbox/deny", OPERATORS, {"pick-{approval}": "on"}, "ask.deny", 200),
    Route("GET /inbox/{question}", READERS),
    Route("POST /inbox/{question}", OPERATORS, {"text": "Yes"}, "ask.answer"),
    Route("POST /inbox/{approval}", OPERATORS, {"verdict": "approve"}, "ask.approve"),
    Route("POST /inbox/{limit}", ADMINS, {"verdict": "stop"}, "ask.deny", says=_ADMIN_ALONE),
    Route("GET /inbox/{approval}/outcome", READERS, status=302),
    Route("GET /inbox/{approval}/outcome", READERS, htmx=True),
    Route("GET /inbox/{question}/text?part=question", READERS),
    Route("GET /inbox/{question}/text?part=question", READERS, htmx=True),
    Route("GET /runs", READERS),
    Route("GET /runs?agent={agent}", READERS, given="run"),
    Route("POST /runs/cancel", OPERATORS, {"pick-{live_run}": "on"}, "run.cancel", 200),
    Route("POST /runs/retry", OPERATORS, {"pick-{cancelled_run}": "on"}, "run.retry", 200),
    Route("GET /runs/new", OPERATORS),
    Route("POST /runs/new", OPERATORS, {"agent": "{agent}", "message": "Hi"}),
    Route("GET /runs/{run}", READERS),
    Route("POST /runs/{run}", OPERATORS, {"message": "And then?"}),
    Route("POST /runs/{live_run}/cancel", OPERATORS, {}, "run.cancel"),
    Route("POST /runs/{live_run}/steer", OPERATORS, {"message": "Hurry"}, "run.steer"),
    Route("POST /runs/{asking_child}/answer", OPERATORS, {"answer": "Yes", "call": "{childs_call}"}, "run.answer"),
    Route("POST /runs/{cancelled_run}/retry", OPERATORS, {}, "run.retry"),
    Route("POST /runs/{cancelled_run}/conversation/delete", OPERATORS, {}, "conversation.delete"),
    Route("GET /runs/{run}/fork", READERS),
    Route("POST /runs/{run}/fork", OPERATORS, {"step": "0"}, "run.fork"),
    Route("GET /runs/{run}/steps/1", READERS),
    Route("GET /runs/{run}/steps/1?part=tools", READERS, htmx=True),
    Route("GET /runs/{run}/steps/1/request.json", READERS),
    Route("GET /runs/{run}/events.jsonl", READERS),
    Route("GET /runs/{run}/events/1", READERS),
    Route("GET /runs/{run}/events/1", READERS, htmx=True),
    Route("GET /agents", READERS),
    Route("GET /agents/new", ADMINS),
    Route("POST /agents/new", ADMINS, {"name": "{new}"}, "agent.create"),
    Route("GET /agents/{agent}", READERS),
    Route("POST /agents/{agent}", ADMINS, {"system_prompt": "Be brief."}, "agent.update"),
    Route("GET /agents/{agent}/yaml", READERS),
    Route("POST /agents/{agent}/yaml", ADMINS, {"yaml": "name: {new}"}, "agent.update"),
    Route("GET /agents/{agent}/versions", READERS),
    Route("POST /agents/{agent}/versions/1/roll-back", ADMINS, {}, "agent.update", given="second_version"),
    Route("POST /agents/{agent}/chat", OPERATORS, {"message": "Hi"}),
    Route("POST /agents/{agent}/remove", ADMINS, {}, "agent.remove"),
    Route("GET /agents/{agent}/memories", READERS),
    Route("POST /agents/{agent}/memories", ADMINS, _MEMORY, "memory.create"),
    Route("POST /agents/{agent}/memories/{memory}/delete", ADMINS, {}, "memory.delete"),
    Route("GET /skills", READERS),
    Route("GET /skills/new", ADMINS),
    Route("POST /skills/upload", ADMINS, {"file": "{upload}"}, "skill.create"),
    Route("GET /skills/{skill}", READERS),
    Route("POST /skills/{skill}/delete", ADMINS, {}, "skill.delete"),
    Route("POST /starter-set", ADMINS, {}, "agent.create", given="no_assistant"),
    Route("GET /policies", READERS),
    Route("POST /policies", ADMINS, _MATRIX, "policy.update"),
    Route("GET /policies/graph", READERS),
    Route("GET /policies/tools", READERS),
    Route("GET /policies/rules", READERS),
    Route("GET /policies/explain", READERS),
    Route("GET /policies/tenant", READERS),
    Route("POST /policies/tenant", ADMINS, _POLICY_FORM | {"digest": "{tenant_digest}"}, "policy.update"),
    Route("GET /policies/agents/{agent}", READERS),
    Route("POST /policies/agents/{agent}", ADMINS, _POLICY_FORM | {"digest": "{agent_digest}"}, "policy.update"),
    Route("GET /vault", READERS),
    Route("GET /vault/models/new", ADMINS),
    Route("POST /vault/models/new?preset=scripted", ADMINS, {"name": "{new}"}, "model.create"),
    Route("GET /vault/models/{model}", ADMINS),
    Route("POST /vault/models/{model}", ADMINS, {"max_concurrency": "2"}, "model.update"),
    Route("POST /vault/models/{model}/default", ADMINS, {}, "model.update"),
    Route("POST /vault/models/{model}/test", ADMINS, {}, "model.test"),
    Route("POST /vault/models/{model}/test", ADMINS, {}, "model.test", 200, htmx=True),
    Route("POST /vault/models/{model}/delete", ADMINS, {}, "model.delete"),
    Route("GET /vault/credentials/new", ADMINS),
    Route("POST /vault/credentials/new", ADMINS, _CREDENTIAL, "credential.create"),
    Route("GET /vault/credentials/{credential}", ADMINS),
    Route("POST /vault/credentials/{credential}", ADMINS, _CREDENTIAL, "credential.update"),
    Route("POST /vault/credentials/{credential}/delete", ADMINS, {}, "credential.delete"),
    Route("GET /tools", READERS),
    Route("GET /tools/catalogue/{offline_tool}", READERS),
    Route("GET /tools/catalogue/{offline_tool}", READERS, htmx=True),
    Route("POST /tools/catalogue/{offline_tool}/forget", ADMINS, {}, "tool.forget"),
    Route("GET /tools/workers", READERS),
    Route("GET /tools/servers", READERS),
    Route("GET /tools/servers/new", ADMINS),
    Route("POST /tools/servers/new", ADMINS, _SERVER, "mcp_server.create"),
    Route("GET /tools/servers/{server}", ADMINS),
    Route("POST /tools/servers/{server}", ADMINS, _SERVER, "mcp_server.update"),
    Route("POST /tools/servers/{server}/refresh", ADMINS, {}, "mcp_server.refresh"),
    Route("POST /tools/servers/{server}/delete", ADMINS, {}, "mcp_server.delete"),
    Route("GET /tools/search", READERS, given="search"),
    Route("POST /tools/search", ADMINS, _SEARCH, "search.update", given="search"),
    Route("POST /tools/search/delete", ADMINS, {}, "search.delete", given="search"),
    Route("GET /usage", READERS),
    Route("GET /usage?agent={agent}", READERS, given="run"),
    Route("GET /usage.csv", READERS),
    Route("POST /usage/budget", ADMINS, {"monthly_usd": "{number}"}, "budget.update"),
    Route("GET /audit", ADMINS),
    Route("GET /audit.csv", ADMINS),
    Route("GET /audit/{entry}", ADMINS),
    Route("GET /settings", READERS, status=302),
    Route("GET /settings/account", READERS),
    Route("GET /settings/members", ADMINS),
    Route("POST /settings/members/{member}/role", ADMINS, {"role": "admin"}, "member.update"),
    Route("POST /settings/members/{member}/remove", ADMINS, {}, "member.remove"),
    Route("POST /settings/members/{member}/reset", ADMINS, {}, "reset.create", 200),
    Route("POST /settings/members/{member}/reset/revoke", ADMINS, {}, "reset.revoke", given="reset_token"),
    Route("POST /settings/invitations", ADMINS, {"email": "{email}", "role": "admin"}, "invitation.create", 200),
    Route("POST /settings/invitations/{invitation}/revoke", ADMINS, {}, "invitation.revoke"),
    Route("GET /settings/keys", ADMINS),
    Route("POST /settings/keys/new", ADMINS, {"role": "admin"}, "key.create", 200),
    Route("POST /settings/keys/{key}/revoke", ADMINS, {}, "key.revoke"),
    Route("GET /settings/tenants", OWNER, says=_OWNER_ALONE),
    Route("POST /settings/tenants", OWNER, {"slug": "{new}"}, "tenant.create", says=_OWNER_ALONE),
    Route("POST /settings/tenants/reset", OWNER, {"email": "{members_email}"}, "reset.create", 200, says=_OWNER_ALONE),
)

# Outside any tenant. A link's token is its own permission, and whoever is refused is sent elsewhere.
ACCOUNTS = [
    Route("GET /", {"lone owner"}, refusal=302),
    Route("POST /", {"lone owner"}, {"slug": "{new}"}, "tenant.create", refusal=302),
    Route("GET /sign-in", {"anonymous"}, refusal=302),
    Route("POST /sign-in", ANYONE, {"email": "{members_email}", "password": PASSWORD}),
    Route("POST /sign-out", ANYONE, {}, stores=False),
    Route("POST /theme", ANYONE, {"theme": "dark"}, stores=False),
    Route("GET /welcome/{sign_in_token}", ANYONE),
    Route("POST /welcome/{sign_in_token}", ANYONE, {}, "link.use"),
    Route("GET /join/{invitation_token}", ANYONE),
    Route("POST /join/{invitation_token}", ANYONE, _OTHER_PASSWORD, "invitation.accept"),
    Route("GET /reset/{reset_token}", ANYONE),
    Route("POST /reset/{reset_token}", ANYONE, _OTHER_PASSWORD, "reset.use"),
    Route("POST /password", READERS, {"tenant": "{tenant}", "current": PASSWORD, **_OTHER_PASSWORD}, "password.change"),
]

PUBLIC = [
    Route("GET /healthz", ANYONE),
    Route("GET /readyz", ANYONE),
    Route("GET /static/css/base.css", ANYONE),
    Route("GET /api/v1/docs", ANYONE),
    Route("GET /api/v1/openapi.json", ANYONE),
    Route("GET /api/v1/", ANYONE, status=404),
    Route("GET /api/v2", ANYONE, status=404),
]

# The body is the topic to join, and its payload. `/live` is also tried with each page that a viewer may not see.
SOCKETS = [
    Route("JOIN /worker/websocket", ADMINS | WORKERS, {"worker:lobby": {"worker_id": "{new}"}}),
    Route("JOIN /socket/websocket", READERS, {"agent:{agent}": {"run_id": "{run}"}}),
    Route("WATCH /live?page=/t/{tenant}/runs/{run}", READERS),
]

TABLE = [*REST, *PAGES, *ACCOUNTS, *PUBLIC, *SOCKETS]
