"""Reads agent files from disk, as YAML or JSON, and merges them into one document.

The document remembers where each part came from, so that an error can name its file and line.
"""

import base64
import contextlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from handrail.text import clean_json, clean_text, deeper_than
from handrail_server.agents.files.schema import LISTS, types_at
from handrail_server.agents.files.typed_yaml import read_typed_yaml
from handrail_server.agents.skills import sources as skill_sources
from handrail_server.agents.yaml_text import InvalidYaml, KeyPath, SourceLocation, read_yaml_with_sources
from handrail_server.tenants.base.errors import RequestError

_MAX_BYTES = 16 * 1024 * 1024
_MAX_DEPTH = 64
_JSON_ADVICE = {
    "`": "Remove the lines of the code fence.",
    "'": "JSON takes double quotes.",
    **dict.fromkeys("/#", "JSON takes no comments. YAML does."),
    **dict.fromkeys(",]}", "JSON takes no comma before a closing bracket."),
}
"""Advice for a JSON syntax error, by the character at which the parser stopped."""


class InvalidFile(RequestError):
    """A file can't be read or parsed."""

    def __init__(self, name: object, line: int | None, cause: str) -> None:
        super().__init__(f"{name}{f', line {line}' if line else ''}: {cause}")


@dataclass(frozen=True)
class _ParsedFile:
    path: Path
    data: dict[str, Any]
    sources: Callable[[], dict[KeyPath, SourceLocation]]
    warnings: Sequence[str] = ()

    def where(self, key_path: KeyPath) -> str:
        """The file and line of a value. If the key is missing, the line is that of its nearest parent."""
        sources = self.sources()
        while key_path and key_path not in sources:
            key_path = key_path[:-1]
        return f"{self.path}, line {sources[key_path].line}" if key_path else str(self.path)


@dataclass
class Document:
    """The merged data of one or more agent files."""

    data: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    _origins: dict[KeyPath, tuple[_ParsedFile, KeyPath]] = field(default_factory=dict)
    """Where each top-level key and each list entry of `data` came from: its file, and its path in that file."""

    def explain(self, errors_by_key: dict[str, list[str]]) -> list[str]:
        """Formats each error from `apply_document` as one line that names the file and the line number."""
        return [f"{self._where(key)}: {text}" for key, texts in errors_by_key.items() for text in texts]

    def _where(self, key: str) -> str:
        key_path = tuple(int(part) if part.isascii() and part.isdigit() else part for part in key.split("."))
        for depth in (2, 1):
            if origin := self._origins.get(key_path[:depth]):
                file, entry_path = origin
                path_in_file = (*entry_path, *key_path[depth:])
                return f"{file.where(path_in_file)}: {'.'.join(map(str, path_in_file))}"
        return key

    def _add(self, file: _ParsedFile) -> None:
        for key, value in file.data.items():
            if value is None or key.startswith("x-") or key == "$schema":
                continue
            if key in LISTS:
                if not isinstance(value, list):
                    raise InvalidFile(file.where((key,)), None, f"{key} must be a list, with a `- ` before each entry.")
                entries = self.data.setdefault(key, [])
                for at, entry in enumerate(value):
                    self._origins[key, len(entries)] = (file, (key, at))
                    entries.append(_with_skill_files(file, at, entry) if key == "skills" else entry)
            elif key in self.data:
                other_file, _ = self._origins[(key,)]
                raise InvalidFile(file.where((key,)), None, f"{key} is in {other_file.path} too. Keep one.")
            else:
                self.data[key], self._origins[(key,)] = value, (file, (key,))


def read_files(paths: Sequence[Path]) -> Document:
    """Reads and merges the files. A file that is given twice is read once. Raises InvalidFile."""
    document = Document()
    for path in {path.resolve(): path for path in paths}.values():
        document._add(file := _read_file(path))
        document.warnings += file.warnings
    return document


