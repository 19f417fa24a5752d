"""The interfaces other than REST, as lines of text: commands, the SDK, worker frames, settings and migrations.

A later release may add lines, but must keep every line of an earlier one.
"""

import dataclasses
import hashlib
import inspect
import re
from pathlib import Path

import msgspec
import typer

import handrail
from handrail import wire
from handrail_server.dashboard.cli.main import app
from handrail_server.tenants.base.limits import Limits

_ROOT = Path(__file__).parents[2]
_PACKAGES = ("sdk", "tenants", "policies", "agents", "runs", "integrations", "workers", "dashboard")


def describe():
    """`offered` lists all that exists, and may not shrink. `demanded` lists required parameters, which an old interface
    may not gain.
    """
    offered, demanded = set(), set()
    for owner, name, is_required in (*_commands(typer.main.get_command(app)), *_sdk(), *_frames()):
        offered |= {owner, f"{owner}: {name}"} if name else {owner}
        if is_required:
            demanded.add(f"{owner}: {name}")
    return {"offered": sorted({*offered, *_settings(), *_migrations()}), "demanded": sorted(demanded)}


def breaks(old, new):
    """A line for each way in which `new` breaks a program that was written against `old`."""
    gone = [f"gone or changed: {line}" for line in sorted({*old["offered"]} - {*new["offered"]})]
    demands = sorted({*new["demanded"]} - {*old["demanded"]})
    return gone + [f"now required: {line}" for line in demands if line.partition(": ")[0] in old["offered"]]


def _commands(command, path="handrail"):
    yield path, "", False
    for place, argument in enumerate(p for p in command.params if p.param_type_name == "argument"):
        yield path, f"argument {place}", argument.required
    for option in (p for p in command.params if p.param_type_name == "option"):
        for flag in (*option.opts, *option.secondary_opts):
            yield path, flag, option.required and flag == option.opts[0]
    for name, below in getattr(command, "commands", {}).items():
        yield from _commands(below, f"{path} {name}")


def _sdk():
    for name in handrail.__all__:
        kind = getattr(handrail, name)
        owner = f"handrail.{name}"
        yield owner, "", False
        for base in kind.__mro__[1:]:
            if base.__name__ in handrail.__all__:
                yield owner, f"is a {base.__name__}", False
        for field in getattr(kind, "__annotations__", ()):
            if not field.startswith("_"):
                yield owner, field, False
        for member, value in inspect.getmembers(kind):
            is_own = str(getattr(getattr(value, "fget", value), "__module__", "")).startswith("handrail")
            if is_own and (member == "__init__" or not member.startswith("_")):
                yield from _parameters(f"{owner}.{member}", value)


def _parameters(owner, function):
    yield owner, "", False
    if inspect.isfunction(function):
        for place, parameter in enumerate(inspect.signature(function).parameters.values()):
            by_place = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
            is_many = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            name = f"{parameter.name} at {place}" if by_place else parameter.name
            yield owner, name, parameter.default is parameter.empty and not is_many


def _frames():
    for name, kind in inspect.getmembers(wire, inspect.isclass):
        if issubclass(kind, wire.Value):
            for field in msgspec.structs.fields(kind):
                yield f"frame {name}", field.encode_name, field.required


def _settings():
    yield from (f"setting {Limits.setting(field.name)}" for field in dataclasses.fields(Limits))
    for package in _PACKAGES:
        for path in (_ROOT / package).rglob("*.py"):
            yield from (f"setting {name}" for name in re.findall(r'"(HANDRAIL_[A-Z_]+)"', path.read_text()))


def _migrations():
    for package in _PACKAGES:
        for path in (_ROOT / package).rglob("migrations/0*.py"):
            text = path.read_text().replace("handrail_server.", "")  # 0.1.0's import paths lack this package.
            digest = hashlib.sha256(text.encode()).hexdigest()[:16]
            yield f"migration {path.relative_to(_ROOT).as_posix()} {digest}"
