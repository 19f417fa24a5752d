"""Which worker gets a model's tasks."""


def test_each_model_goes_to_a_worker_that_lists_it_and_another_waits_with_the_cause(api, connect):
    small, large = (connect(capabilities=["llm"], models=[name]) for name in ("small", "large"))
    runs = {name: api.send(api.agent(name, model=name)) for name in ("huge", "large", "small")}
    assert (small.request()["run_id"], large.request()["run_id"]) == (runs["small"], runs["large"])
    assert api.reaches(runs["huge"], "blocked")["blocked_on"].endswith("workers serve only large, small.")

    assert connect(capabilities=["llm"]).request()["run_id"] == runs["huge"]
    assert (small.unread(), large.unread()) == ([], [])


def test_a_join_that_lists_models_must_be_a_model_workers(connect):
    reply = connect(joins=False).send("phx_join", {"worker_id": "w", "models": ["small"]})
    assert "must include 'llm'" in reply["response"]["reason"]
