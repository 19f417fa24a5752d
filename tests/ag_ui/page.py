"""A page as the tests play it. It checks every event against the protocol's package, and the order of text events."""

import json
import secrets

import httpx2
from ag_ui.core import Event
from pydantic import TypeAdapter

_EVENT = TypeAdapter(Event)


def user(content, id=None):
    return {"id": id or secrets.token_hex(4), "role": "user", "content": content}


def result(call_id, content, **more):
    return {"id": secrets.token_hex(4), "role": "tool", "toolCallId": call_id, "content": content, **more}


def resolved(interrupt, payload):
    return {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}


def cancelled(interrupt):
    return {"interruptId": interrupt["id"], "status": "cancelled"}


def said(messages):
    return [message.get("content") or message.get("activityType") for message in messages]


class Page:
    def __init__(self, url, secret, agent="desk", thread="help", **query):
        headers = {"Authorization": f"Bearer {secret}"}
        self.http = httpx2.Client(base_url=url, headers=headers, params=query, trust_env=False, timeout=30)
        self.path, self.thread, self.secret = f"/ag-ui/{agent}", thread, secret

    def body(self, *messages, **more):
        return {"threadId": self.thread, "runId": "r1", "messages": messages, **more}

    def run(self, *messages, **more):
        """Returns once the request has been accepted."""
        request = self.http.build_request("POST", self.path, json=self.body(*messages, **more))
        response = self.http.send(request, stream=True)
        assert response.status_code == 200, response.read()
        return Stream(response)

    def refused(self, status, *messages, **more):
        response = self.http.post(self.path, json=self.body(*messages, **more))
        assert response.status_code == status, response.text
        assert _EVENT.validate_json(response.text).type == "RUN_ERROR"
        return response.json()["message"]

    def history(self):
        return self.http.get(f"{self.path}/threads/{self.thread}").raise_for_status().json()

    def cancel(self):
        return self.http.post(f"{self.path}/threads/{self.thread}/cancel").raise_for_status().json()["cancelled"]


class Stream:
    def __init__(self, response):
        self.response, self.events, self._open = response, [], None
        self._lines = response.iter_lines()
        self.until("RUN_STARTED")

    def until(self, *types):
        """Reads on to the next event of one of these types, and returns it."""
        for line in self._lines:
            if line.startswith("data: "):
                _EVENT.validate_json(line[6:])
                self.events.append(event := json.loads(line[6:]))
                self._check_order(event)
                if event["type"] in types:
                    return event
        raise AssertionError(f"The stream ended without {types}: {self.events}")

    def _check_order(self, event):
        if event["type"] == "TEXT_MESSAGE_START":
            assert self._open is None
            self._open = event["messageId"]
        elif event["type"].startswith("TEXT_MESSAGE"):
            assert self._open == event["messageId"]
            self._open = None if event["type"] == "TEXT_MESSAGE_END" else self._open
        elif event["type"] != "RUN_ERROR":
            assert self._open is None

    def end(self):
        """Returns the outcome, or the error event."""
        event = self.until("RUN_FINISHED", "RUN_ERROR")
        assert not any(self._lines)
        return event.get("outcome", event)

    def of_type(self, type):
        return [event for event in self.events if event["type"] == type]

    @property
    def deltas(self):
        return [event["delta"] for event in self.of_type("TEXT_MESSAGE_CONTENT")]

    @property
    def messages(self):
        return self.of_type("MESSAGES_SNAPSHOT")[-1]["messages"]
