"""The requests that each client method makes, as plans that `Client` and `AsyncClient` both run."""

import difflib
import hashlib
import io
import json
import logging
import math
import os
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar
from urllib.parse import quote

from msgspec import Struct

from handrail.client.errors import Conflict, Invalid, NotFound, WaitTimeout
from handrail.client.exchange import Plan, Request, Sleep, exchange, exchange_with_headers, post, put, receive
from handrail.client.records import (
    Applied,
    Ask,
    Conversation,
    Event,
    Found,
    ModelRequest,
    Run,
    StoredFile,
    Tenant,
    Usage,
)
from handrail.client.transfers import Attachment, Upload, file_id, open_upload, partial_file
from handrail.files import File
from handrail.json_values import to_deferred_result

logger = logging.getLogger("handrail")

T = TypeVar("T")
Usd = Decimal | str | int
IfBusy = Literal["reject", "queue", "steer"]
Grouping = Literal["day", "agent", "model"]

_MAX_POLL_SECONDS = 1.0
_PAGE_SIZE = 200


class _Meta(Struct):
    next_cursor: str | None = None
    index_behind: bool = False


class _Reply(Struct, Generic[T]):
    """The envelope of a REST reply."""

    data: T
    meta: _Meta | None = None
    warnings: list[str] = []


class _Accepted(Struct):
    run_id: int


class _Agent(Struct):
    id: int
    name: str
    description: str = ""
    model: str | None = None


