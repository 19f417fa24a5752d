"""The clouds' libraries look for credentials in the environment, the home folder and metadata services.

A real server runs here with decoys in all of them. None may be read or sent, even for a model that has no credential.
"""

import json
import os

from tests.support.provider import MockProvider
from tests.support.provider.google_accounts import key_file

# Python imports this into the hosted worker. It moves Google's token endpoint to the mock, and notes each decoy that is
# opened and each program that is started. It also notes and stops any attempt to reach another host than loopback.
SITECUSTOMIZE = """
import sys

def watch(event, arguments):
    if event == "open" and str(arguments[0]).startswith({home!r}):
        note(event, arguments[0])
    elif event == "subprocess.Popen" and any(name in str(arguments[1]) for name in ("gcloud", "aws", "'az'")):
        note(event, arguments[1])
        raise OSError("stopped by the test")
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
        host = arguments[1][0] if event == "socket.connect" else arguments[0]
        if host not in ("127.0.0.1", b"127.0.0.1"):
            note(event, host)
            raise OSError("stopped by the test")

def note(*words):
    with open({notes!r}, "a") as notes:
        print(*words, file=notes)

if "handrail_server.workers.hosted" in sys.orig_argv:
    sys.addaudithook(watch)
    note("watching")
    from handrail.providers import service_accounts
    service_accounts.TOKEN_URL = {token_url!r}
"""

MODELS = [
    {"provider": "azure", "model_id": "gpt-4o", "deployment": "prod"},
    {"provider": "azure", "model_id": "gpt-4o", "api_version": "2024-10-21"},
    {"provider": "azure", "model_id": "claude-sonnet-5-5"},
    {"provider": "bedrock", "model_id": "anthropic.claude-sonnet-5-5"},
    {"provider": "bedrock", "model_id": "openai.gpt-6.1-sol"},
    {"provider": "bedrock", "model_id": "openai.gpt-oss-120b"},
    {"provider": "vertex", "model_id": "gemini-3.8-flash"},
    {"provider": "vertex", "model_id": "gemini-3.8-flash", "project": "acme-prod", "region": "us-east5"},
    {"provider": "anthropic", "model_id": "claude-sonnet-5-5"},
    {"provider": "google", "model_id": "gemini-3.8-flash"},
    {"provider": "openai", "model_id": "gpt-4o"},
]
CLAUDE_ON_VERTEX = {"provider": "vertex", "model_id": "claude-sonnet-5-5"}

SECRET_VARIABLES = """
    AZURE_OPENAI_API_KEY AZURE_OPENAI_AD_TOKEN AZURE_CLIENT_SECRET OPENAI_API_KEY OPENAI_ORG_ID OPENAI_API_VERSION
    ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN ANTHROPIC_FOUNDRY_API_KEY ANTHROPIC_VERTEX_PROJECT_ID CLOUD_ML_REGION
    AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_BEARER_TOKEN_BEDROCK AWS_PROFILE AWS_REGION
    GOOGLE_API_KEY GOOGLE_CLOUD_PROJECT GOOGLE_CLOUD_LOCATION GOOGLE_CLOUD_QUOTA_PROJECT
"""
URL_VARIABLES = """
    AZURE_OPENAI_ENDPOINT IDENTITY_ENDPOINT ANTHROPIC_FOUNDRY_BASE_URL ANTHROPIC_BEDROCK_MANTLE_BASE_URL
    ANTHROPIC_VERTEX_BASE_URL AWS_EC2_METADATA_SERVICE_ENDPOINT AWS_CONTAINER_CREDENTIALS_FULL_URI
    GOOGLE_VERTEX_BASE_URL
"""


def plant_decoys(home, url):
    """Fills the home folder, and returns the environment."""
    google = key_file("decoy", token_uri=f"{url}/token", project_id="decoy")
    files = {
        ".aws/credentials": "[default]\naws_access_key_id = decoy\naws_secret_access_key = decoy\n",
        ".aws/config": "[default]\nregion = decoy\n",
        ".azure/msal_token_cache.json": json.dumps({"AccessToken": {"decoy": {"secret": "decoy"}}}),
        ".config/gcloud/application_default_credentials.json": google,
        ".config/anthropic/configs/default.json": json.dumps({"authentication": {"type": "user_oauth"}}),
        ".config/anthropic/credentials/default.json": json.dumps({"type": "oauth_token", "access_token": "decoy"}),
        ".netrc": "default login decoy password decoy\n",
        "key.json": google,
    }
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    return {
        **dict.fromkeys(SECRET_VARIABLES.split(), "decoy"),
        **dict.fromkeys(URL_VARIABLES.split(), url),
        **dict.fromkeys(["OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"], "X-Extra: decoy"),
        "GCE_METADATA_HOST": url.removeprefix("http://"),
        "GOOGLE_APPLICATION_CREDENTIALS": str(home / "key.json"),
        "HOME": str(home),
    }


def test_each_call_carries_its_vault_credential_or_none_and_no_decoy_is_read(server, tmp_path):
    home, notes, site = tmp_path / "home", tmp_path / "notes", tmp_path / "site"
    with MockProvider(lambda request: "Done.") as provider, MockProvider() as decoy:
        site.mkdir()
        watcher = SITECUSTOMIZE.format(home=str(home), notes=str(notes), token_url=provider.google_accounts.url)
        (site / "sitecustomize.py").write_text(watcher)
        server.env |= plant_decoys(home, decoy.url)
        server.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
        api = server.start().api()
        api.post("/credentials", name="key", secret="the-vaults-own-key")
        api.post("/credentials", name="account", secret=key_file())
        cases = [(model, credential) for model in MODELS for credential in ("key", None)]
        cases += [(MODELS[6], "account"), (CLAUDE_ON_VERTEX, "account"), (CLAUDE_ON_VERTEX, None)]
        runs = []
        for number, (model, credential) in enumerate(cases):
            url = f"{provider.url}/{model['provider']}"
            api.post("/models", name=f"m{number}", **model, base_url=url, credential=credential)
            runs.append(api.send(api.agent(f"a{number}", model=f"m{number}"), str(credential)))

        assert "needs a service account" in api.reaches(runs.pop(), "failed")["error"]
        assert {api.reaches(run_id, "completed")["output"] for run_id in runs} == {"Done."}

    ((token, account),) = provider.google_accounts.issued.items()
    expected = {"key": "the-vaults-own-key", "None": "no-key", "account": token}
    assert [request.key for request in provider.requests] == [expected[request.input] for request in provider.requests]
    assert (len(provider.requests), account) == (len(runs), "agents@acme-prod.iam.gserviceaccount.com")
    assert "prod" in [request.model for request in provider.requests]
    assert "decoy" not in str([(request.path, request.headers, request.body) for request in provider.requests])
    assert (decoy.requests, decoy.google_accounts.issued) == ([], {})
    assert notes.read_text() == "watching\n"
