"""Python loads this into each process of a snippet. It refuses every address but those that the test has listed."""

import os
import sys


def _check(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in {None, *_HOSTS, *map(str.encode, _HOSTS)}:
        raise PermissionError(f"{arguments[0]} is not the test's own")
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        address = "{}:{}".format(*arguments[1])
        if address not in _OWN:
            raise PermissionError(f"{address} is not the test's own")


# A hosted worker doesn't inherit OWN_ADDRESSES. HANDRAIL_OUTBOUND_PROXY keeps it from other hosts instead.
if _OWN := os.environ.get("OWN_ADDRESSES", "").split():
    _HOSTS = {address.rpartition(":")[0] for address in _OWN}
    sys.addaudithook(_check)
