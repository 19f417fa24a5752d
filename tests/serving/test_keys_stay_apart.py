"""A provider's key is sent only with its own tenant's calls, and appears in no event, reply or log."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.provider import HttpError, MockProvider, Reply
from tests.support.waiting import until

PROVIDERS = ("openai", "openai-compatible", "anthropic", "google")


def add_model(api, name, provider, url, secret):
    if secret:
        api.post("/credentials", name=name, secret=secret)
    model = {"provider": provider, "model_id": "m", "base_url": url, "credential": name if secret else None}
    return api.post("/models", name=name, **model)["id"]


def test_with_decoys_in_the_environment_each_tenants_calls_carry_its_own_key_and_nothing_else(server):
    with MockProvider(lambda request: "Done.") as provider, MockProvider(lambda request: "Decoy.") as decoy:
        for prefix in ("OPENAI", "ANTHROPIC", "GOOGLE", "GEMINI"):
            for name in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
                server.env[f"{prefix}_{name}"] = f"decoy-{name}"
            server.env[f"{prefix}_CUSTOM_HEADERS"] = "Authorization: Bearer decoy\nX-Api-Key: decoy\nX-Extra: decoy"
            server.env[f"{prefix}_BASE_URL"] = decoy.url
        server.env |= {"HTTP_PROXY": decoy.url, "ALL_PROXY": decoy.url}
        server.start()
        runs = []
        for slug in ("acme", "acme-corp"):
            api = server.api(slug)
            for kind in PROVIDERS:
                add_model(api, kind, kind, provider.url, f"sk-{kind}-of-{slug}.")
                runs.append((api, api.send(api.agent(kind, model=kind), f"sk-{kind}-of-{slug}.".upper())))
        add_model(api, "keyless", "openai-compatible", provider.url, None)
        runs.append((api, api.send(api.agent("keyless", model="keyless"), "Keyless")))
        assert {api.reaches(run_id, "completed")["output"] for api, run_id in runs} == {"Done."}

    assert (len(provider.requests), decoy.requests) == (9, [])
    for request in provider.requests:
        headers = str(request.headers) + request.path
        assert "decoy" not in headers.lower()
        assert headers.count("sk-") == (0 if request.input == "Keyless" else 1)
        assert request.input == "Keyless" or request.key == request.input.lower()


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
def test_a_key_that_the_provider_repeats_is_in_no_event_reply_or_log(api, kind, capfd, caplog):
    secret = "sk-very-secret-0123456789"
    with MockProvider(lambda request: HttpError(401, f"Incorrect API key: {request.key}")) as provider:
        model_id = add_model(api, "hosted", kind, provider.url, secret)
        run = api.reaches(api.send(api.agent(model="hosted")), "failed")
        tested = api.post(f"/models/{model_id}/test")
    assert "Incorrect API key" in run["error"]
    assert "Incorrect API key" in tested["error"]
    shown = [run, tested, api.get(f"/runs/{run['id']}/events"), api.get("/audit"), capfd.readouterr(), caplog.text]
    assert secret not in str(shown)


def test_testing_a_model_makes_one_real_call(api):
    with MockProvider(lambda request: "ready") as provider:
        model_id = add_model(api, "local", "openai-compatible", provider.url, None)
        assert api.post(f"/models/{model_id}/test") == {"ok": True, "reply": "ready", "error": None}
    assert (len(provider.requests), api.get("/runs")) == (1, [])


def test_one_tenants_slow_tests_cannot_take_the_threads_of_all(api):
    with MockProvider(lambda request: Reply("ready", hold=gate)) as provider, ThreadPoolExecutor(3) as pool:
        gate = provider.gate()
        path = f"/models/{add_model(api, 'slow', 'openai-compatible', provider.url, None)}/test"
        waiting = [pool.submit(api.post, path) for _ in range(3)]
        until(lambda: len(provider.requests) == 3)
        api.post(path, 429)
        gate.set()
        assert [test.result()["ok"] for test in waiting] == [True] * 3
