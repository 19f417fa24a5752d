"""`AsyncClient`, the asyncio REST client. It repeats `Client`'s docstrings, so that editors can show them."""

import asyncio
import copy
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from datetime import date, datetime
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack, cast

import httpx2

from handrail.address import Address
from handrail.client import calls, end_users, evals, suites, tokens
from handrail.client.calls import Call, CallCount, CallExport, CallFilters
from handrail.client.end_users import Erasure
from handrail.client.evals import Eval, EvalCase, EvalEstimate, EvalOptions, EvalRuns
from handrail.client.exchange import Plan, Request, Sleep
from handrail.client.pauses import change_pause
from handrail.client.records import (
    Applied,
    Ask,
    Conversation,
    Event,
    Found,
    Grant,
    Group,
    Invitation,
    Key,
    Member,
    ModelRequest,
    Notification,
    Pause,
    Run,
    RunFile,
    StoredFile,
    Tenant,
    TextDelta,
    Usage,
)
from handrail.client.routes import Grouping, IfBusy, Routes, Usd
from handrail.client.stream import StreamCursor
from handrail.client.suites import Check, FileDraft, SuggestedCheck, Suite, SuiteRun, SuiteSettings
from handrail.client.tokens import Token
from handrail.client.transfers import Attachment, Source, file_id, open_upload
from handrail.client.versions import AgentVersion, Feedback, Thumb, list_versions, restore_version

T = TypeVar("T")


