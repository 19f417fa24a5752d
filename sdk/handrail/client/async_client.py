"""The REST client, for asyncio."""

import asyncio
import copy
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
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


class AsyncClient:
    """`Client`, with every method awaited. They are described there."""

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        tenant: str | None = None,
        timeout: float = 30,
        retry_for: float = 30,
        transport: httpx2.AsyncBaseTransport | None = None,
    ) -> None:
        address = Address.find(url, key)
        self._http = httpx2.AsyncClient(
            base_url=address.api, headers=address.headers, timeout=timeout, transport=transport
        )
        self._routes = Routes(retry_for)
        self._tenant = tenant
        self._owns_connections = True

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        if self._owns_connections:
            await self._http.aclose()

    async def send(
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
        message = {"content": content, "conversation_key": conversation_key, "context": context, "metadata": metadata}
        return await self._do(
            self._routes.send(agent, idempotency_key, traceparent, **message, if_busy=if_busy, limits=limits)
        )

    async def get_run(self, run_id: int) -> Run:
        return await self._do(self._routes.get_run(run_id))

    async def tree(self, run_id: int) -> list[Run]:
        return await self._do(self._routes.tree(run_id))

    async def summary(self, run_id: int) -> dict[str, Any]:
        return await self._do(self._routes.summary(run_id))

    async def request(self, run_id: int, step: int) -> ModelRequest:
        return await self._do(self._routes.request(run_id, step))

    async def wait(self, run_id: int, timeout: float | None = None) -> Run:  # noqa: ASYNC109
        return await self._do(self._routes.wait(run_id, timeout))

    async def stream(self, run_id: int, after: int = 0) -> AsyncGenerator[Event | TextDelta, None]:
        place = StreamCursor(self._routes, run_id, after)
        while not place.ended:
            outcome: httpx2.Response | httpx2.RequestError
            try:
                outcome = await self._http.send(place.request().build(self._http, self._tenant), stream=True)
                async with aclosing(outcome):
                    if outcome.is_success:
                        async for sent in place.opened(outcome):
                            for item in place.read(sent):
                                yield item
                    else:
                        await outcome.aread()
            except httpx2.RequestError as error:
                outcome = error
            if not place.ended:
                for item in await self._do(place.recover(outcome)):
                    yield item

    async def reply(self, run_id: int, answer: str, *, ask_id: int | None = None) -> int:
        return await self._do(self._routes.act(f"/runs/{run_id}/reply", answer=answer, ask_id=ask_id))

    async def steer(self, run_id: int, message: str) -> int:
        return await self._do(self._routes.act(f"/runs/{run_id}/steer", message=message))

    async def cancel(self, run_id: int, *, force: bool = False) -> int:
        return await self._do(self._routes.act(f"/runs/{run_id}/cancel", force=force))

    async def fork(self, run_id: int, step: int, message: str | None = None) -> int:
        return await self._do(self._routes.act(f"/runs/{run_id}/fork", step=step, message=message))

    async def retry(self, run_id: int, *, again: bool = False) -> int:
        return await self._do(self._routes.act(f"/runs/{run_id}/retry", again=again))

    async def usage(
        self,
        *,
        since: date | None = None,
        until: date | None = None,
        group_by: Grouping | Sequence[Grouping] = ("day", "agent", "model"),
        agent: str | int | None = None,
        model: str | None = None,
    ) -> list[Usage]:
        return await self._do(self._routes.usage(group_by, agent, since=since, until=until, model=model))

    async def find_agent(self, name: str) -> int:
        return await self._do(self._routes.id_of(name))

    async def live_run(self, agent: str | int, conversation_key: str) -> int | None:
        return await self._do(self._routes.live_run(agent, conversation_key))

    async def get_ask(self, ask_id: int) -> Ask:
        return await self._do(self._routes.read(f"/asks/{ask_id}", Ask))

    async def list_asks(self, status: str | None = "open") -> list[Ask]:
        return await self._do(self._routes.list_asks(status))

    async def answer(self, ask_id: int, answer: str, *, on_behalf_of: str | None = None) -> int:
        return await self._do(self._routes.act(f"/asks/{ask_id}/answer", answer=answer, on_behalf_of=on_behalf_of))

    async def approve(
        self, ask_id: int, *, arguments: Mapping[str, Any] | None = None, on_behalf_of: str | None = None
    ) -> int:
        return await self._do(
            self._routes.act(f"/asks/{ask_id}/approve", arguments=arguments, on_behalf_of=on_behalf_of)
        )

    async def deny(self, ask_id: int, reason: str | None = None, *, on_behalf_of: str | None = None) -> int:
        return await self._do(self._routes.act(f"/asks/{ask_id}/deny", reason=reason, on_behalf_of=on_behalf_of))

    async def deliver(self, idempotency_key: str, result: Any = None, *, error: str | None = None) -> int:
        return await self._do(self._routes.deliver(idempotency_key, result, error))

    def for_tenant(self, slug: str | None) -> Self:
        other = copy.copy(self)
        other._tenant, other._owns_connections = slug, False
        return other

    async def apply(
        self, document: Mapping[str, Any], *, dry_run: bool = False, if_match: str | None = None
    ) -> Applied:
        return await self._do(self._routes.apply(document, dry_run, if_match))

    async def export(self) -> dict[str, Any]:
        return await self._do(self._routes.read("/export", dict[str, Any]))

    async def export_with_etag(self) -> tuple[dict[str, Any], str]:
        return await self._do(self._routes.export_with_etag())

    async def list_tools(self) -> list[dict[str, Any]]:
        return await self._do(self._routes.read("/tools", list[dict[str, Any]]))

    async def create_credential(self, name: str, secret: str) -> None:
        await self._do(self._routes.create("/credentials", dict[str, Any], None, name=name, secret=secret))

    async def set_budget(self, monthly_usd: Usd | None) -> None:
        await self._do(self._routes.change("/budget", dict[str, Any], monthly_usd=monthly_usd))

    async def create_key(self, role: str, name: str | None = None) -> Key:
        return await self._do(self._routes.create("/keys", Key, None, role=role, name=name))

    async def revoke_key(self, key_id: int) -> None:
        await self._do(self._routes.delete(f"/keys/{key_id}"))

    async def list_members(self) -> list[Member]:
        return await self._do(self._routes.read_all("/members", Member))

    async def add_member(self, email: str, role: str, *, password: str | None = None) -> Member:
        return await self._do(self._routes.create("/members", Member, None, email=email, role=role, password=password))

    async def invite(self, email: str, role: str) -> Invitation:
        return await self._do(self._routes.create("/invitations", Invitation, None, email=email, role=role))

    async def list_grants(self, member_id: int) -> list[Grant]:
        return await self._do(self._routes.read(f"/members/{member_id}/grants", list[Grant]))

    async def change_role(self, member_id: int, role: str, *, keep: Sequence[str] = ()) -> Member:
        return await self._do(self._routes.change(f"/members/{member_id}", Member, role=role, keep=list(keep)))

    async def remove_member(self, member_id: int, *, keep: Sequence[str] = ()) -> None:
        await self._do(self._routes.delete(f"/members/{member_id}", keep=list(keep)))

    async def create_tenant(
        self, slug: str, *, budget_ceiling_usd: Usd | None = None, idempotency_key: str | None = None
    ) -> Tenant:
        new = {"slug": slug, "budget_ceiling_usd": budget_ceiling_usd}
        return await self._do(self._routes.create("/tenants", Tenant, idempotency_key, **new))

    async def list_tenants(self) -> list[Tenant]:
        return await self._do(self._routes.read_all("/tenants", Tenant))

    async def get_tenant(self, slug: str) -> Tenant:
        return await self._do(self._routes.on_tenant(slug, lambda path: self._routes.read(path, Tenant)))

    async def set_ceiling(self, slug: str, usd: Usd | None) -> Tenant:
        return await self._do(
            self._routes.on_tenant(slug, lambda path: self._routes.change(path, Tenant, budget_ceiling_usd=usd))
        )

    async def suspend_tenant(self, slug: str) -> Tenant:
        return await self._do(
            self._routes.on_tenant(slug, lambda path: self._routes.create(f"{path}/suspend", Tenant, None))
        )

    async def resume_tenant(self, slug: str) -> Tenant:
        return await self._do(
            self._routes.on_tenant(slug, lambda path: self._routes.create(f"{path}/resume", Tenant, None))
        )

    async def delete_tenant(self, slug: str) -> None:
        await self._do(self._routes.on_tenant(slug, self._routes.delete))

    async def set_prices(self, usd_per_mtok: Mapping[str, tuple[Usd, Usd]]) -> None:
        await self._do(self._routes.set_prices(usd_per_mtok))

    async def create_installation_key(self, role: str, name: str | None = None) -> Key:
        return await self._do(self._routes.create("/installation/keys", Key, None, role=role, name=name))

    async def revoke_installation_key(self, key_id: int) -> None:
        await self._do(self._routes.delete(f"/installation/keys/{key_id}"))

    async def get_installation_policy(self) -> dict[str, Any]:
        return await self._do(self._routes.read("/installation/policy", dict[str, Any]))

    async def update_installation_policy(self, **changes: Any) -> dict[str, Any]:
        return await self._do(self._routes.change("/installation/policy", dict[str, Any], **changes))

    async def _do(self, plan: Plan[T]) -> T:
        outcome: httpx2.Response | httpx2.RequestError | None = None
        while True:
            try:
                step = plan.send(outcome)
            except StopIteration as done:
                return cast(T, done.value)
            if isinstance(step, Pause):
                await asyncio.sleep(step.seconds)
                continue
            try:
                outcome = await self._http.send(step.build(self._http, self._tenant))
            except httpx2.RequestError as error:
                outcome = error
