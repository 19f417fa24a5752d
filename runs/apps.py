from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING

from django.apps import AppConfig

if TYPE_CHECKING:
    from handrail_server.agents.policies.references import BuiltInTool


class RunsConfig(AppConfig):
    name = "handrail_server.runs"

    def ready(self) -> None:
        from handrail_server.agents.policies.references import ReferenceChecker

        for package in ("search", "completions"):  # Django finds only `runs.models` by itself.
            import_module(f"{self.name}.{package}.models")

        ReferenceChecker.load_built_ins = _load_built_ins


def _load_built_ins() -> Mapping[str, "BuiltInTool"]:
    from handrail_server.runs.engine.tools.registry import BUILTINS  # Most commands never need to load the engine.

    return BUILTINS
