"""REST over a real socket, in the words that tests use."""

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
        """The `data` of a success, or the whole body if there is none. Any other status than expected fails."""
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
        """Creates one and returns its id. Its model is the `model` fixture unless another is named."""
        return self.post("/agents", name=name, **{"model": "by-hand", **definition})["id"]

    def send(self, agent_id, content="Hello", **message):
        return self.post(f"/agents/{agent_id}/messages", 202, content=content, **message)["run_id"]

    def run(self, run_id):
        return self.get(f"/runs/{run_id}")

    def reaches(self, run_id, state):
        """The run, once it is in that state."""
        seen = {}

        def arrived():
            seen.update(self.run(run_id))
            assert seen["state"] == state or not seen["ended_at"], f"it ended {seen['state']}: {seen['error']}"
            return seen["state"] == state

        until(arrived)
        return seen

    def events(self, run_id, event_type=None):
        """The payloads of one type of event, or with none, the types of all."""
        events = self.get(f"/runs/{run_id}/events")
        if event_type is None:
            return [event["event_type"] for event in events]
        return [event["payload"] for event in events if event["event_type"] == event_type]

    def open_asks(self, count=1):
        return until(lambda: asks if len(asks := self.get("/asks", status="open")) == count else None)
