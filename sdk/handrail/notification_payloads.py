"""Notifications as a node hands them to its hosted worker. They hold secrets, so no other worker is sent one."""

from msgspec import Struct

DELIVER = "deliver"
"""The `tool_name` of a task whose input is a parcel."""


class _Unprinted(Struct, frozen=True):
    def __repr__(self) -> str:
        return type(self).__name__


class HttpPost(_Unprinted, frozen=True, tag="post"):
    url: str
    headers: dict[str, str]
    body: str
    is_refusal_final: bool = False
    """A 4xx won't pass by itself. It may at a user's own receiver, which is then being deployed or set up."""


class MailServer(_Unprinted, frozen=True):
    host: str
    port: int
    tls: bool
    """From the first byte. Otherwise STARTTLS is used if it is offered, and must be if there is a password."""
    user: str | None
    password: str | None
    sender: str


class Mail(_Unprinted, frozen=True, tag="mail"):
    server: MailServer
    sender: str
    recipients: tuple[str, ...]
    message: str
