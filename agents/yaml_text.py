"""YAML as people write it, to and from JSON's types."""

import contextlib
import io
import itertools
import math
import re
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.representer import SafeRepresenter

from handrail.text import clean_text
from handrail_server.policies.conditions import plain_number
from handrail_server.tenants.base.errors import Invalid

_MAX_DEPTH = 64
_MAX_REPEATED = 1_000_000
"""How many characters aliases may add to a text."""

_CORE_TAG = "tag:yaml.org,2002:"
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9][0-9_]{0,99}")
_MISREAD_BY_OLD_PARSERS = re.compile(r"(?i)y|n|yes|no|on|off|[-+]?[0-9][0-9_:.]*")


class InvalidYaml(Invalid):
    def __init__(self, line: int, cause: str) -> None:
        self.line, self.cause = line, clean_text(cause)
        super().__init__({"yaml": [f"line {line}: {self.cause}"]})


KeyPath = tuple[str | int, ...]


class SourceLocation(NamedTuple):
    line: int
    word: str | None
    """A value that has no quotes, as it was typed."""


def read_yaml(text: str) -> Any:
    """One document, or None for an empty one. Keys are always text.

    So is each word that would not be written back the same: `no`, dates, `01067`, `+4930123`, `1.10` and `1e3`.
    """
    return read_yaml_with_sources(text)[0]


def read_yaml_with_sources(text: str) -> tuple[Any, dict[KeyPath, SourceLocation]]:
    yaml = YAML(typ="safe", pure=True)
    yaml.composer.warn_double_anchors = False
    try:
        root = yaml.compose(text)
    except MarkedYAMLError as error:
        raise _explained(error, text) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InvalidYaml(line, f"the character U+{error.character:04X} is not allowed. Remove it.") from None
    except RecursionError:
        raise InvalidYaml(yaml.reader.line + 1, "it is nested too deeply") from None
    except (AssertionError, OverflowError, ValueError) as error:  # An unknown %YAML version, or an escape past Unicode.
        raise InvalidYaml(yaml.reader.line + 1, str(error)) from None
    reader = _Reader(len(text) + _MAX_REPEATED)
    return (None, {}) if root is None else (reader.value(root, ()), reader.sources)


def write_yaml(data: Any) -> str:
    """Keys keep their order, and text of several lines is written as a block. `read_yaml` gives `data` back."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width = 1_000_000_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(data, written := io.StringIO())
    return written.getvalue()


def _explained(error: MarkedYAMLError, text: str) -> InvalidYaml:
    line = error.problem_mark.line + 1
    cause = error.problem[:200]
    if pasted := re.search(r"(?m)^[ -]*(\w+:)?\xa0", text):
        line = text.count("\n", 0, pasted.start()) + 1
        cause = "a no-break space stands where a plain one must. Type the spaces of this line again."
    elif "'`'" in cause:
        cause = "a backtick can't begin a value. Remove the lines of a code fence, or put the text in quotes."
    elif "'@'" in cause or "alias" in f"{cause} {error.context}":
        cause = f'{cause}. Put text that begins with @ or * in quotes, as in "@side_effect" and "*".'
    elif "another document" in cause:
        cause = "a second document begins. Keep only one."
    elif cause.startswith("mapping values are not allowed"):
        cause = "a colon can't stand here. Put text that has ': ' in quotes, or check the indentation."
    elif "'\\t'" in cause:
        cause = "a tab can't stand here. Use spaces."
    elif error.context and error.context_mark:
        cause = f"{cause}, {error.context[:200]} that begins on line {error.context_mark.line + 1}"
    return InvalidYaml(min(line, max(len(text.splitlines()), 1)), cause)


class _Reader:
    """Copies what an alias points to, within a budget, since ten lines of aliases can stand for gigabytes."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.sources: dict[KeyPath, SourceLocation] = {}

    def value(self, node: Node, place: KeyPath, key: Node | None = None) -> Any:
        self._spend(node, place)
        word = _text(node) if isinstance(node, ScalarNode) and not node.style and not _has_tag(node) else None
        self.sources[place] = SourceLocation((key or node).start_mark.line + 1, word)
        match node, str(node.tag).removeprefix(_CORE_TAG):
            case MappingNode(), "map":
                pairs = self._pairs(node, place, 0).items()
                return {name: self.value(item, (*place, name), key) for name, (key, item) in pairs}
            case SequenceNode(), "seq":
                _refuse_thousands_in_list(node.value)
                return [self.value(item, (*place, at)) for at, item in enumerate(node.value)]
            case ScalarNode(), "str" | "timestamp" | "value" | "merge":
                return _text(node)
            case ScalarNode(), "null":
                return None
            case ScalarNode(), "bool":
                return {"true": True, "false": False}.get(node.value.lower(), node.value)
            case ScalarNode(), "int" | "float":
                return _number_or_text(node)
        raise _fault(node, f"the tag {str(node.tag)[:100]} is not supported. Put text that begins with ! in quotes.")

    def _pairs(self, node: Node, place: KeyPath, merges: int) -> dict[str, tuple[Node, Node]]:
        """Each key's node and its value's, with those that `<<` brings in."""
        merged: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        lines: dict[str, int] = {}
        for (_, item), (key, after) in itertools.pairwise(node.value):
            if after.value == "" and _is_split_number(item, key):
                raise _ambiguous(item, key)
        for key, item in node.value:
            if not isinstance(key, ScalarNode):
                raise _fault(key, "a key must be text. Put text that begins with { or [ in quotes.")
            self._spend(key, place, merges)
            if (name := _text(key)) in lines:
                raise _fault(key, f"the key '{name[:100]}' is already on line {lines[name]}. Keep only one.")
            lines[name] = key.start_mark.line + 1
            if key.tag != f"{_CORE_TAG}merge":
                own[name] = key, item
                continue
            for source in reversed(item.value if isinstance(item, SequenceNode) else [item]):
                if not isinstance(source, MappingNode):
                    raise _fault(key, "<< takes a mapping, or a list of them")
                self._spend(source, place, merges)
                merged |= self._pairs(source, place, merges + 1)
        return merged | own

    def _spend(self, node: Node, place: KeyPath, merges: int = 0) -> None:
        if len(place) + merges > _MAX_DEPTH:
            raise _fault(node, "it is nested too deeply, or an alias points to itself")
        self.budget -= max(len(node.value), 1) if isinstance(node, ScalarNode) else 1
        if self.budget < 0:
            raise _fault(node, f"aliases repeat more than {_MAX_REPEATED:,} characters")


