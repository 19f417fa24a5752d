"""The table has a line for everything that the server answers."""

import ast
import inspect
from collections import defaultdict

from django.conf import settings
from django.urls import URLResolver, get_resolver, is_valid_path, resolve

from handrail_server.dashboard import routing
from handrail_server.dashboard.api.urls import ROUTERS
from handrail_server.dashboard.pages.base.tenant_view import TenantView
from tests.access.route import fill
from tests.access.table import TABLE


def patterns(resolver, prefix=""):
    for entry in resolver.url_patterns:
        route = prefix + str(entry.pattern)
        yield from patterns(entry, route) if isinstance(entry, URLResolver) else [(route, entry.callback)]


def ways_into(route, view):
    """Each is a method, and whether it is htmx that asks."""
    if isinstance(view, TenantView):
        ways = {("GET", False): view.get, ("POST", False): view.post, ("POST" if view.post else "GET", True): view.htmx}
        return {way for way, function in ways.items() if function}
    for router in ROUTERS:
        for path, served in router.path_operations.items():
            if route == "api/v1" + path.replace("{", "<").replace("}", ">"):
                return {(method, False) for operation in served.operations for method in operation.methods}
    return set()


def paths_named_by_asgi():
    """It routes by comparing the path, so the comparisons are the list."""
    named = set()
    for node in ast.walk(ast.parse(inspect.getsource(routing.Application))):
        if isinstance(node, ast.If) and "path" in ast.unparse(node.test):
            texts = [each.value for each in ast.walk(node.test) if isinstance(each, ast.Constant)]
            paths = {text for text in texts if str(text).startswith("/")}
            assert paths, f"No path can be read from `{ast.unparse(node.test)}`."
            named |= paths
    return named


def path_of(route):
    return fill(route.address, defaultdict(lambda: 1, hook_token="hk_1")).partition("?")[0]


def test_the_table_has_every_url_and_method():
    named = (path for path in paths_named_by_asgi() if not path.endswith("/"))
    outside_django = (*(path for path in named if not is_valid_path(path)), settings.STATIC_URL)
    listed = defaultdict(set)
    for route in TABLE:
        if not (path := path_of(route)).startswith(outside_django):
            listed[resolve(path).route].add((route.method, route.htmx))

    served = dict(patterns(get_resolver()))

    assert sorted(served.keys() - listed.keys()) == [], "Add a line to tests/access/table.py."
    for route, view in served.items():
        # A plain function doesn't declare its methods.
        assert listed[route] == (ways_into(route, view) or listed[route]), f"The lines for {route} differ from it."


def test_the_table_has_every_socket_and_health_check():
    listed, named = {path_of(route) for route in TABLE}, paths_named_by_asgi()

    prefixes = {prefix for prefix in named if prefix.endswith("/") and any(path.startswith(prefix) for path in listed)}

    assert sorted(named - listed - prefixes) == [], "Add a line to tests/access/table.py."
    assert {path_of(route) for route in TABLE if route.method in ("JOIN", "WATCH")} <= named
