"""The ASGI application: which code takes each request and each socket. Django's own routes are in `urls.py`."""

# Channels routes with Django's `path`, whose type allows only views.
# mypy: disable-error-code="arg-type"

from typing import Any

from channels.routing import ProtocolTypeRouter, URLRouter
from channels.security.websocket import WebsocketDenier
from channels.sessions import SessionMiddlewareStack
from django.conf import settings
from django.contrib.staticfiles import finders
from django.urls import path, re_path
from servestatic import ServeStaticASGI

from handrail_server.dashboard.consumers.client import ClientConsumer
from handrail_server.dashboard.consumers.origin import SameOriginValidator
from handrail_server.dashboard.consumers.page import PageConsumer
from handrail_server.dashboard.server import health
from handrail_server.dashboard.server.fair_share import FairShareApplication
from handrail_server.workers.gateway.socket import WorkerConsumer
from handrail_server.workers.node import Node


def application(node: Node) -> ProtocolTypeRouter:
    django = _with_static_files(FairShareApplication())
    requests: list[Any] = [
        path("healthz", health.healthz),
        path("readyz", health.Readyz(node)),
        re_path("", django),
    ]
    sockets: list[Any] = [
        path("live", SameOriginValidator(SessionMiddlewareStack(PageConsumer.as_asgi()))),
        path("socket/websocket", ClientConsumer.as_asgi()),
        path("worker/websocket", WorkerConsumer.as_asgi(node=node)),
        re_path("", WebsocketDenier.as_asgi()),
    ]
    return ProtocolTypeRouter({"http": URLRouter(requests), "websocket": URLRouter(sockets)})


def _with_static_files(django: FairShareApplication) -> Any:
    static = ServeStaticASGI(django, max_age=0, allow_all_origins=False)
    for finder in finders.get_finders():
        for storage in getattr(finder, "storages", {}).values():
            static.add_files(storage.location, settings.STATIC_URL)
    return static