def _text(node: Node) -> str:
    # JSON is YAML too, and it escapes an emoji as two surrogates.
    return clean_text(node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def parse_number(word: str) -> int | float | None:
    """In any of YAML's spellings, for a place that takes a number."""
    if _WHOLE_NUMBER.fullmatch(word):
        return int(word.replace("_", ""))
    with contextlib.suppress(ValueError):
        if re.fullmatch(r"[-+]?0[xob]\w{1,99}", word):
            return int(word, 0)
        if re.fullmatch(r"[-+]?[0-9_.]{1,200}([eE][-+]?[0-9]{1,3})?", word) and math.isfinite(number := float(word)):
            return number
    return None


def _number_or_text(node: Node) -> int | float | str:
    if not _has_tag(node) and not node.value.lower().endswith((".inf", ".nan")):
        return _text(node) if (number := plain_number(node.value)) is None else number
    if (number := parse_number(node.value)) is None:
        raise _fault(node, f"{node.value[:40]} is not a finite number. If it is text, put it in quotes.")
    return number


def _has_tag(node: Node) -> bool:
    """Whether its type was spelled out, as in `!!float 1.10`."""
    start, end = node.start_mark, node.end_mark
    return bool(re.match(r"(&\S+\s+)?!", start.buffer[start.pointer : end.pointer]))


def _is_split_number(first: Node, second: Node) -> bool:
    """In brackets or braces, YAML ends a value at the comma of `1,250`."""
    is_plain = all(isinstance(node, ScalarNode) and not node.style for node in (first, second))
    is_adjacent = is_plain and second.start_mark.index == first.end_mark.index + 1
    return is_adjacent and bool(re.fullmatch(r"-?\$?[0-9.]+,[0-9][0-9.]*", f"{first.value},{second.value}"))


def _refuse_thousands_in_list(items: list[Node]) -> None:
    """`[100,200]` is two numbers. `[1,250]` and `[1,250, 2,500]` may not be what they seem."""
    pairs = list(itertools.pairwise(items))
    split = [pair for pair in pairs if _is_split_number(*pair)]
    has_spaces = any(second.start_mark.index > first.end_mark.index + 1 for first, second in pairs)
    for first, second in split:
        is_grouped = re.fullmatch(r"-?[1-9][0-9]{0,2},[0-9]{3}(\.[0-9]+)?", f"{first.value},{second.value}")
        if is_grouped and (has_spaces or second.value[0] == "0" or (len(items) == 2 and len(first.value) < 3)):
            raise _ambiguous(first, second)


def _ambiguous(first: Node, second: Node) -> InvalidYaml:
    advice = "Write a number with no comma, and put a space after a comma that separates two values."
    return _fault(first, f"{first.value[:40]},{second.value[:40]} can be read in two ways. {advice}")


def _fault(node: Node, cause: str) -> InvalidYaml:
    return InvalidYaml(node.start_mark.line + 1, cause)


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> Any:
        style = None
        if not text.replace("\n", "").isprintable() or _MISREAD_BY_OLD_PARSERS.fullmatch(text):
            style = '"'
        elif "\n" in text:
            style = '"' if text[0] in " \n" or text.endswith("\n\n") else "|"
        return self.represent_scalar(f"{_CORE_TAG}str", text, style)


_Representer.add_representer(str, _Representer.represent_text)
