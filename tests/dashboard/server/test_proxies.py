"""What a proxy says about a request, and when it is believed."""

from ipaddress import ip_network

import pytest
from django.test import Client, RequestFactory

from handrail_server.dashboard.server import proxies
from tests.dashboard.pages.people import PASSWORD, new_member

PROXY, VISITOR, OTHER = "10.0.0.2", "192.0.2.1", "192.0.2.2"


@pytest.fixture(autouse=True)
def behind_a_proxy(settings):
    settings.TRUSTED_PROXIES = [ip_network("10.0.0.0/24")]


def sender(peer, **headers):
    request = RequestFactory().get("/", REMOTE_ADDR=peer, headers=headers)
    return proxies.forwarded(proxies.throttled_address)(request)


@pytest.mark.parametrize(
    ("peer", "chain", "counted"),
    [
        (VISITOR, OTHER, VISITOR),
        (PROXY, VISITOR, VISITOR),
        (PROXY, f"{OTHER}, {VISITOR}, 10.0.0.3", VISITOR),
        (f"::ffff:{PROXY}", f"{VISITOR}:4711", VISITOR),
        (PROXY, "[2001:db8:0:1:2::3]:4711", "2001:db8:0:1::"),
        (PROXY, f"{OTHER}, unknown", PROXY),
        (PROXY, "", PROXY),
    ],
)
def test_the_sender_is_the_first_stranger_from_the_right(peer, chain, counted):
    assert sender(peer, x_forwarded_for=chain) == counted


def test_a_platforms_own_header_can_name_the_sender(settings):
    settings.CLIENT_IP_HEADER = "Fly-Client-IP"
    assert sender(PROXY, fly_client_ip=VISITOR, x_forwarded_for=OTHER) == VISITOR


def test_wrong_passwords_lock_out_their_sender_alone(admin):
    email = new_member(admin, "viewer").user.email

    def sign_in(visitor, password):
        browser = Client(REMOTE_ADDR=PROXY, headers={"X-Forwarded-For": visitor})
        return browser.post("/sign-in", {"email": email, "password": password}).status_code

    assert [sign_in(OTHER, "wrong") for _ in range(5)] == [422] * 4 + [429]
    assert (sign_in(VISITOR, PASSWORD), sign_in(OTHER, PASSWORD)) == (302, 429)
