"""The `mcp` package's checks of inbound requests, loaded without the rest of that package.

The checks need only `mcp_types`. A plain import would also load the package's client and server, while the first
request waits, and a client gives up on `server/discover` after 10 s.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["inbound"]


def _load_inbound() -> ModuleType:
    package = find_spec("mcp")
    folders = [f"{folder}/shared" for folder in (package and package.submodule_search_locations) or ()]
    spec = PathFinder.find_spec(f"{__name__}.inbound", folders)
    if spec is None or spec.loader is None:
        raise ImportError("The installed `mcp` package has no module `mcp.shared.inbound`.")
    sys.modules[spec.name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from mcp.shared import inbound
else:
    inbound = _load_inbound()
