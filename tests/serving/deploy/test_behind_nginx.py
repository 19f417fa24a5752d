"""Real nodes behind nginx. On PostgreSQL there are two. On SQLite there is one, and nginx's second address is dead."""

import json
import secrets
import signal
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import httpx2
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync import client

from handrail_server.tenants.base.limits import Limits
from tests.serving.deploy.nginx import free_ports, nginx
from tests.support import databases, worker
from tests.support.api import Api
from tests.support.server import Server
from tests.support.waiting import until

EMAIL, PASSWORD = "you@example.com", "a long and unusual password"


class Node(Server):
    def printed(self, pattern):
        return super().printed(pattern.replace("http:", "https:"))  # It announces the public URL.


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    http_port, https_port, *node_ports = free_ports(4)
    url = f"https://127.0.0.1:{https_port}"
    with ExitStack() as stack:
        tls = stack.enter_context(nginx(folder / "nginx", http_port, https_port, node_ports))
        nodes = [stack.enter_context(Node(folder / "first"))]
        nodes[0].env.update(
            HANDRAIL_PUBLIC_URL=url, HANDRAIL_TRUSTED_PROXIES="127.0.0.1", HANDRAIL_METRICS_TOKEN="ours"
        )
        databases.copy_template(nodes[0].env)
        if databases.POSTGRES:
            nodes.append(stack.enter_context(Node(folder / "second", beside=nodes[0])))
        for node, port in zip(nodes, node_ports, strict=False):
            node.port = port
            node.start()
        link = nodes[-1].printed(r"Create the first admin: (\S+)")
        site = SimpleNamespace(url=url, tls=tls, nodes=nodes, http_port=http_port, link=link, log=folder / "nginx/log")
        with visitor(site) as browser:
            assert submit(browser, link, email=EMAIL, password=PASSWORD, slug="acme").status_code == 302
        site.key = nodes[0].command("key", "create", "--tenant", "acme", "--role", "admin")
        yield site
        assert [line for node in nodes for line in node.log.splitlines() if "AXES" not in line] == []


@pytest.fixture
def api(site, monkeypatch):
    """A REST client that goes through the proxy. `connect` and `model` then do too."""
    monkeypatch.setattr(worker, "connect", lambda address, **options: client.connect(address, ssl=site.tls, **options))
    with Api(site.url, site.key) as api:
        yield api


def visitor(site, address="127.0.0.1", **headers):
    transport = httpx2.HTTPTransport(verify=site.tls, local_address=address)
    return httpx2.Client(base_url=site.url, transport=transport, headers={"Origin": site.url, **headers}, timeout=30)


def submit(browser, url, **form):
    browser.get(url)
    return browser.post(url, data={**form, "csrfmiddlewaretoken": browser.cookies["handrail_csrf"]})


@contextmanager
def socket_at(site, path, **options):
    with client.connect(site.url.replace("https", "wss") + path, ssl=site.tls, proxy=None, **options) as socket:
        yield socket


def test_a_worker_a_stream_a_client_and_a_page_follow_one_run(site, api, model):
    agent = api.agent(secrets.token_hex(4))
    run_id = api.send(agent)
    with ExitStack() as stack:
        browser = stack.enter_context(visitor(site))
        signed_in = submit(browser, "/sign-in", email=EMAIL, password=PASSWORD)
        assert "Secure" in signed_in.headers["Set-Cookie"]
        assert signed_in.headers["Strict-Transport-Security"] == "max-age=31536000"
        inbox, cookie = "/live?page=/t/acme/inbox", f"handrail_session={browser.cookies['handrail_session']}"
        for origin in ("https://elsewhere.example", site.url.replace("https", "http")):
            with pytest.raises(InvalidStatus, match="403"):
                stack.enter_context(socket_at(site, inbox, origin=origin, additional_headers={"Cookie": cookie}))
        page = stack.enter_context(socket_at(site, inbox, origin=site.url, additional_headers={"Cookie": cookie}))
        follower = stack.enter_context(socket_at(site, f"/socket/websocket?token={api.key}"))
        follower.send(json.dumps(["1", "1", f"agent:{agent}", "phx_join", {"run_id": run_id}]))
        lines = stack.enter_context(api.http.stream("GET", f"/runs/{run_id}/stream")).iter_lines()

        model.calls(worker.call("ask_human", question="Through the proxy?"))
        assert "event: waiting_for_user" in lines  # The stream is still open, so nginx doesn't buffer it.
        until(lambda: "Through the proxy?" in (page.recv(20), page.send("seen"))[0])
        api.post(f"/runs/{run_id}/reply", answer="Yes")
        assert model.finishes() == ["Yes"]
        assert "event: run_completed" in lines
        until(lambda: json.loads(follower.recv(20))[3] == "completed")


