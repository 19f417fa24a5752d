"""`handrail eval`, which tries an agent file on a suite, so that a pull request can depend on the result."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from django.core.exceptions import ImproperlyConfigured

from handrail.client import errors as client_errors
from handrail_server.dashboard.cli import output, remote
from handrail_server.dashboard.cli.junit import Result, write_report
from handrail_server.tenants.base.errors import RequestError
from handrail_server.tenants.base.text import counted

if TYPE_CHECKING:
    from handrail import Client
    from handrail.client.evals import Eval, EvalCase, EvalEstimate, EvalOptions
    from handrail_server.agents.files.reader import Document

FAILED, NO_VERDICT = 1, 2
"""Exit codes. A usage error also exits with 2."""

_POLL_SECONDS = 0.5
_LINE_SECONDS = 5
"""Without a terminal, the least time between two lines of progress."""
_SILENT_SECONDS = 60
"""Some CI services stop a job that prints nothing."""
_RETRY_SECONDS = 30


def eval_suite(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Agent files, in YAML or JSON.")],
    suite: Annotated[str, typer.Option(metavar="NAME", help="The suite. Its agent must be in the files.")],
    junit: Annotated[Path | None, typer.Option(metavar="PATH", help="Write the results here, as JUnit XML.")] = None,
    judge: Annotated[str | None, typer.Option(metavar="MODEL", help="Judges rubrics, not the suite's judge.")] = None,
    max_cost: Annotated[str | None, typer.Option(metavar="USD", help="Stop before spending more.")] = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="Cancel the eval after so long.")] = 3600,
    strict: Annotated[bool, typer.Option("--strict", help="Refuse files with changes that can't be tried.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the estimate, and start nothing.")] = False,
    url: remote.Server = None,
    tenant: remote.Tenant = None,
) -> None:
    """Try the agent in the files on a suite's runs, and judge the suite's checks. The files are not applied.

    The exit code is 0 if every check passed, 1 if one failed, and 2 if the eval could not run or a check could not be
    judged. The API key is read from HANDRAIL_KEY, and needs the role ci or admin.
    """
    options: EvalOptions = {}
    if judge:
        options["judge"] = judge
    if max_cost:
        options["max_cost_usd"] = max_cost
    suite_eval, began = _SuiteEval(suite, options), time.monotonic()
    try:
        if junit and not dry_run:  # A bad path is found before any money is spent, and no old report is left behind.
            write_report(junit, suite, [Result(suite, "The eval", "error", "It has not finished.")], 0)
        with remote.connect(url, remote.find_key(), tenant, _RETRY_SECONDS) as client:
            suite_eval.prepare(client, files, strict)
            if dry_run:
                return
            suite_eval.run(client, timeout)
    except Exception as error:  # It must not reach `main`, whose exit code would say that a check has failed.
        suite_eval.give_up(error)
    if junit and not dry_run:
        try:
            write_report(junit, suite, suite_eval.results, time.monotonic() - began)
        except OSError as error:
            suite_eval.give_up(error)
    raise typer.Exit(suite_eval.exit_code)


class _SuiteEval:
    """One eval of one suite, from reading the files to its results."""

    def __init__(self, suite: str, options: "EvalOptions") -> None:
        self.results: list[Result] = []
        self._suite, self._options, self._passed = suite, options, False
        self._signal = 0

    @property
    def exit_code(self) -> int:
        if self._signal:
            return 128 + self._signal
        problems = {result.problem for result in self.results}
        return FAILED if "failure" in problems else 0 if self._passed and "error" not in problems else NO_VERDICT

    def give_up(self, error: Exception) -> None:
        is_known = isinstance(error, RequestError | client_errors.HandrailError | ImproperlyConfigured | OSError)
        self._add_error(str(error) if is_known else f"Unexpected {type(error).__name__}: {error}")

    def prepare(self, client: "Client", files: list[Path], strict: bool) -> None:
        """Finds the draft, and shows what can't be tried and what the rest will cost."""
        remote.start_without_data()
        from handrail_server.agents.files.reader import read_files

        document, suite = read_files(files), client.get_suite(self._suite)
        if not suite.checks:
            raise RequestError(f"The suite '{suite.name}' has no checks, so it can't pass. Add some from a run's page.")
        with _explained_by(document):
            draft = client.read_draft(suite.id, document.data)
        for warning in (*document.warnings, *draft.warnings):
            output.warn(warning)
        changed = f"changes {', '.join(draft.changes)}" if draft.changes else "is the same as the saved version"
        output.note(f"The draft of '{_one_line(draft.agent)}' {changed}.")
        for change in draft.untried:
            output.warn(f"The eval doesn't try {change}.")
            self.results.append(Result(self._suite, f"Not tried: {change}", "skipped", "An eval can't try it."))
        if strict and draft.untried:
            raise RequestError("The files have changes that can't be tried, and --strict was given.")
        self._agent_id, self._options["changes"] = suite.agent_id, draft.changes
        with _explained_by(document, draft.place):
            estimate = client.estimate_eval(suite.agent_id, {"suite": suite.name}, **self._options)
        for warning in estimate.warnings:
            output.warn(warning)
        output.note(f"{counted(suite.checks, 'check')} on {_describe_estimate(estimate)}")

    def run(self, client: "Client", timeout: float) -> None:
        with self._noting_signals():
            started = client.start_eval(self._agent_id, {"suite": self._suite}, **self._options)
            output.note(f"Started eval {started.id}.")
            try:
                eval = self._follow(client, started, timeout)
            except Exception:
                _try_to_cancel(client, started.id)
                raise
            if is_cut_short := eval.status == "running":
                eval = client.cancel_eval(eval.id)
        for case in client.list_eval_cases(eval.id):
            self._add_case(case)
        if eval.status == "cancelled" and is_cut_short:
            why = "Interrupted" if self._signal else f"Not finished after {timeout:g} s"
            self._add_error(f"{why}, so eval {eval.id} was cancelled.")
        elif eval.status != "completed":
            self._add_error(f"Eval {eval.id} ended as {eval.status}. {eval.error}")
        self._passed, checks = bool(eval.passed), eval.totals.checks or {}
        if missing := sum(checks.values()) - sum(result.group != self._suite for result in self.results):
            self._add_error(f"The results of {counted(missing, 'check')} are gone, because their runs were deleted.")
        output.result(
            f"{checks['passed']} passed, {checks['failed']} failed, {checks['unjudged']} not judged. "
            f"{eval.totals.changed} of {counted(eval.totals.cases, 'run')} changed."
            + ("" if eval.cost_usd is None else f" It cost {_dollars(eval.cost_usd)}.")
        )

    def _follow(self, client: "Client", eval: "Eval", timeout: float) -> "Eval":
        """Returns the eval once it has ended, or as it is at a signal or at the timeout."""
        deadline, printed_at, printed, blocked_on = time.monotonic() + timeout, time.monotonic(), 0, None
        with output.progress_callback("Replaying") as show:
            while eval.status == "running" and not self._signal and (now := time.monotonic()) < deadline:
                show(done := eval.totals.done, eval.totals.cases)
                if eval.blocked_on and eval.blocked_on != blocked_on:
                    output.note(f"Waiting: {_one_line(eval.blocked_on)}")
                blocked_on, interval = eval.blocked_on, _SILENT_SECONDS if done == printed else _LINE_SECONDS
                if not sys.stderr.isatty() and now - printed_at >= interval:
                    output.note(f"Replayed {done} of {counted(eval.totals.cases, 'run')}.")
                    printed_at, printed = now, done
                time.sleep(_POLL_SECONDS)
                eval = client.get_eval(eval.id)
        output.note(f"Replayed {eval.totals.done} of {counted(eval.totals.cases, 'run')}.")
        return eval

    @contextmanager
    def _noting_signals(self) -> Iterator[None]:
        """Only notes the first signal, so that even an eval that is just being started can be cancelled."""

        def restore() -> None:
            for number, handler in previous.items():
                signal.signal(number, handler)

        def note(number: int, _: object) -> None:
            self._signal = number
            restore()

        previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            restore()

    def _add_case(self, case: "EvalCase") -> None:
        for number, check in enumerate(case.checks, 1):
            detail = f"In the opinion of the model {check.judge}: {check.detail}" if check.judge else check.detail
            result = Result(f"{self._suite}.run-{case.run_id}", f"{number}. {check.description}", None, detail)
            if check.result != "passed":
                result = result._replace(problem="failure" if check.result == "failed" else "error")
                word = "FAILED" if check.result == "failed" else "NOT JUDGED"
                output.result(_one_line(f"{word} run {case.run_id}: {check.description}. {detail}"))
            self.results.append(result)

    def _add_error(self, message: str) -> None:
        for line in message.splitlines():
            output.note(f"handrail: {_one_line(line)}")
        number = 1 + sum(result.group == self._suite and result.problem == "error" for result in self.results)
        self.results.append(Result(self._suite, f"The eval ({number})", "error", message))


