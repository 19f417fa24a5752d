"""The list of runs."""


def test_runs_are_filtered_and_paged_newest_first(api, model):
    agent = api.agent()
    done = api.send(agent, "Find 100% of the Needles")
    model.finishes()
    live = [api.send(agent) for _ in range(3)]
    for found in ({"status": "completed"}, {"q": "needle"}, {"q": "%"}):
        assert [run["id"] for run in api.get("/runs", **found)] == [done]
    first = api.http.get("/runs", params={"status": "running", "limit": 2}).json()
    rest = api.get("/runs", status="running", cursor=first["meta"]["next_cursor"])
    assert [run["id"] for run in first["data"] + rest] == live[::-1]
    assert "Did you mean 'waiting'" in api.get("/runs", 422, state="wating")["error"]["state"][0]
