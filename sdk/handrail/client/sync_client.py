"""The REST client, for code that blocks."""

import copy
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from datetime import date
from typing import Any, Self, TypeVar, cast

import httpx2

from handrail.address import Address
from handrail.client.exchange import Pause, Plan
from handrail.client.records import (
    Applied,
    Ask,
    Event,
    Grant,
    Invitation,
    Key,
    Member,
    ModelRequest,
    Run,
    Tenant,
    TextDelta,
    Usage,
)
from handrail.client.routes import Grouping, IfBusy, Routes, Usd
from handrail.client.stream import StreamCursor

T = TypeVar("T")


class Client:
    """`url` and `key` default to HANDRAIL_URL and HANDRAIL_KEY. An owner's key acts in `tenant`.

    `timeout` is the seconds that one request may take. After a 503 or a lost connection it is repeated for `retry_for`
    seconds, and takes effect once. Whatever changes a run returns the run's id, once the change is stored.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        tenant: str | None = None,
        timeout: float = 30,
        retry_for: float = 30,
        transport: httpx2.BaseTransport | None = None,
    ) -> None:
        address = Address.find(url, key)
        self._http = httpx2.Client(base_url=address.api, headers=address.headers, timeout=timeout, transport=transport)
        self._routes = Routes(retry_for)
        self._tenant = tenant
        self._owns_connections = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._owns_connections:
            self._http.close()

    def send(
        self,
        agent: str | int,
        content: str,
        *,
        conversation_key: str | None = None,
        context: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        if_busy: IfBusy | None = None,
        limits: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        traceparent: str | None = None,
    ) -> int:
        """Send a message to an agent, by name or id. An `idempotency_key` of your own makes your retries safe too."""
        message = {"content": content, "conversation_key": conversation_key, "context": context, "metadata": metadata}
        return self._do(
            self._routes.send(agent, idempotency_key, traceparent, **message, if_busy=if_busy, limits=limits)
        )

    def get_run(self, run_id: int) -> Run:
        return self._do(self._routes.get_run(run_id))

    def tree(self, run_id: int) -> list[Run]:
        """The run and all below it, each parent before its children."""
        return self._do(self._routes.tree(run_id))

    def summary(self, run_id: int) -> dict[str, Any]:
        """What the run did and what went wrong, as JSON that is small enough for a prompt."""
        return self._do(self._routes.summary(run_id))

    def request(self, run_id: int, step: int) -> ModelRequest:
        """Exactly what the model was sent at that step."""
        return self._do(self._routes.request(run_id, step))

    def wait(self, run_id: int, timeout: float | None = None) -> Run:
        """The run, once it has ended or is `waiting_for` a person. Raises `WaitTimeout` after `timeout` seconds."""
        return self._do(self._routes.wait(run_id, timeout))

    def stream(self, run_id: int, after: int = 0) -> Generator[Event | TextDelta, None, None]:
        """The run's events past the sequence `after`, and its model's text, to its end. It reconnects by itself."""
        place = StreamCursor(self._routes, run_id, after)
        while not place.ended:
            outcome: httpx2.Response | httpx2.RequestError
            try:
                outcome = self._http.send(place.request().build(self._http, self._tenant), stream=True)
                with closing(outcome):
                    if outcome.is_success:
                        for sent in place.opened(outcome):
                            yield from place.read(sent)
                    else:
                        outcome.read()
            except httpx2.RequestError as error:
                outcome = error
            if not place.ended:
                yield from self._do(place.recover(outcome))

    def reply(self, run_id: int, answer: str, *, ask_id: int | None = None) -> int:
        """Answer the question that is open at or below the run. With several open, `ask_id` must say which."""
        return self._do(self._routes.act(f"/runs/{run_id}/reply", answer=answer, ask_id=ask_id))

    def steer(self, run_id: int, message: str) -> int:
        """Have a live run, or a child's, read the message before its next step. It answers no question."""
        return self._do(self._routes.act(f"/runs/{run_id}/steer", message=message))

    def cancel(self, run_id: int, *, force: bool = False) -> int:
        """Cancel the run and all below it. Without `force`, calls that are out finish first."""
        return self._do(self._routes.act(f"/runs/{run_id}/cancel", force=force))

    def fork(self, run_id: int, step: int, message: str | None = None) -> int:
        """Begin a new run from the history through `step`, and then `message`. Step 0 is the input alone."""
        return self._do(self._routes.act(f"/runs/{run_id}/fork", step=step, message=message))

    def retry(self, run_id: int, *, again: bool = False) -> int:
        """Begin a new run from where a failed or cancelled one stopped.

        A second retry can repeat the first one's side effects, so it raises `Conflict` unless you pass `again`.
        """
        return self._do(self._routes.act(f"/runs/{run_id}/retry", again=again))

    def usage(
        self,
        *,
        since: date | None = None,
        until: date | None = None,
        group_by: Grouping | Sequence[Grouping] = ("day", "agent", "model"),
        agent: str | int | None = None,
        model: str | None = None,
    ) -> list[Usage]:
        """A row for each group. The days are UTC's and include `until`; by default they are this month's."""
        return self._do(self._routes.usage(group_by, agent, since=since, until=until, model=model))

    def find_agent(self, name: str) -> int:
        """Its id."""
        return self._do(self._routes.id_of(name))

    def live_run(self, agent: str | int, conversation_key: str) -> int | None:
        """The run that the conversation is busy with, if any."""
        return self._do(self._routes.live_run(agent, conversation_key))

    def get_ask(self, ask_id: int) -> Ask:
        return self._do(self._routes.read(f"/asks/{ask_id}", Ask))

    def list_asks(self, status: str | None = "open") -> list[Ask]:
        """Oldest first. None lists those that are closed too."""
        return self._do(self._routes.list_asks(status))

    def answer(self, ask_id: int, answer: str, *, on_behalf_of: str | None = None) -> int:
        """Answer a question, or record the result of a lost call."""
        return self._do(self._routes.act(f"/asks/{ask_id}/answer", answer=answer, on_behalf_of=on_behalf_of))

    def approve(
        self, ask_id: int, *, arguments: Mapping[str, Any] | None = None, on_behalf_of: str | None = None
    ) -> int:
        """Let a call go, or a lost one go again. `arguments` replace the model's, whole."""
        return self._do(self._routes.act(f"/asks/{ask_id}/approve", arguments=arguments, on_behalf_of=on_behalf_of))

    def deny(self, ask_id: int, reason: str | None = None, *, on_behalf_of: str | None = None) -> int:
        """Deny a call, or fail a lost one. The model reads the reason."""
        return self._do(self._routes.act(f"/asks/{ask_id}/deny", reason=reason, on_behalf_of=on_behalf_of))

    def deliver(self, idempotency_key: str, result: Any = None, *, error: str | None = None) -> int:
        """Give a deferred call its result, or fail it. Only the first counts."""
        return self._do(self._routes.deliver(idempotency_key, result, error))

    def for_tenant(self, slug: str | None) -> Self:
        """With an owner's key, a client that acts as that tenant's admin. It shares this one's connections."""
        other = copy.copy(self)
        other._tenant, other._owns_connections = slug, False
        return other

    def apply(self, document: Mapping[str, Any], *, dry_run: bool = False, if_match: str | None = None) -> Applied:
        """Create or change, by name, the `agents`, `models`, `skills` and `policy` of an agent file: all, or none."""
        return self._do(self._routes.apply(document, dry_run, if_match))

    def export(self) -> dict[str, Any]:
        """The tenant's set-up, as `apply` takes it. It holds no secret."""
        return self._do(self._routes.read("/export", dict[str, Any]))

    def export_with_etag(self) -> tuple[dict[str, Any], str]:
        """The same with its ETag, for a program that edits the document and passes that to `apply` as `if_match`."""
        return self._do(self._routes.export_with_etag())

    def list_tools(self) -> list[dict[str, Any]]:
        """The catalogue, as REST shows it."""
        return self._do(self._routes.read("/tools", list[dict[str, Any]]))

    def create_credential(self, name: str, secret: str) -> None:
        self._do(self._routes.create("/credentials", dict[str, Any], None, name=name, secret=secret))

    def set_budget(self, monthly_usd: Usd | None) -> None:
        self._do(self._routes.change("/budget", dict[str, Any], monthly_usd=monthly_usd))

    def create_key(self, role: str, name: str | None = None) -> Key:
        return self._do(self._routes.create("/keys", Key, None, role=role, name=name))

    def revoke_key(self, key_id: int) -> None:
        self._do(self._routes.delete(f"/keys/{key_id}"))

    def list_members(self) -> list[Member]:
        return self._do(self._routes.read_all("/members", Member))

    def add_member(self, email: str, role: str, *, password: str | None = None) -> Member:
        """A new user needs a password, unless they sign in through OpenID Connect. `invite` lets them choose one."""
        return self._do(self._routes.create("/members", Member, None, email=email, role=role, password=password))

    def invite(self, email: str, role: str) -> Invitation:
        """Its `url` makes whoever opens it a member, once. Sending it is up to you."""
        return self._do(self._routes.create("/invitations", Invitation, None, email=email, role=role))

    def list_grants(self, member_id: int) -> list[Grant]:
        """What removing the member would switch off."""
        return self._do(self._routes.read(f"/members/{member_id}/grants", list[Grant]))

    def change_role(self, member_id: int, role: str, *, keep: Sequence[str] = ()) -> Member:
        return self._do(self._routes.change(f"/members/{member_id}", Member, role=role, keep=list(keep)))

    def remove_member(self, member_id: int, *, keep: Sequence[str] = ()) -> None:
        """It switches off the keys, notifications and hooks that they made, except for the targets in `keep`."""
        self._do(self._routes.delete(f"/members/{member_id}", keep=list(keep)))

    def create_tenant(
        self, slug: str, *, budget_ceiling_usd: Usd | None = None, idempotency_key: str | None = None
    ) -> Tenant:
        """This and the methods below take an owner's key."""
        new = {"slug": slug, "budget_ceiling_usd": budget_ceiling_usd}
        return self._do(self._routes.create("/tenants", Tenant, idempotency_key, **new))

    def list_tenants(self) -> list[Tenant]:
        return self._do(self._routes.read_all("/tenants", Tenant))

    def get_tenant(self, slug: str) -> Tenant:
        return self._do(self._routes.on_tenant(slug, lambda path: self._routes.read(path, Tenant)))

    def set_ceiling(self, slug: str, usd: Usd | None) -> Tenant:
        """The most that the tenant may spend in a month, whatever budget its admins set."""
        return self._do(
            self._routes.on_tenant(slug, lambda path: self._routes.change(path, Tenant, budget_ceiling_usd=usd))
        )

    def suspend_tenant(self, slug: str) -> Tenant:
        return self._do(self._routes.on_tenant(slug, lambda path: self._routes.create(f"{path}/suspend", Tenant, None)))

    def resume_tenant(self, slug: str) -> Tenant:
        return self._do(self._routes.on_tenant(slug, lambda path: self._routes.create(f"{path}/resume", Tenant, None)))

    def delete_tenant(self, slug: str) -> None:
        """For good, with all of its runs. It must be suspended first."""
        self._do(self._routes.on_tenant(slug, self._routes.delete))

    def set_prices(self, usd_per_mtok: Mapping[str, tuple[Usd, Usd]]) -> None:
        """For input and for output, by the names of the models that workers serve. It replaces all earlier ones."""
        self._do(self._routes.set_prices(usd_per_mtok))

    def create_installation_key(self, role: str, name: str | None = None) -> Key:
        """`role` is `owner`, or `worker` for one that serves every tenant."""
        return self._do(self._routes.create("/installation/keys", Key, None, role=role, name=name))

    def revoke_installation_key(self, key_id: int) -> None:
        self._do(self._routes.delete(f"/installation/keys/{key_id}"))

    def get_installation_policy(self) -> dict[str, Any]:
        return self._do(self._routes.read("/installation/policy", dict[str, Any]))

    def update_installation_policy(self, **changes: Any) -> dict[str, Any]:
        """Changes only the keys given, and returns the whole. With an `etag` that is old, it raises `Conflict`."""
        return self._do(self._routes.change("/installation/policy", dict[str, Any], **changes))

    def _do(self, plan: Plan[T]) -> T:
        outcome: httpx2.Response | httpx2.RequestError | None = None
        while True:
            try:
                step = plan.send(outcome)
            except StopIteration as done:
                return cast(T, done.value)
            if isinstance(step, Pause):
                time.sleep(step.seconds)
                continue
            try:
                outcome = self._http.send(step.build(self._http, self._tenant))
            except httpx2.RequestError as error:
                outcome = error