def encode_skill_files(files: Iterable[tuple[str, bytes]]) -> dict[str, Any]:
    """A skill's files as a document holds them: as text if that keeps every byte, and otherwise as Base64."""

    def encode(content: bytes) -> Any:
        text = content.decode(errors="replace")
        return text if clean_text(text).encode() == content else {"base64": base64.b64encode(content).decode()}

    return {path: encode(content) for path, content in files}


def _read_file(path: Path) -> _ParsedFile:
    text = _read_text(path)
    try:
        file = _read_json(path, text) or _read_yaml(path, text)
    except InvalidYaml as error:
        raise InvalidFile(path, error.line, error.cause) from None
    if not isinstance(file.data, dict):
        found = "It is empty" if file.data is None else "It has no keys at the top"
        raise InvalidFile(path, None, f"{found}. An agent file has `agents:`, with a list of agents under it.")
    return replace(file, data=_with_whole_numbers(file.data, ()))


def _with_whole_numbers(value: Any, key_path: KeyPath) -> Any:
    """Turns 12.0 into 12 where the setting is an integer, because some programs write numbers that way."""
    if isinstance(value, dict):
        return {key: _with_whole_numbers(item, (*key_path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_whole_numbers(item, (*key_path, at)) for at, item in enumerate(value)]
    is_whole = isinstance(value, float) and value.is_integer()
    return int(value) if is_whole and types_at(key_path) == {"integer"} else value


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InvalidFile(path, None, f"{error.strerror}.") from None
    if len(content) > _MAX_BYTES:
        raise InvalidFile(path, None, f"it has more than {_MAX_BYTES:,} bytes. Split it.")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidFile(path, line, "this is neither UTF-8 nor UTF-16. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_json(path: Path, text: str) -> _ParsedFile | None:
    """Returns None if the text should be read as YAML instead.

    JSON is tried first whatever the file is called, because JSON may be indented with tabs and YAML may not.
    """

    @cache
    def sources() -> dict[KeyPath, SourceLocation]:
        with contextlib.suppress(InvalidYaml):
            return read_yaml_with_sources(text.replace("\t", " "))[1]
        return {}

    def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(keys := dict(pairs)) < len(pairs):
            # This raises an error that names the key and both its lines.
            read_yaml_with_sources(text.replace("\t", " "))
            raise InvalidFile(path, None, "an object has the same key twice. Keep only one.")
        return keys

    def reject_constant(word: str) -> None:
        raise ValueError(f"{word} is not a number in JSON")

    try:
        data = json.loads(text, object_pairs_hook=reject_duplicate_keys, parse_constant=reject_constant)
        if deeper_than(data, _MAX_DEPTH):
            raise RecursionError
        return _ParsedFile(path, clean_json(data), sources)
    except (ValueError, RecursionError) as error:
        if path.suffix.lower() != ".json" or not text.strip():
            return None
        if isinstance(error, json.JSONDecodeError):
            advice = _JSON_ADVICE.get(text[error.pos : error.pos + 1], "")
            raise InvalidFile(path, error.lineno, f"{error.msg}, at column {error.colno}. {advice}".strip()) from None
        cause = "it is nested too deeply." if isinstance(error, RecursionError) else str(error)
        raise InvalidFile(path, None, cause) from None


def _read_yaml(path: Path, text: str) -> _ParsedFile:
    data, sources, warnings = read_typed_yaml(text)
    return _ParsedFile(path, data, lambda: sources, [f"{path}, {warning}" for warning in warnings])


def _with_skill_files(file: _ParsedFile, at: int, skill: Any) -> Any:
    """Replaces a skill entry that has only a `path` with the files at that path."""
    if not (isinstance(skill, dict) and list(skill) == ["path"] and isinstance(skill["path"], str)):
        return skill
    try:
        folder = skill_sources.from_path(file.path.parent / skill["path"].replace("\\", "/"))
    except (RequestError, OSError) as error:
        raise InvalidFile(file.where(("skills", at, "path")), None, str(error)) from None
    return {"files": encode_skill_files((each.path, each.content) for each in folder.files)}
