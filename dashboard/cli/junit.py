"""Writes test results as JUnit XML, which CI services show beside a pull request."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
"""The characters that XML 1.0 can't hold, even escaped. ElementTree would write them all the same."""


class Result(NamedTuple):
    group: str
    name: str
    """GitLab shows only one of the results that have the same group and name."""
    problem: Literal["failure", "error", "skipped"] | None = None
    message: str = ""


def write_report(path: Path, suite: str, results: Sequence[Result], seconds: float) -> None:
    counts = Counter(result.problem for result in results)
    totals = {"tests": len(results), "failures": counts["failure"], "errors": counts["error"], "time": f"{seconds:.3f}"}
    root = ElementTree.Element("testsuites", _attributes(**totals))
    parent = ElementTree.SubElement(root, "testsuite", _attributes(name=suite, **totals, skipped=counts["skipped"]))
    for result in results:
        case = ElementTree.SubElement(parent, "testcase", _attributes(classname=result.group, name=result.name))
        if result.problem:
            problem = ElementTree.SubElement(case, result.problem, _attributes(message=result.message))
            problem.text = _text(result.message)
        elif result.message:
            ElementTree.SubElement(case, "system-out").text = _text(result.message)
    ElementTree.indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _attributes(**values: object) -> dict[str, str]:
    return {name: _text(value) for name, value in values.items()}


def _text(value: object) -> str:
    return _NOT_XML.sub("\ufffd", str(value))
