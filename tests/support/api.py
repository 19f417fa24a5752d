"""A REST client for tests, over a real socket, with shortcuts for common steps."""

import httpx2

from tests.support.waiting import until


class Api:
    def __init__(self, url, key):
        self.url, self.key = url, key
        self.http = httpx2.Client(
            base_url=f"{url}/api/v1",
            headers={"Authorization": f"Bearer {key}"},
            trust_env=False,
            timeout=40,
            verify=False,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()

    def request(self, method, path, expect=None, **options):
        """Returns the reply's `data`, or its whole body if it has none. The status must be `expect`, or by default a
        success.
        """
        response = self.http.request(method, path, **options)
        assert response.status_code == expect if expect else response.is_success, (response.status_code, response.text)
        body = response.json()
        return body.get("data", body)

    def get(self, path, expect=None, **params):
        return self.request("GET", path, expect, params=params or None)

    def post(self, path, expect=None, headers=None, **body):
        return self.request("POST", path, expect, json=body, headers=headers)

    def put(self, path, expect=None, **body):
        return self.request("PUT", path, expect, json=body)

    def delete(self, path, expect=None):
        return self.request("DELETE", path, expect)

    def agent(self, name="helper", **definition):
        """Creates an agent and returns its id. Unless a model is named, the `model` fixture plays it."""
        return self.post("/agents", name=name, **{"model": "by-hand", **definition})["id"]

    def send(self, agent_id, content="Hello", **message):
        """Sends a message, and returns the id of its run."""
        return self.post(f"/agents/{agent_id}/messages", 202, content=content, **message)["run_id"]

    def run(self, run_id):
        return self.get(f"/runs/{run_id}")

    def reaches(self, run_id, state):
        """Waits until the run is in that state, and returns the run. Fails at once if it ends in another state."""
        seen = {}

        def arrived():
            seen.update(self.run(run_id))
            assert seen["state"] == state or not seen["ended_at"], f"it ended {seen['state']}: {seen['error']}"
            return seen["state"] == state

        until(arrived)
        return seen

    def events(self, run_id, event_type=None):
        """The payloads of the run's events of one type. Without a type, the types of all its events."""
        events = self.get(f"/runs/{run_id}/events")
        if event_type is None:
            return [event["event_type"] for event in events]
        return [event["payload"] for event in events if event["event_type"] == event_type]

    def open_asks(self, count=1):
        """Waits until exactly `count` asks are open, and returns them."""
        return until(lambda: asks if len(asks := self.get("/asks", status="open")) == count else None)
