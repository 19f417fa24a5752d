"""The blocks that the tests don't run. Each is named by its page and some of its words, and gives the reason."""

EXCUSED = {
    ("README.md", "make run"): "make installs from a registry, and would run this suite again",
    ("README.md", ".venv/bin/activate"): "It needs the .venv that make installs. The quick start runs the same `init`",
    ("docs/architecture.md", "► engine ►"): "It is a drawing",
    ("docs/engine.md", "stateDiagram"): "It is a drawing, which tests/runs/engine checks against the code",
    ("docs/engine.md", "flowchart"): "It is a drawing",
    ("docs/contributing.md", "HANDRAIL_TEST_SCREENSHOTS"): "make would run a quarter of an hour of this suite",
    ("docs/contributing.md", "HANDRAIL_TEST_BROWSER"): "It needs a registry, and would run the browser tests again",
    ("docs/guides/chat-from-a-browser.md", "async function"): "tests/browser/test_tokens.py runs it in Chromium",
    ("docs/guides/build-a-chat-page.md", "npm install"): "It needs a registry. tests/clients/ag_ui runs the example",
    ("docs/guides/build-a-chat-page.md", "async function"): "tests/clients/ag_ui runs it in Chromium",
    ("docs/operations/production.md", "docker run"): "It needs Docker",
    ("docs/operations/production.md", "docker compose logs"): "It needs Docker",
    ("docs/operations/production.md", "docker compose build"): "It needs Docker",
    ("docs/operations/production.md", "fly deploy"): "It needs an account at Fly.io",
    ("docs/reference/sdk.md", "pip install"): "It needs a registry. scripts/check-install installs the SDK alone",
    ("docs/start/quick-start.md", "pip install"): "It needs a registry. scripts/check-install installs the server",
}


def is_excused(block):
    return any(block.is_named(*name) for name in EXCUSED)