@contextmanager
def _explained_by(document: "Document", place: str = "") -> Iterator[None]:
    """Gives the server's validation errors their file and line. An eval's `changes` are the agent at `place`."""
    try:
        yield
    except client_errors.Invalid as invalid:
        fields = {
            place + key.removeprefix("changes") if place and key.startswith("changes") else key: texts
            for key, texts in invalid.fields.items()
        }
        raise RequestError("\n".join(document.explain(fields)) or str(invalid)) from None


def _try_to_cancel(client: "Client", id: int) -> None:
    try:
        client.cancel_eval(id)
    except client_errors.HandrailError:
        output.warn(f"Eval {id} could not be cancelled, so it may still be running.")


def _describe_estimate(estimate: "EvalEstimate") -> str:
    cost = "no known price" if estimate.cost_usd is None else _dollars(estimate.cost_usd)
    caps = [] if estimate.max_cost_usd is None else [_dollars(estimate.max_cost_usd)]
    caps += [f"{estimate.max_total_tokens:,} tokens"] if estimate.max_total_tokens else []
    tokens = estimate.input_tokens + estimate.output_tokens
    runs, calls = counted(estimate.runs, "run"), counted(estimate.model_calls, "model call")
    return f"{runs}. Estimate: {calls}, {tokens:,} tokens, {cost}. The cap is {' or '.join(caps)}."


def _dollars(usd: Decimal) -> str:
    from handrail_server.tenants.base.money import format_usd

    return format_usd(usd)


def _one_line(text: str) -> str:
    """CI services obey some lines of a log, such as `::error::`. So no model's text may begin a line."""
    return " ".join(text.split())