def test_what_handrail_takes_gets_through_and_what_is_larger_is_told_why(site, api):
    def refusal(size):
        return api.request("POST", "/agents", 413, content=b"{}".ljust(size))["error"]

    most = Limits().body_bytes
    api.request("POST", "/agents", 201, content=b'{"name": "large"}'.ljust(most))
    assert "HANDRAIL_MAX_BODY_BYTES" in refusal(most + 1)
    assert "client_max_body_size" in refusal(most + 2**21)
    assert api.http.get(f"{site.url}/t/acme/runs", params={"q": "x" * 15_000}).status_code == 302


def test_wrong_passwords_lock_out_their_sender_whatever_it_claims(site):
    def sign_in(address, password):
        with visitor(site, address, **{"X-Forwarded-For": f"192.0.2.{secrets.randbelow(256)}"}) as browser:
            return submit(browser, "/sign-in", email=EMAIL, password=password).status_code

    assert [sign_in("127.0.0.2", "wrong") for _ in range(5)] == [422] * 4 + [429]
    assert sign_in("127.0.0.3", PASSWORD) == 302


def test_plain_http_is_redirected_only_if_a_trusted_proxy_reports_it_and_never_for_probes(site):
    node, said = site.nodes[0].url, {"X-Forwarded-Proto": "http"}
    with visitor(site) as proxy, visitor(site, "127.0.0.2") as stranger:
        assert stranger.get(f"http://127.0.0.1:{site.http_port}/sign-in").headers["Location"].startswith("https://")
        assert proxy.get(f"{node}/sign-in", headers=said).headers["Location"] == f"{site.url}/sign-in"
        assert proxy.get(f"{node}/sign-in").status_code == 200
        assert stranger.get(f"{node}/sign-in", headers=said).status_code == 200
        probe = {**said, "Host": "node1:8000", "Authorization": "Bearer ours"}
        for path in ("/healthz", "/readyz", "/metrics"):
            assert proxy.get(node + path, headers=probe).status_code == 200


def test_no_key_or_token_reaches_the_proxys_log(site, api, connect):
    connect().close()
    hook = api.post("/hooks", agent_id=api.agent(secrets.token_hex(4), model="absent"), name="in")
    invitation = api.post("/invitations", email="new@example.com", role="viewer")["url"]
    with visitor(site, Referer=invitation) as browser:
        assert browser.post(hook["path"], json={"text": "Hi"}).status_code == 202
        assert browser.post(hook["path"], content=bytes(18 * 2**20)).status_code == 413  # An error, to nginx.
        assert browser.get(invitation).status_code == 200
    for shown in ('/worker/websocket" 101', '/hooks/[hidden]" 413', '/join/[hidden]" 200', "/welcome/[hidden]"):
        until(lambda shown=shown: shown in site.log.read_text())
    for secret in (api.key, hook["token"], invitation, site.link):
        assert secret[-20:] not in site.log.read_text()


@pytest.mark.skipif(not databases.POSTGRES, reason="SQLite takes one node")
def test_each_node_can_be_stopped_in_turn_with_no_request_refused(site, api, connect):
    agent, accepted = api.agent(secrets.token_hex(4), model="spare"), []
    for node in site.nodes:
        node.terminate()
        assert node.process.wait(30) == 0
        model = connect(capabilities=["llm"], models=["spare"])
        for _ in range(4):
            accepted.append(api.send(agent))
            model.finishes()
        model.send("phx_leave", {})
        node.start()
        # For a moment, nginx sends nothing to a node that has failed.
        served = f'127.0.0.1:{node.port}" "200"'
        before = site.log.read_text().count(served)
        until(lambda: api.get("/agents") and site.log.read_text().count(served) > before)  # noqa: B023
    assert {run["id"]: run["state"] for run in api.get("/runs", agent_id=agent)} == dict.fromkeys(accepted, "completed")


@pytest.mark.skipif(not databases.POSTGRES, reason="SQLite takes one node")
def test_a_frozen_node_is_left_out_once_a_health_check_has_met_it(site):
    def four_in_a_row_are_answered():
        assert [http.get("/healthz").status_code for _ in site.nodes] == [200, 200]
        with suppress(httpx2.TimeoutException):
            return all(http.get("/readyz", timeout=3).is_success for _ in range(4))

    site.nodes[0].process.send_signal(signal.SIGSTOP)
    try:
        with httpx2.Client(base_url=site.url, verify=site.tls, trust_env=False, timeout=20) as http:
            until(four_in_a_row_are_answered)
    finally:
        site.nodes[0].process.send_signal(signal.SIGCONT)