class AsyncClient:
    """An asyncio client for Handrail's REST API. It has the same methods as `Client`.

        async with AsyncClient() as client:
            run = await client.wait(await client.send("support", "Where is order 1042?"))
            print(run.output)

    A method that changes a run returns the run's id, as soon as the server has stored the change. When a request fails,
    the method raises a `HandrailError`.

    Args:
        url: The server's address. The default is HANDRAIL_URL, or else http://127.0.0.1:8000.
        key: An API key. The default is HANDRAIL_KEY.
        tenant: With an owner's key, the slug of the tenant to act in.
        timeout: The seconds that one request may take.
        retry_for: For how many seconds a request is repeated after a lost connection or a 429, 502, 503 or 504. A
            repeated request takes effect only once.
        transport: An httpx2 transport to use instead of the default one.

    Raises:
        ValueError: The URL is malformed, or the key is missing or malformed.
    """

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
        """Closes the client's connections. On a client from `for_tenant`, this does nothing."""
        if self._owns_connections:
            await self._http.aclose()

    async def send(
        self,
        agent: str | int,
        content: str,
        *,
        files: Sequence[Attachment] = (),
        conversation_key: str | None = None,
        user: str | None = None,
        context: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        if_busy: IfBusy | None = None,
        limits: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        traceparent: str | None = None,
    ) -> int:
        """Sends a message to an agent, and returns the id of the run that handles it. It doesn't wait for the run.

        Args:
            agent: The agent's id, or its name, which takes one more request.
            content: The text of the message. It may be empty if there are files.
            files: Each is a result of `upload`, the id of a file, or a `pathlib.Path` or a `File` to upload first.
            conversation_key: Your own key for a conversation to continue or begin. Without it, a new one begins.
            user: Your id for the end user who sent it. A conversation keeps the user of its first message.
            context: Earlier `messages` and other `data`, which the model is shown before the message.
            metadata: Your own data. Tools and asks receive it, and the model never does.
            if_busy: What happens if the conversation has a live run: `reject` the message, `queue` it as a later run,
                or `steer` the live run. By default it answers the run's one open question, or else is rejected.
            limits: Usage limits for the run, such as `{"max_cost_usd": "0.50"}`. They can only tighten the agent's.
            idempotency_key: Makes your own retries safe: a repeat with the same key returns the same run.
            traceparent: A W3C trace context header, to make the run a part of your trace.

        Raises:
            NotFound: There is no such agent.
            Conflict: The conversation is busy, and the message was rejected.
            Invalid: The conversation is not this user's.
        """
        message: dict[str, Any] = {"content": content, "conversation_key": conversation_key, "user": user}
        message |= {"context": context, "metadata": metadata, "if_busy": if_busy, "limits": limits}
        return await self._run_plan(self._routes.send(agent, idempotency_key, traceparent, files, **message))

    async def get_run(self, run_id: int) -> Run:
        """Returns the run as it is now."""
        return await self._run_plan(self._routes.get_run(run_id))

    async def list_runs(
        self,
        *,
        user: str | None = None,
        agent: str | int | None = None,
        status: str | None = None,
        root: bool | None = None,
        feedback: Thumb | None = None,
        agent_version: int | None = None,
        q: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = 50,
    ) -> Found[Run]:
        """Returns the newest runs that pass all the given filters, up to `limit`. Pass None for no limit.

        `root` is true for root runs only, and false for children only. `q` has words that the run must all have.
        """
        search: dict[str, Any] = {"q": q, "metadata": metadata, "since": since, "until": until}
        search |= {"feedback": feedback, "agent_version": agent_version}
        return await self._run_plan(self._routes.list_runs(agent, limit, user=user, status=status, root=root, **search))

    async def list_conversations(
        self, agent: str | int, *, user: str | None = None, limit: int | None = 50
    ) -> list[Conversation]:
        """Returns the agent's newest conversations, or only one user's, up to `limit`. Pass None for no limit."""
        return await self._run_plan(self._routes.list_conversations(agent, limit, user))

    async def list_calls(self, *, limit: int | None = 50, **filters: Unpack[CallFilters]) -> Found[Call]:
        """Returns the newest tool calls of all runs that pass the filters, up to `limit`. Pass None for no limit.

        Raises:
            Forbidden: This is a `client` key.
        """
        return await self._run_plan(calls.list_calls(self._routes, filters, limit))

    async def count_calls(self, **filters: Unpack[CallFilters]) -> CallCount:
        """Counts all the tool calls that pass the filters, and the end users whom they affected."""
        return await self._run_plan(calls.count_calls(self._routes, filters))

    async def export_calls(self, to: str | PathLike[str] = ".", **filters: Unpack[CallFilters]) -> CallExport:
        """Saves all the tool calls that pass the filters as CSV. `to` is a file or a folder, as for `download`."""
        return await self._run_plan(calls.export_calls(self._routes, filters, Path(to)))

    async def export_end_user(self, user: str, to: str | PathLike[str] = ".") -> Path:
        """Saves all that is held about an end user as JSON, files included. `to` is a file or a folder."""
        return await self._run_plan(end_users.export(self._routes, user, Path(to)))

    async def erase_end_user(self, user: str, *, dry_run: bool = False, force: bool = False) -> Erasure:
        """Permanently erases an end user, or with `dry_run` only counts. A live run needs `force`, which cancels it."""
        return await self._run_plan(end_users.erase(self._routes, user, dry_run, force))

    async def tree(self, run_id: int) -> list[Run]:
        """Returns the run and all its descendants, each parent before its children."""
        return await self._run_plan(self._routes.tree(run_id))

    async def summary(self, run_id: int) -> dict[str, Any]:
        """Returns what the run did and what went wrong, as JSON that is small enough for a prompt."""
        return await self._run_plan(self._routes.summary(run_id))

    async def request(self, run_id: int, step: int) -> ModelRequest:
        """Returns exactly what the model was sent at that step of the run."""
        return await self._run_plan(self._routes.request(run_id, step))

    async def wait(self, run_id: int, timeout: float | None = None) -> Run:  # noqa: ASYNC109
        """Waits until the run has ended or needs a person, and returns it.

        Check `Run.waiting_for` to tell the two apart. A failed run is returned like any other, with its `error`.

        Raises:
            WaitTimeout: `timeout` seconds have passed. The run continues.
        """
        return await self._run_plan(self._routes.wait(run_id, timeout))

    async def stream(self, run_id: int, after: int = 0) -> AsyncGenerator[Event | TextDelta, None]:
        """Yields the run's events and its model's text as they arrive, until the run ends.

        The stream starts after the event whose `sequence` is `after`. If the connection breaks, it reconnects, and no
        event is lost or repeated.
        """
        cursor = StreamCursor(self._routes, run_id, after)
        while not cursor.ended:
            outcome: httpx2.Response | httpx2.RequestError
            try:
                outcome = await self._http.send(cursor.request().build(self._http, self._tenant), stream=True)
                async with aclosing(outcome):
                    if outcome.is_success:
                        async for server_event in cursor.open_event_source(outcome):
                            for item in cursor.read(server_event):
                                yield item
                    else:
                        await outcome.aread()
            except httpx2.RequestError as error:
                outcome = error
            if not cursor.ended:
                for item in await self._run_plan(cursor.recover(outcome)):
                    yield item

    async def upload(self, source: Source, *, name: str | None = None, media_type: str | None = None) -> StoredFile:
        """Stores a file on the server, for the `files` of a message. If no message takes it, it expires.

        Args:
            source: A path, bytes, a `File`, or a file that is open in binary mode. It is sent piece by piece.
            name: The name that people and models see. The default is that of the path or the open file.
            media_type: Such as `text/csv`. The default is guessed from the name.

        Raises:
            Invalid: The file is empty, or too large.
            ValueError: The source has no name, and `name` is missing.
        """
        return await self._run_plan(self._routes.upload(await asyncio.to_thread(open_upload, source, name, media_type)))

    async def list_files(self, run_id: int) -> list[RunFile]:
        """Returns the files that the run was given, and those that its tools and children returned."""
        return await self._run_plan(self._routes.read_all(f"/runs/{run_id}/files", RunFile))

    async def get_file(self, file_id: str) -> StoredFile:
        """Returns a file's name, media type and size. Raises `NotFound` if it has expired or been deleted."""
        return await self._run_plan(self._routes.get_file(file_id))

    async def read_file(self, file: StoredFile | str) -> bytes:
        """Returns the content of a file, which may be given by its id. `download` needs less memory."""
        return await self._run_plan(self._routes.read_file(file))

    async def download(self, file: StoredFile | str, to: str | PathLike[str] = ".") -> Path:
        """Saves a file, which may be given by its id, and returns its path. A failed download leaves nothing behind.

        If `to` is a folder, the file gets its own name there, with a number if that name is taken. Any other path is
        created or replaced.
        """
        return await self._run_plan(self._routes.download(file, Path(to)))

    async def delete_file(self, file: StoredFile | str) -> None:
        """Deletes an upload that no message has taken. Any other file is deleted with its conversations."""
        await self._run_plan(self._routes.delete(f"/files/{file_id(file)}"))

    async def reply(
        self, run_id: int, answer: str, *, ask_id: int | None = None, files: Sequence[Attachment] = ()
    ) -> int:
        """Answers the question that the run or one of its descendants has asked.

        Raises:
            Conflict: No question is open.
            Forbidden: The question is for staff, and this is a `client` key.
            Invalid: Several questions are open, and `ask_id` doesn't say which one to answer.
        """
        return await self._run_plan(self._routes.act(f"/runs/{run_id}/reply", files, answer=answer, ask_id=ask_id))

    async def steer(self, run_id: int, message: str, *, files: Sequence[Attachment] = ()) -> int:
        """Gives a live run a message, which it reads before its next step. The message never answers a question."""
        return await self._run_plan(self._routes.act(f"/runs/{run_id}/steer", files, message=message))

    async def cancel(self, run_id: int, *, force: bool = False, interrupt: bool = False) -> int:
        """Cancels the run and all its descendants. Calls that are running finish first, unless `force` is true.

        With `interrupt`, model calls stop at once, and only tool calls finish.

        Raises:
            Conflict: The run has already ended.
        """
        return await self._run_plan(
            self._routes.act(f"/runs/{run_id}/cancel", force=force, interrupt=interrupt or None)
        )

    async def fork(self, run_id: int, step: int, message: str | None = None) -> int:
        """Starts a new run from this run's history up to and including `step`, and returns the new run's id.

        `message` is added after that history. Step 0 is the run's input alone. The original run is not changed.
        """
        return await self._run_plan(self._routes.act(f"/runs/{run_id}/fork", step=step, message=message))

    async def retry(self, run_id: int, *, again: bool = False) -> int:
        """Starts a new run from where a failed or cancelled run stopped, and returns the new run's id.

        Raises:
            Conflict: The run was retried before. A second retry can repeat the first one's side effects, so it needs
                `again=True`. The id of the first is in `details["run_id"]`.
        """
        return await self._run_plan(self._routes.act(f"/runs/{run_id}/retry", again=again))

    async def give_feedback(self, run_id: int, thumb: Thumb, comment: str | None = None) -> Feedback:
        """Gives the run a thumb, `up` or `down`. It replaces this key's earlier feedback on the run."""
        plan = self._routes.create(f"/runs/{run_id}/feedback", Feedback, None, thumb=thumb, comment=comment)
        return await self._run_plan(plan)

    async def list_feedback(self, run_id: int) -> list[Feedback]:
        """Returns everyone's feedback on the run, oldest first."""
        return await self._run_plan(self._routes.read_all(f"/runs/{run_id}/feedback", Feedback))

    async def list_versions(self, agent: str | int, *, limit: int | None = 20) -> list[AgentVersion]:
        """Returns the agent's newest versions, each with what it changed and how its latest runs went."""
        return await self._run_plan(list_versions(self._routes, agent, limit))

    async def restore_version(
        self, agent: str | int, number: int, *, if_version: int | None = None, force: bool = False
    ) -> int:
        """Saves an earlier version's definition as a new version, and returns the new number.

        Raises:
            Conflict: `if_version` is no longer the latest. Or, without `force`, a model, tool or skill is gone.
        """
        return await self._run_plan(restore_version(self._routes, agent, number, if_version, force))

    async def usage(
        self,
        *,
        since: date | None = None,
        until: date | None = None,
        group_by: Grouping | Sequence[Grouping] = ("day", "agent", "model"),
        agent: str | int | None = None,
        model: str | None = None,
    ) -> list[Usage]:
        """Returns the tokens and the cost of model calls, as one `Usage` for each group.

        Args:
            since: The first day, in UTC. By default the report covers the current month.
            until: The last day, which is included.
            group_by: Any of `day`, `agent` and `model`.
            agent: Counts only this agent, given by name or id.
            model: Counts only this model.
        """
        return await self._run_plan(self._routes.usage(group_by, agent, since=since, until=until, model=model))

    async def find_agent(self, name: str) -> int:
        """Returns the id of the agent with this name. Raises `NotFound` if there is none."""
        return await self._run_plan(self._routes.id_of(name))

    async def live_run(self, agent: str | int, conversation_key: str) -> int | None:
        """Returns the id of the conversation's run that has not ended, or None if there is no such run."""
        return await self._run_plan(self._routes.live_run(agent, conversation_key))

    async def get_ask(self, ask_id: int) -> Ask:
        """Returns an ask: a question or a decision that a run has put to a person."""
        return await self._run_plan(self._routes.read(f"/asks/{ask_id}", Ask))

    async def pause(
        self,
        *,
        agent: str | int | None = None,
        tool: str | None = None,
        everything: bool = False,
        reason: str | None = None,
    ) -> list[Pause]:
        """Holds the calls of an agent, a tool or the whole tenant. Returns all of its pauses."""
        return await self._run_plan(change_pause(self._routes, "pause", agent, tool, everything, reason))

    async def resume(
        self,
        *,
        agent: str | int | None = None,
        tool: str | None = None,
        everything: bool = False,
        reason: str | None = None,
    ) -> list[Pause]:
        """Lifts your pause of it or, for an admin, everyone's. Returns those that are left."""
        return await self._run_plan(change_pause(self._routes, "resume", agent, tool, everything, reason))

    async def estimate_eval(self, agent: str | int, runs: EvalRuns, **options: Unpack[EvalOptions]) -> EvalEstimate:
        """Checks the arguments of `start_eval`, and says what that eval would cost. It starts nothing."""
        return await self._run_plan(evals.estimate(self._routes, agent, runs, options))

    async def start_eval(
        self, agent: str | int, runs: EvalRuns, *, idempotency_key: str | None = None, **options: Unpack[EvalOptions]
    ) -> Eval:
        """Tries a draft of the agent on past runs. Its model calls are charged, and no tool runs.

        `runs` is a list of ids, or a filter such as `{"days": 7}`. It doesn't wait for the eval.
        """
        return await self._run_plan(evals.start(self._routes, agent, runs, idempotency_key, options))

    async def get_eval(self, eval_id: int) -> Eval:
        """Returns the eval with its totals so far."""
        return await self._run_plan(self._routes.read(f"/evals/{eval_id}", Eval))

    async def wait_for_eval(self, eval_id: int, timeout: float | None = None) -> Eval:  # noqa: ASYNC109
        """Waits until the eval has ended, and returns it. Check its `status`. After `timeout`, raises `WaitTimeout`."""
        return await self._run_plan(evals.wait(self._routes, eval_id, timeout))

    async def list_evals(self, agent: str | int | None = None, *, limit: int | None = 50) -> list[Eval]:
        """Returns the newest evals."""
        return await self._run_plan(evals.newest(self._routes, agent, limit))

    async def list_eval_cases(self, eval_id: int, *, outcome: str | None = None) -> list[EvalCase]:
        """Returns all cases of the eval, or those that are `same`, `changed` or `error`."""
        return await self._run_plan(evals.cases(self._routes, eval_id, outcome))

    async def get_eval_case(self, eval_id: int, run_id: int) -> EvalCase:
        """Returns one case with its `steps`."""
        return await self._run_plan(self._routes.read(f"/evals/{eval_id}/cases/{run_id}", EvalCase))

    async def cancel_eval(self, eval_id: int) -> Eval:
        """Stops the eval. The cases that are done keep their results."""
        return await self._run_plan(self._routes.create(f"/evals/{eval_id}/cancel", Eval, None))

    async def delete_eval(self, eval_id: int) -> None:
        """Deletes the eval and its cases, and stops it if it is running."""
        await self._run_plan(self._routes.delete(f"/evals/{eval_id}"))

    async def create_suite(self, name: str, agent: str | int, **settings: Unpack[SuiteSettings]) -> Suite:
        """Creates an empty suite. To run it, pass `{"suite": name}` as the `runs` of `start_eval`."""
        return await self._run_plan(self._routes.create("/suites", Suite, None, name=name, agent=agent, **settings))

    async def list_suites(self) -> list[Suite]:
        """Returns the tenant's suites, oldest first."""
        return await self._run_plan(self._routes.read_all("/suites", Suite))

    async def get_suite(self, suite: str | int) -> Suite:
        """Returns the suite with that name or id."""
        return await self._run_plan(suites.get(self._routes, suite))

    async def update_suite(
        self, suite: str | int, *, name: str | None = None, **settings: Unpack[SuiteSettings]
    ) -> Suite:
        """Changes the given settings. None clears the judge or the cap."""
        return await self._run_plan(suites.update(self._routes, suite, name, settings))

    async def delete_suite(self, suite: str | int) -> None:
        """Deletes a suite. Its runs stay, but retention no longer spares them."""
        await self._run_plan(suites.delete(self._routes, suite))

    async def add_to_suite(self, suite: str | int, run_id: int, checks: Sequence[Check]) -> SuiteRun:
        """Adds a run to a suite. If it is there already, this replaces its checks."""
        return await self._run_plan(suites.add(self._routes, suite, run_id, checks))

    async def remove_from_suite(self, suite: str | int, run_id: int) -> None:
        """Takes a run and its checks out of a suite."""
        await self._run_plan(suites.delete(self._routes, suite, f"/runs/{run_id}"))

    async def list_suite_runs(self, suite: str | int) -> list[SuiteRun]:
        """Returns a suite's runs with their checks."""
        return await self._run_plan(suites.runs(self._routes, suite))

    async def suggest_checks(self, run_id: int) -> list[SuggestedCheck]:
        """Returns ready-made checks for the run's calls that a person denied or edited."""
        return await self._run_plan(self._routes.read(f"/runs/{run_id}/suggested-checks", list[SuggestedCheck]))

    async def read_draft(self, suite: str | int, document: Mapping[str, Any]) -> FileDraft:
        """Returns what `apply(document)` would change in the suite's agent, for an eval. It saves nothing."""
        return await self._run_plan(suites.draft(self._routes, suite, document))

    async def list_pauses(self) -> list[Pause]:
        """The pauses that are in force, oldest first."""
        return await self._run_plan(self._routes.read("/pauses", list[Pause]))

    async def list_asks(
        self, status: str | None = "open", *, user: str | None = None, audience: str | None = None
    ) -> list[Ask]:
        """Returns all the tenant's asks with this status, oldest first. Pass None for every status.

        `user` keeps only the asks of that end user's runs, and `audience` only the questions for `user` or for `staff`.
        """
        return await self._run_plan(self._routes.list_asks(status, user=user, audience=audience))

    async def answer(
        self, ask_id: int, answer: str, *, on_behalf_of: str | None = None, files: Sequence[Attachment] = ()
    ) -> int:
        """Answers a question, or records the result of a lost call.

        `on_behalf_of` names the person who decided, for the audit log.

        Raises:
            Conflict: The ask is no longer open.
        """
        return await self._run_plan(
            self._routes.act(f"/asks/{ask_id}/answer", files, answer=answer, on_behalf_of=on_behalf_of)
        )

    async def approve(
        self,
        ask_id: int,
        *,
        arguments: Mapping[str, Any] | None = None,
        on_behalf_of: str | None = None,
        user: str | None = None,
    ) -> int:
        """Approves a tool call, runs a lost call again, or raises a usage limit, depending on the ask's kind.

        `arguments` replace all of the model's. `on_behalf_of` names the person who decided, for the audit log.
        With `user`, it is the decision of the run's end user, for a rule with `approvers: [user]`.

        Raises:
            Conflict: The ask is no longer open.
        """
        return await self._run_plan(
            self._routes.act(f"/asks/{ask_id}/approve", arguments=arguments, on_behalf_of=on_behalf_of, user=user)
        )

    async def deny(
        self, ask_id: int, reason: str | None = None, *, on_behalf_of: str | None = None, user: str | None = None
    ) -> int:
        """Denies a tool call, fails a lost call, or keeps a usage limit, depending on the ask's kind.

        The model reads `reason`. `on_behalf_of` names the person who decided, for the audit log.
        With `user`, it is the decision of the run's end user, for a rule with `approvers: [user]`.

        Raises:
            Conflict: The ask is no longer open.
        """
        return await self._run_plan(
            self._routes.act(f"/asks/{ask_id}/deny", reason=reason, on_behalf_of=on_behalf_of, user=user)
        )

    async def deliver(
        self, idempotency_key: str, result: Any = None, *, error: str | None = None, files: Sequence[Attachment] = ()
    ) -> int:
        """Completes a tool call that raised `Deferred`, with a result or an error. Only the first delivery counts.

        `idempotency_key` is the call's `Context.idempotency_key`. `files` are the result's files, given as for `send`.

        Raises:
            ValueError: An `error` was given together with a `result` or `files`.
        """
        return await self._run_plan(self._routes.deliver(idempotency_key, result, error, files))

    def for_tenant(self, slug: str | None) -> Self:
        """Returns a client that acts as an admin of that tenant. This needs an owner's key.

        The new client shares this one's connections, so only this one has to be closed.
        """
        other = copy.copy(self)
        other._tenant, other._owns_connections = slug, False
        return other

    async def apply(
        self, document: Mapping[str, Any], *, dry_run: bool = False, if_match: str | None = None
    ) -> Applied:
        """Creates or updates the `agents`, `models`, `skills` and `policy` in a document, either all or none.

        Args:
            document: The data of an agent file, as a dict. Anything that it doesn't name is left unchanged.
            dry_run: Only reports what would change.
            if_match: The ETag from `export_with_etag`.

        Raises:
            Invalid: The document has errors, which are listed in `fields`.
            Conflict: Someone has changed the tenant's setup since the export that `if_match` came from.
        """
        return await self._run_plan(self._routes.apply(document, dry_run, if_match))

    async def explain(
        self, agent: str | int, tool: str, arguments: Mapping[str, Any] | None = None, **situation: Any
    ) -> dict[str, Any]:
        """Returns the `verdict` that a call would get, the rule that decides it, and whose approval it `needs`.

        Nothing is run. `situation` takes `user`, `sources`, `total_before`, `ancestors` and `calls_made`.
        """
        call = {"agent": agent, "tool": tool, "arguments": arguments, **situation}
        return await self._run_plan(self._routes.create("/policy/explain", dict[str, Any], None, **call))

    async def what_if(self, policy: Mapping[str, Any], *, agent: str | int | None = None) -> dict[str, Any]:
        """Returns the `differences` that these changes to a policy would have made to recent calls. Nothing is saved.

        Without `agent`, the changes are to the tenant's policy. This needs an admin's key.
        """
        plan = self._routes.create("/policy/what-if", dict[str, Any], None, agent=agent, policy=policy)
        return await self._run_plan(plan)

    async def export(self) -> dict[str, Any]:
        """Returns the tenant's policy, models, skills and agents as a document for `apply`. It holds no secrets."""
        return await self._run_plan(self._routes.read("/export", dict[str, Any]))

    async def export_with_etag(self) -> tuple[dict[str, Any], str]:
        """Like `export`, but also returns the ETag. Pass that to `apply` as `if_match`, to detect a conflict."""
        return await self._run_plan(self._routes.export_with_etag())

    async def list_tools(self) -> list[dict[str, Any]]:
        """Returns the tools in the tenant's catalogue, as `GET /tools` shows them."""
        return await self._run_plan(self._routes.read("/tools", list[dict[str, Any]]))

    async def create_credential(self, name: str, secret: str) -> None:
        """Stores a secret in the tenant's vault. Models and MCP servers then refer to it by its name."""
        await self._run_plan(self._routes.create("/credentials", dict[str, Any], None, name=name, secret=secret))

    async def set_budget(self, monthly_usd: Usd | None) -> None:
        """Sets the tenant's monthly budget in US dollars, or removes it with None.

        Raises:
            Invalid: The amount is above the ceiling that the owner has set.
        """
        await self._run_plan(self._routes.change("/budget", dict[str, Any], monthly_usd=monthly_usd))

    async def list_notifications(self) -> list[Notification]:
        """Returns the tenant's notifications, of all kinds."""
        return await self._run_plan(self._routes.read_all("/webhooks", Notification))

    async def create_notification(self, name: str, kind: str, **settings: Any) -> Notification:
        """Adds a `slack_app`, `slack`, `email`, `ntfy` or `webhook` notification. `settings` are as in REST."""
        return await self._run_plan(
            self._routes.create("/webhooks", Notification, None, name=name, kind=kind, **settings)
        )

    async def update_notification(self, notification_id: int, **changes: Any) -> Notification:
        """Changes only the given settings of a notification."""
        return await self._run_plan(self._routes.change(f"/webhooks/{notification_id}", Notification, **changes))

    async def delete_notification(self, notification_id: int) -> None:
        """Deletes a notification, with its log and the deliveries that it has not sent."""
        await self._run_plan(self._routes.delete(f"/webhooks/{notification_id}"))

    async def slack_manifest(self) -> dict[str, Any]:
        """Returns the manifest from which to create the tenant's Slack app."""
        return await self._run_plan(self._routes.read("/slack/manifest", dict[str, Any]))

    async def create_key(self, role: str, name: str | None = None, *, agent: str | int | None = None) -> Key:
        """Creates an API key for the tenant. Save `Key.key`, because it can't be read again later.

        `agent`, a name or an id, binds a `client` key to that agent. It then works only at /openai/v1, /mcp and /ag-ui.
        """
        return await self._run_plan(self._routes.create("/keys", Key, None, role=role, name=name, agent=agent))

    async def revoke_key(self, key_id: int) -> None:
        """Revokes one of the tenant's API keys."""
        await self._run_plan(self._routes.delete(f"/keys/{key_id}"))

    async def create_token(self, user: str, agents: Sequence[str | int], *, expires_in: int | None = None) -> Token:
        """Makes a token with which a browser acts for one end user. It lasts `expires_in` seconds, or an hour."""
        return await self._run_plan(tokens.create_token(self._routes, user, agents, expires_in))

    async def list_origins(self) -> list[str]:
        """The origins whose pages may use the tenant's tokens."""
        return await self._run_plan(tokens.list_origins(self._routes))

    async def set_origins(self, origins: Sequence[str]) -> list[str]:
        """Replaces the origins whose pages may use the tenant's tokens. Returns them as they are stored."""
        return await self._run_plan(tokens.set_origins(self._routes, origins))

    async def list_members(self) -> list[Member]:
        """Returns all members of the tenant."""
        return await self._run_plan(self._routes.read_all("/members", Member))

    async def add_member(self, email: str, role: str, *, password: str | None = None) -> Member:
        """Makes a person a member of the tenant.

        A new user needs a `password`, unless they sign in through OpenID Connect. Use `invite` to let them choose one.
        """
        return await self._run_plan(
            self._routes.create("/members", Member, None, email=email, role=role, password=password)
        )

    async def list_groups(self) -> list[Group]:
        """Returns all the tenant's groups of members."""
        return await self._run_plan(self._routes.read_all("/groups", Group))

    async def create_group(self, name: str, members: Sequence[str] = (), *, description: str | None = None) -> Group:
        """Creates a group of members, who are given by their e-mail addresses."""
        body = {"name": name, "members": list(members), "description": description}
        return await self._run_plan(self._routes.create("/groups", Group, None, **body))

    async def update_group(self, group_id: int, **changes: Any) -> Group:
        """Changes the `name`, the `description` or the list of `members`. A group in a policy keeps its name."""
        return await self._run_plan(self._routes.change(f"/groups/{group_id}", Group, **changes))

    async def delete_group(self, group_id: int) -> None:
        """Deletes a group. Raises `Conflict` if a policy names it."""
        await self._run_plan(self._routes.delete(f"/groups/{group_id}"))

    async def invite(self, email: str, role: str) -> Invitation:
        """Creates an invitation to join the tenant. Its `url` works once, and you must send it to the person."""
        return await self._run_plan(self._routes.create("/invitations", Invitation, None, email=email, role=role))

    async def list_grants(self, member_id: int) -> list[Grant]:
        """Returns the keys, notifications and hooks that would be switched off if the member were removed."""
        return await self._run_plan(self._routes.read(f"/members/{member_id}/grants", list[Grant]))

    async def change_role(self, member_id: int, role: str, *, keep: Sequence[str] = ()) -> Member:
        """Changes a member's role.

        Grants that the new role could not have made are switched off, except those whose `Grant.target` is in `keep`.
        """
        return await self._run_plan(self._routes.change(f"/members/{member_id}", Member, role=role, keep=list(keep)))

    async def remove_member(self, member_id: int, *, keep: Sequence[str] = ()) -> None:
        """Removes a member from the tenant.

        Their grants (see `list_grants`) are switched off, except those whose `Grant.target` is in `keep`.
        """
        await self._run_plan(self._routes.delete(f"/members/{member_id}", keep=list(keep)))

    async def create_tenant(
        self, slug: str, *, budget_ceiling_usd: Usd | None = None, idempotency_key: str | None = None
    ) -> Tenant:
        """Creates a tenant. This needs an owner's key.

        Save `Tenant.key`, which is the new tenant's admin key. It can't be read again later.
        """
        new = {"slug": slug, "budget_ceiling_usd": budget_ceiling_usd}
        return await self._run_plan(self._routes.create("/tenants", Tenant, idempotency_key, **new))

    async def list_tenants(self) -> list[Tenant]:
        """Returns all tenants. This needs an owner's key."""
        return await self._run_plan(self._routes.read_all("/tenants", Tenant))

    async def get_tenant(self, slug: str) -> Tenant:
        """Returns the tenant with this slug, or raises `NotFound`. This needs an owner's key."""
        return await self._run_plan(self._routes.on_tenant(slug, lambda path: self._routes.read(path, Tenant)))

    async def set_ceiling(self, slug: str, usd: Usd | None) -> Tenant:
        """Sets the most that the tenant may spend in a month, whatever its budget. This needs an owner's key.

        `usd` is in US dollars, and None removes the ceiling.
        """
        return await self._run_plan(
            self._routes.on_tenant(slug, lambda path: self._routes.change(path, Tenant, budget_ceiling_usd=usd))
        )

    async def suspend_tenant(self, slug: str) -> Tenant:
        """Stops the tenant's work, and refuses its keys until it is resumed. This needs an owner's key."""
        return await self._run_plan(
            self._routes.on_tenant(slug, lambda path: self._routes.create(f"{path}/suspend", Tenant, None))
        )

    async def resume_tenant(self, slug: str) -> Tenant:
        """Lets a suspended tenant work again. This needs an owner's key."""
        return await self._run_plan(
            self._routes.on_tenant(slug, lambda path: self._routes.create(f"{path}/resume", Tenant, None))
        )

    async def delete_tenant(self, slug: str) -> None:
        """Permanently deletes a tenant with all its runs. It must be suspended first. This needs an owner's key."""
        await self._run_plan(self._routes.on_tenant(slug, self._routes.delete))

    async def set_prices(self, usd_per_mtok: Mapping[str, tuple[Usd, Usd]]) -> None:
        """Replaces all the prices of models that workers serve. This needs an owner's key.

        `usd_per_mtok` maps a model's name to the US dollars for a million input tokens and a million output tokens.
        """
        await self._run_plan(self._routes.set_prices(usd_per_mtok))

    async def create_installation_key(self, role: str, name: str | None = None) -> Key:
        """Creates a key that belongs to no tenant. This needs an owner's key.

        `role` is `owner`, or `worker` for a worker that serves every tenant.
        """
        return await self._run_plan(self._routes.create("/installation/keys", Key, None, role=role, name=name))

    async def revoke_installation_key(self, key_id: int) -> None:
        """Revokes a key that belongs to no tenant. This needs an owner's key."""
        await self._run_plan(self._routes.delete(f"/installation/keys/{key_id}"))

    async def get_installation_policy(self) -> dict[str, Any]:
        """Returns the policy that applies to all tenants, with its `etag`. This needs an owner's key."""
        return await self._run_plan(self._routes.read("/installation/policy", dict[str, Any]))

    async def update_installation_policy(self, **changes: Any) -> dict[str, Any]:
        """Changes the given keys of the installation's policy, and returns the policy. This needs an owner's key.

        Raises:
            Conflict: `etag` was given, and the policy has changed since it was read.
        """
        return await self._run_plan(self._routes.change("/installation/policy", dict[str, Any], **changes))

    async def _run_plan(self, plan: Plan[T]) -> T:
        """Sends the requests and makes the pauses that the plan yields, and returns the plan's result."""
        outcome: httpx2.Response | httpx2.RequestError | None = None
        while True:
            try:
                step = plan.send(outcome)
            except StopIteration as done:
                return cast(T, done.value)
            if isinstance(step, Sleep):
                await asyncio.sleep(step.seconds)
                continue
            try:
                outcome = await self._send(step)
            except httpx2.RequestError as error:
                outcome = error

    async def _send(self, request: Request) -> httpx2.Response:
        response = await self._http.send(request.build(self._http, self._tenant), stream=True)
        async with aclosing(response):
            if request.sink is None or not response.is_success:
                await response.aread()
            else:
                async for chunk in response.aiter_bytes():
                    request.sink.write(chunk)
        return response
