"""A reader's place in a run's stream, which outlasts any one connection."""

from collections.abc import Iterator

import httpx2
import msgspec

from handrail.client.exchange import Backoff, Pause, Plan, Request, error_for
from handrail.client.records import Event, TextDelta
from handrail.client.routes import Routes

_ENDINGS = ("run_completed", "run_failed", "run_cancelled")
_BETWEEN_CONNECTIONS = Pause(0.25)


class StreamCursor:
    def __init__(self, routes: Routes, run_id: int, after: int) -> None:
        self._routes, self._run_id, self._sequence = routes, run_id, after
        self._patience = Backoff(routes.retry_for)
        self._step, self._said = 0, ""
        self.ended = False

    def request(self) -> Request:
        return Request("GET", f"/runs/{self._run_id}/stream", {"after": self._sequence})

    def opened(self, response: httpx2.Response) -> httpx2.EventSource:
        self._patience = Backoff(self._routes.retry_for)
        return httpx2.EventSource(response, max_event_size=None)  # An event is as large as the server let it be.

    def read(self, sent: httpx2.ServerSentEvent) -> Iterator[Event | TextDelta]:
        if sent.event == "text_delta":
            return self._take_text(msgspec.json.decode(sent.data, type=TextDelta))
        return self._take_event(msgspec.json.decode(sent.data, type=Event))

    def recover(self, outcome: httpx2.Response | httpx2.RequestError) -> Plan[list[Event | TextDelta]]:
        """What to do when a connection is over and the stream isn't. Returns what the reader has yet to be given."""
        if isinstance(outcome, httpx2.RequestError) or not outcome.is_success:
            yield self._patience.after(error_for(outcome))
        if not (yield from self._routes.get_run(self._run_id)).ended:
            yield _BETWEEN_CONNECTIONS
            return []
        rest = yield from self._routes.list_events(self._run_id, self._sequence)
        # Late results are recorded after the ending, and a reader who began past it is given nothing.
        count = next((number for number, event in enumerate(rest, 1) if event.event_type in _ENDINGS), 0)
        self.ended = True
        return [item for event in rest[:count] for item in self._take_event(event)]

    def _take_event(self, event: Event) -> Iterator[Event | TextDelta]:
        if event.sequence <= self._sequence:
            return
        if event.event_type == "llm_response":
            # The server keeps no pieces, so those that were missed are made up from the whole.
            step, whole = event.payload["step"], event.payload.get("content") or ""
            offset = len(self._said) if step == self._step and whole.startswith(self._said) else 0
            if rest := whole[offset:]:
                yield TextDelta(run_id=self._run_id, step=step, offset=offset, text=rest)
        self._sequence = event.sequence
        self.ended |= event.event_type in _ENDINGS
        yield event

    def _take_text(self, piece: TextDelta) -> Iterator[TextDelta]:
        """Nothing after a gap is passed on, so that the pieces always join up."""
        if piece.offset == 0 or piece.step != self._step:
            self._step, self._said = piece.step, ""
        if piece.offset == len(self._said):
            self._said += piece.text
            yield piece
