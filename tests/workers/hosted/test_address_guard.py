"""The address guard, as a pure function. These tests open no connection."""

from ipaddress import ip_address

import pytest

from handrail_server.workers.hosted.address_guard import check_address


def why(address, allow_private, host="models.example"):
    return check_address(host, ip_address(address), allow_private)


@pytest.mark.parametrize(
    "address", ["8.8.8.8", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::808:808", "2002:808:808::"]
)
def test_a_public_address_is_always_allowed(address):
    assert why(address, False) is None


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "127.9.9.9", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.1.1", "100.64.0.1", "192.0.0.8"),
        *("198.18.0.1", "240.0.0.1", "::1", "::", "fd12::1", "fec0::1", "::ffff:127.0.0.1", "::127.0.0.1"),
        *("64:ff9b::10.0.0.1", "64:ff9b:1::8.8.8.8", "2002:7f00:1::", "2001::1"),
    ],
)
def test_a_private_address_must_be_allowed_and_the_error_names_the_setting(address):
    assert "adding it to HANDRAIL_ALLOW_PRIVATE_URLS" in why(address, False)
    assert why(address, True) is None


@pytest.mark.parametrize(
    "address",
    [
        *("169.254.169.254", "169.254.0.1", "fe80::1", "fe80::1%eth0", "224.0.0.1", "ff02::1"),
        *("::ffff:169.254.169.254", "::169.254.169.254", "::ffff:0:169.254.169.254", "64:ff9b::169.254.169.254"),
        *("64:ff9b:1::169.254.169.254", "64:ff9b:1:a9fe:a9:fe00::", "2002:a9fe:a9fe::", "2001:0:808:808::5601:5601"),
        *("fd00:ec2::254", "100.100.100.200", "168.63.129.16", "::ffff:168.63.129.16"),
    ],
)
def test_link_local_and_metadata_addresses_are_refused_in_every_form_whatever_is_allowed(address):
    assert "always refused" in why(address, True)
    assert "always refused" in why(address, ("models.example", address))


def test_a_list_allows_a_host_by_exact_name_or_by_address():
    listed = ("Ollama.internal", "10.0.0.7", "[0:0::1]")

    assert why("10.0.0.1", listed, host="ollama.internal.") is None
    assert why("10.0.0.7", listed) is None
    assert why("::1", listed, host="::1") is None
    assert why("10.0.0.1", listed, host="not.ollama.internal")
    assert why("10.0.0.1", ())


def test_a_refusal_does_not_tell_a_tenant_what_an_inside_name_resolves_to():
    assert "10.1.2.3" not in why("10.1.2.3", False)
