"""A conversation in a terminal. What the agent says goes to stdout, and all about it to stderr."""

import contextlib
import io
import json
import queue
import select
import signal
import sys
import threading
from typing import Any

import typer

from handrail import Client, Conflict, Event, Forbidden, HandrailError, Invalid, Run, TextDelta, WaitingFor
from handrail_server.dashboard.cli import output

_LOOK_SECONDS = 0.3
_GIST_CHARS = 120
_PASTE_SECONDS = 0.02
"""Lines that follow each other faster were pasted, and are one message."""


class _Settled(Exception):
    """The ask was closed while the person was being asked."""


class Terminal:
    def __init__(self, client: Client, agent_id: int, conversation_key: str) -> None:
        self._client, self._agent_id, self._key = client, agent_id, conversation_key
        self._written = ""
        """Of the reply that the model is writing."""
        self._went_well = True

    def converse(self) -> bool:
        """Until the input ends. Whether the last run did not fail."""
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(errors="replace")
        if sys.stdin.isatty():
            with contextlib.suppress(ImportError):
                import readline  # noqa: F401  # Gives `input` its history and line editing.
        with contextlib.suppress(EOFError):
            if live := self._client.live_run(self._agent_id, self._key):
                self._follow(live)
            while True:
                try:
                    text = self._read("> ")
                except KeyboardInterrupt:
                    self._aside("\nCtrl-D leaves.")
                    continue
                if text:
                    self._send(text)
        return self._went_well

    def _send(self, text: str) -> None:
        try:
            run_id = self._client.send(self._agent_id, text, conversation_key=self._key, if_busy="queue")
        except (Invalid, Conflict) as refusal:
            self._went_well = False
            self._aside(f"Not sent: {refusal}")
        else:
            self._follow(run_id)

    def _follow(self, run_id: int) -> None:
        arrivals: queue.SimpleQueue[Event | TextDelta | HandrailError | None] = queue.SimpleQueue()

        def listen() -> None:
            try:
                for arrival in self._client.stream(run_id):
                    arrivals.put(arrival)
            except HandrailError as error:
                arrivals.put(error)
            arrivals.put(None)

        threading.Thread(target=listen, daemon=True).start()
        said: object = None
        while True:
            try:
                try:
                    arrival = arrivals.get(timeout=_LOOK_SECONDS)
                except queue.Empty:
                    # An ask may open anywhere below the run, and no event says that a run is blocked.
                    said = self._attend(self._client.get_run(run_id), said)
                    continue
                if arrival is None:
                    return
                self._show(arrival)
            except KeyboardInterrupt:
                with contextlib.suppress(Conflict):
                    self._client.cancel(run_id, force=True)

    def _attend(self, run: Run, said: object) -> object:
        """Returns what it has told the person, so that it tells them once."""
        if run.waiting_for and said != run.waiting_for.ask_id:
            try:
                self._decide(run.waiting_for)
            except _Settled as settled:
                self._aside(f"\n{settled}")
            except Forbidden as refusal:
                self._aside(f"{refusal} It waits in the inbox.")
                return run.waiting_for.ask_id
            except Invalid as refusal:
                self._aside(str(refusal))
            except Conflict as refusal:
                self._aside(f"{refusal} What you typed was not used.")
        elif run.blocked_on and said != run.blocked_on and not run.waiting_for:
            self._aside(f"Waiting. {run.blocked_on}")
            return run.blocked_on
        return said

    def _decide(self, ask: WaitingFor) -> None:
        _drop_typed_ahead()
        self._aside(ask.question, "yellow")
        if ask.kind == "question":
            choices = {str(number): choice for number, choice in enumerate(ask.choices or (), 1)}
            for number, choice in choices.items():
                self._aside(f"  {number}. {choice}", "yellow")
            answer = self._read_while_open(ask, "Answer: ")
            self._client.answer(ask.ask_id, answer if answer in choices.values() else choices.get(answer, answer))
            return
        # Whole, and with nothing that a terminal would hide: an approval covers exactly these.
        arguments = json.dumps(self._client.get_ask(ask.ask_id).arguments, ensure_ascii=False)
        self._aside(f"In full: {_visible(arguments)}", "yellow")
        while not (answer := self._read_while_open(ask, "Approve? Type y, or n, or why not: ")):
            pass
        if answer.lower() in ("y", "yes"):
            self._client.approve(ask.ask_id)
        else:
            self._client.deny(ask.ask_id, None if answer.lower() in ("n", "no") else answer)

    def _read_while_open(self, ask: WaitingFor, prompt: str) -> str:
        """Someone may decide in the inbox. Only a signal gets `input` to give up."""
        if not sys.stdin.isatty() or sys.platform == "win32":
            return self._read(prompt)

        def look(*_: object) -> None:
            with contextlib.suppress(HandrailError):
                if (now := self._client.get_ask(ask.ask_id)).status != "open":
                    raise _Settled(f"Meanwhile it was {now.status}{f' by {now.decided_by}' if now.decided_by else ''}.")
            signal.alarm(1)

        signal.signal(signal.SIGALRM, look)
        signal.alarm(1)
        try:
            return self._read(prompt)
        finally:
            signal.signal(signal.SIGALRM, signal.SIG_IGN)

    def _show(self, arrival: Event | TextDelta | HandrailError) -> None:
        if isinstance(arrival, HandrailError):
            raise arrival
        if isinstance(arrival, TextDelta):
            self._write(self._written[: arrival.offset] + arrival.text)
            return
        facts = arrival.payload
        match arrival.event_type:
            case "llm_response":
                self._write(facts["content"])
                self._end_line()
            case "tool_call" if facts["name"] != "ask_human":
                self._aside(f"→ {facts['name']} {_gist(facts['arguments'])}")
            case "tool_result" if facts["name"] != "ask_human":
                self._aside(f"{'✗' if facts['is_error'] else '←'} {_gist(facts['content'])}")
            case "retry":
                self._aside(f"Trying again: {_gist(facts['error'])}")
            case "run_failed" | "run_cancelled":
                self._aside(facts["error"], "red")
        if arrival.event_type in ("run_completed", "run_failed"):
            self._went_well = arrival.event_type == "run_completed"

    def _write(self, text: str) -> None:
        """`text` is the reply so far. A retry begins another."""
        if not text.startswith(self._written):
            self._end_line()
        typer.echo(output.without_controls(text[len(self._written) :]), nl=False)
        self._written = text

    def _end_line(self) -> None:
        if self._written:
            typer.echo()
        self._written = ""

    def _aside(self, text: str, colour: str | None = None) -> None:
        self._end_line()
        typer.secho(output.without_controls(text), fg=colour, dim=colour is None, err=True)

    @staticmethod
    def _read(prompt: str) -> str:
        if not sys.stdin.isatty():
            return input().strip()
        lines = [input(prompt)]
        while sys.platform != "win32" and select.select([sys.stdin], [], [], _PASTE_SECONDS)[0]:
            lines.append(input())
        return "\n".join(lines).strip()


def _drop_typed_ahead() -> None:
    """What was typed before an ask was shown is no answer to it."""
    if sys.stdin.isatty() and sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _gist(value: Any) -> str:
    text = " ".join((value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).split())
    return text if len(text) <= _GIST_CHARS else f"{text[: _GIST_CHARS - 1]}…"


def _visible(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