@dataclass(frozen=True)
class Routes:
    retry_for: float

    def send(
        self,
        agent: str | int,
        idempotency_key: str | None,
        traceparent: str | None,
        files: Sequence[Attachment],
        **message: Any,
    ) -> Plan[int]:
        agent_id = yield from self.agent_id(agent)
        message["files"] = yield from self._attach(files, idempotency_key)
        request = post(f"/agents/{agent_id}/messages", _without_none(message), idempotency_key)
        headers = request.headers | _without_none({"traceparent": traceparent})
        return (yield from self._change_run(replace(request, headers=headers)))

    def upload(self, upload: Upload, idempotency_key: str | None = None) -> Plan[StoredFile]:
        headers = {"Idempotency-Key": idempotency_key or secrets.token_hex(16)}
        with upload.content:
            try:
                request = Request("POST", "/files", headers=headers, upload=upload)
                return (yield from exchange(request, StoredFile, self.retry_for))
            except Invalid as error:
                if upload.name in str(error):
                    raise
                # A body that is far too large is refused before the server has read the file's name.
                raise Invalid(f"{upload.name}: {error}", error.status, error.details) from None

    def get_file(self, file: StoredFile | str) -> Plan[StoredFile]:
        return exchange(Request("GET", f"/files/{file_id(file)}"), StoredFile, self.retry_for)

    def read_file(self, file: StoredFile | str) -> Plan[bytes]:
        stored = file if isinstance(file, StoredFile) else (yield from self.get_file(file))
        yield from receive(f"/files/{file_id(stored)}/content", content := io.BytesIO(), stored.size, self.retry_for)
        return content.getvalue()

    def download(self, file: StoredFile | str, to: Path) -> Plan[Path]:
        stored = file if isinstance(file, StoredFile) else (yield from self.get_file(file))
        with partial_file(to) as partial:
            yield from receive(f"/files/{file_id(stored)}/content", partial.content, stored.size, self.retry_for)
            return partial.finish(stored.name)

    def read(self, path: str, record: type[T], /, **query: Any) -> Plan[T]:
        request = Request("GET", path, _without_none(query))
        return (yield from exchange(request, _reply_of(record), self.retry_for)).data

    def search(self, path: str, record: type[T], limit: int | None, /, **filters: Any) -> Plan[Found[T]]:
        """GETs pages of a list until it has `limit` rows."""
        reply = _reply_of(list[record])  # type: ignore[valid-type]
        rows: Found[T] = Found()
        cursor = None
        while True:
            size = _PAGE_SIZE if limit is None else min(limit - len(rows), _PAGE_SIZE)
            request = Request("GET", path, _without_none({**filters, "limit": size, "cursor": cursor}))
            page = yield from exchange(request, reply, self.retry_for)
            rows += page.data
            rows.index_behind |= bool(page.meta and page.meta.index_behind)
            if not (cursor := page.meta and page.meta.next_cursor) or len(rows) == limit:
                return rows

    def read_all(self, path: str, record: type[T]) -> Plan[list[T]]:
        """GETs every page of a list."""
        return self.search(path, record, None)

    def create(self, path: str, record: type[T], idempotency_key: str | None, /, **body: Any) -> Plan[T]:
        """POSTs the body, without its None values."""
        return self._save(post(path, _without_none(body), idempotency_key), record)

    def change(self, path: str, record: type[T], /, **body: Any) -> Plan[T]:
        """PUTs the body. A None is sent as null, which clears the setting."""
        return self._save(put(path, body), record)

    def apply(self, document: Mapping[str, Any], dry_run: bool, if_match: str | None) -> Plan[Applied]:
        if not isinstance(document, Mapping):
            raise TypeError("apply takes what an agent file holds, as a dict. For a file, run `handrail apply FILE`")
        request = post("/apply", _without_none({**document, "dry_run": dry_run}))
        return self._save(replace(request, headers=request.headers | _without_none({"If-Match": if_match})), Applied)

    def export_with_etag(self) -> Plan[tuple[dict[str, Any], str]]:
        request = Request("GET", "/export")
        reply, headers = yield from exchange_with_headers(request, _Reply[dict[str, Any]], self.retry_for)
        return reply.data, headers["ETag"]

    def set_prices(self, usd_per_mtok: Mapping[str, tuple[Usd, Usd]]) -> Plan[dict[str, Any]]:
        prices = [
            {"model": model, "input_usd_per_mtok": per_input, "output_usd_per_mtok": per_output}
            for model, (per_input, per_output) in usd_per_mtok.items()
        ]
        return self.change("/installation/prices", dict[str, Any], prices=prices)

    def on_tenant(self, slug: str, plan: Callable[[str], Plan[T]]) -> Plan[T]:
        """Looks up the tenant by its slug, and then runs the plan that `plan` makes for the tenant's path."""
        found = yield from self.read("/tenants", list[Tenant], slug=slug)
        if (id := next((tenant.id for tenant in found if tenant.slug == slug), None)) is None:
            raise NotFound(f"There is no tenant {slug!r}.", 404)
        return (yield from plan(f"/tenants/{id}"))

    def delete(self, path: str, **query: Any) -> Plan[None]:
        yield from exchange(Request("DELETE", path, query), dict[str, Any], self.retry_for)

    def live_run(self, agent: str | int, conversation_key: str) -> Plan[int | None]:
        agent_id = yield from self.agent_id(agent)
        try:
            path = f"/agents/{agent_id}/conversations/{path_segment(conversation_key)}"
            run_id = (yield from self.read(path, _Accepted)).run_id
        except NotFound:
            return None
        return None if (yield from self.get_run(run_id)).ended else run_id

    def get_run(self, run_id: int) -> Plan[Run]:
        return self.read(f"/runs/{run_id}", Run)

    def tree(self, run_id: int) -> Plan[list[Run]]:
        return self.read(f"/runs/{run_id}/tree", list[Run])

    def summary(self, run_id: int) -> Plan[dict[str, Any]]:
        return self.read(f"/runs/{run_id}/summary", dict[str, Any])

    def request(self, run_id: int, step: int) -> Plan[ModelRequest]:
        return self.read(f"/runs/{run_id}/steps/{step}/request", ModelRequest)

    def usage(self, group_by: str | Sequence[str], agent: str | int | None, **filters: Any) -> Plan[list[Usage]]:
        agent_id = yield from self.agent_id(agent)
        groups = group_by if isinstance(group_by, str) else ",".join(group_by)
        return (yield from self.read("/usage", list[Usage], group_by=groups, agent_id=agent_id, **filters))

    def wait(self, run_id: int, timeout: float | None) -> Plan[Run]:
        # This polls, because a descendant may open an ask that the run's own stream doesn't show.
        deadline, interval = time.monotonic() + (math.inf if timeout is None else timeout), 0.02
        while True:
            left = deadline - time.monotonic()
            poll = Request("GET", f"/runs/{run_id}", timeout=max(left, 2 * _MAX_POLL_SECONDS))
            run = (yield from exchange(poll, _Reply[Run], min(self.retry_for, left))).data
            if run.ended or run.waiting_for:
                return run
            if (left := deadline - time.monotonic()) <= 0:
                cause = f" ({run.blocked_on})" if run.blocked_on else ""
                raise WaitTimeout(f"Run {run_id} is still {run.state}{cause} after {timeout:g} s.", run)
            interval = min(interval * 1.5, _MAX_POLL_SECONDS)
            yield Sleep(min(interval, left))

    def list_events(self, run_id: int, after: int) -> Plan[list[Event]]:
        return self.search(f"/runs/{run_id}/events", Event, None, after=after)

    def list_runs(self, agent: str | int | None, limit: int | None, **filters: Any) -> Plan[Found[Run]]:
        agent_id = yield from self.agent_id(agent)
        return (yield from self.search("/runs", Run, limit, agent_id=agent_id, **as_parameters(filters)))

    def list_conversations(self, agent: str | int, limit: int | None, user: str | None) -> Plan[list[Conversation]]:
        path = f"/agents/{(yield from self.agent_id(agent))}/conversations"
        return (yield from self.search(path, Conversation, limit, user=user))

    def list_asks(self, status: str | None, **filters: Any) -> Plan[list[Ask]]:
        return self.search("/asks", Ask, None, status=status, **filters)

    def act(self, path: str, files: Sequence[Attachment] = (), **body: Any) -> Plan[int]:
        """POSTs to a route that changes a run, and returns the run's id."""
        body["files"] = yield from self._attach(files)
        return (yield from self._change_run(post(path, _without_none(body))))

    def deliver(self, idempotency_key: str, result: Any, error: str | None, files: Sequence[Attachment]) -> Plan[int]:
        if error is not None and (result is not None or files):
            raise ValueError("give a result or an error, not both")
        body: dict[str, Any] = {"result": to_deferred_result(result)} if error is None else {"error": error}
        if ids := (yield from self._attach(files)):
            body["files"] = ids
        return (yield from self._change_run(post(f"/calls/{path_segment(idempotency_key)}/result", body)))

    def register_served_agent(self, name: str, model: str, description: str | None) -> Plan[None]:
        """Creates the agent if it is missing.

        Otherwise only its description is updated, so an admin's settings stay.
        """
        described = _without_none({"description": description})
        agents = yield from self.read_all("/agents", _Agent)
        if (agent := next((agent for agent in agents if agent.name == name), None)) is None:
            # A retry would repeat whatever the agent's own tools have done.
            new = {"name": name, "model": model, "tools": [], "retry": {"max_retries": 0}, **described}
            yield from self._save(post("/agents", new), _Agent)
        elif agent.model != model:
            raise Conflict(f"Another agent has that name. Pass another name=, or set its model to {model!r}.", 409)
        elif description is not None and description != agent.description:
            # The server takes an empty string as "no change", so null is sent to clear the description.
            change = put(f"/agents/{agent.id}", {"description": description or None})
            yield from self._save(change, _Agent)

    def agent_id(self, agent: str | int | None) -> Plan[int | None]:
        """The id of an agent that is given by its name or its id."""
        return (yield from self.id_of(agent)) if isinstance(agent, str) else agent

    def id_of(self, name: str) -> Plan[int]:
        """Looks up an agent's id. It is never cached, because a name can pass to another agent."""
        ids = {agent.name: agent.id for agent in (yield from self.read_all("/agents", _Agent))}
        if name not in ids:
            advice = "".join(f" Did you mean {similar!r}?" for similar in difflib.get_close_matches(name, ids, 1))
            raise NotFound(f"There is no agent called {name!r}.{advice}", 404)
        return ids[name]

    def _attach(self, files: Sequence[Attachment], idempotency_key: str | None = None) -> Plan[list[str] | None]:
        """Uploads those of the files that are local. Returns all ids, or None to leave the key out of the request."""
        if isinstance(files, str | os.PathLike | StoredFile | File):
            raise TypeError("files takes a list, even of one file")
        ids = []
        for position, file in enumerate(files):
            if isinstance(file, os.PathLike | File):
                # A repeat of the message must have the same ids, so each upload gets a key that is made from its key.
                key = idempotency_key and hashlib.sha256(f"{idempotency_key} {position}".encode()).hexdigest()
                ids.append((yield from self.upload(open_upload(file), key)).id)
            else:
                ids.append(file_id(file))
        return ids or None

    def _save(self, request: Request, record: type[T]) -> Plan[T]:
        """Sends a change, and logs any warnings in the reply."""
        reply = yield from exchange(request, _reply_of(record), self.retry_for)
        for warning in reply.warnings:
            logger.warning("%s %s: %s", request.method, request.path, warning)
        return reply.data

    def _change_run(self, request: Request) -> Plan[int]:
        return (yield from exchange(request, _Accepted, self.retry_for)).run_id


def _reply_of(data: type[T]) -> type[_Reply[T]]:
    return _Reply[data]  # type: ignore[valid-type]


def as_parameters(filters: dict[str, Any]) -> dict[str, Any]:
    """Writes a time in ISO 8601, taking one without a time zone as local, and a mapping as `KEY=VALUE` items."""

    def written(value: Any) -> Any:
        if isinstance(value, Mapping):
            return [f"{key}={each if isinstance(each, str) else json.dumps(each)}" for key, each in value.items()]
        return value.astimezone(UTC).isoformat() if isinstance(value, datetime) else value

    return {name: written(value) for name, value in filters.items()}


def path_segment(text: str) -> str:
    """Dots are encoded too, because a URL's `.` and `..` would be resolved."""
    return quote(text, safe="").replace(".", "%2E")


def _without_none(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
