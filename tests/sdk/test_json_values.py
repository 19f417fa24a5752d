"""A result that JSON can't hold is still a success, and the rest of it is kept."""

import dataclasses
import enum
import itertools
import json
from collections import deque
from datetime import date
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any
from uuid import UUID

import pydantic
import pytest
from pydantic import BaseModel, Field, SecretStr, computed_field, field_serializer
from pydantic_ai import FunctionToolset, ToolReturn
from pydantic_core import to_jsonable_python

from handrail import Client, Context, Deferred
from handrail.json_values import to_json_value, truncate_json
from handrail.wire import MIB, to_json
from tests.support.sdk import working
from tests.support.waiting import until
from tests.support.worker import call


class Handle:
    def __repr__(self):
        return "Handle(7)"


class Unprintable:
    def __repr__(self):
        raise RuntimeError


class Colour(enum.StrEnum):
    RED = "red"


@dataclasses.dataclass
class Plain:
    content: Any


@pydantic.dataclasses.dataclass
class Checked:
    content: Any
    hidden: str = Field("private", exclude=True)


class Payment(BaseModel):
    amount: Decimal = Field(serialization_alias="sum")
    content: Any
    pin: SecretStr = SecretStr("1234")
    hidden: str = Field("private", exclude=True)

    @computed_field
    def currency(self) -> str:
        return "EUR"


class Card(BaseModel):
    holder: str
    number: str

    @field_serializer("number")
    def mask(self, _number):
        raise ValueError("no mask")


def circular():
    loop = {"id": 1}
    loop["self"] = loop
    return loop


def failing_rows():
    yield 1
    raise OSError("disk")


def nested(levels):
    value = "bottom"
    for _ in range(levels):
        value = [value]
    return value


def doubling(levels):
    value = [0]
    for _ in range(levels):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    ("make", "written"),
    [
        (lambda: b"\x89\xff", "base64:if8="),
        (lambda: memoryview(b"\xff" * 2000), "[Not shown: binary data, 2000 bytes]"),
        (Handle, "Handle(7)"),
        (Unprintable, "<Unprintable object>"),
        (circular, {"id": 1, "self": "[Not shown: a circular reference]"}),
        (lambda: {Handle(): 1, b"\xff": 2, 3: 3, "3": 4}, {"Handle(7)": 1, "base64:/w==": 2, "3": 3, "3 (4)": 4}),
        (lambda: [float("nan"), float("-inf")], [None, None]),
        (lambda: {"\ud83d": "a\ud83d\x00"}, {"\ufffd": "a\ufffd\ufffd"}),
        (lambda: 1 << 20_000, "0x1" + "0" * 5000),
        (failing_rows, [1, "[Cut here: reading the next item failed with OSError('disk')]"]),
        (lambda: Plain(Handle()), {"content": "Handle(7)"}),
        (lambda: Checked(b"\xff"), {"content": "base64:/w=="}),
        (
            lambda: Payment(amount=Decimal("1.10"), content=[b"\xff", Handle()]),
            {"sum": "1.10", "content": ["base64:/w==", "Handle(7)"], "pin": "**********", "currency": "EUR"},
        ),
    ],
    ids=lambda value: "" if callable(value) else str(value)[:30],
)
def test_a_part_that_json_cant_hold_is_described(make, written):
    assert to_json_value({"odd": make(), "receipt": "R-77"}) == {"odd": written, "receipt": "R-77"}


def test_a_field_whose_serializer_fails_is_not_shown():
    card = to_json_value(Card(holder="Ann", number="4111"))
    assert (card["holder"], "no mask" in card["number"], "4111" in card["number"]) == ("Ann", True, False)


def test_what_pydantic_can_write_is_written_as_pydantic_does():
    shared = [1]
    value = [
        (b"text", Decimal("1.234567890123456789"), date(2030, 1, 2), UUID(int=1), Path("/a"), Fraction(1, 3)),
        {1: {2.5}, None: True, (1, 2): Colour.RED, Colour.RED: 10**30, date(2030, 1, 2): deque([1])},
        [shared, shared, Plain(Checked(1)), Payment(amount=Decimal(1), content=nested(100))],
    ]
    assert to_json_value(value) == to_jsonable_python(value)


def test_a_large_result_of_any_shape_is_shortened_to_fit():
    for large in ("é" * 50_000, list(range(50_000)), {f"key {n}": ["x" * 100] * 10 for n in range(500)}):
        short = truncate_json({"large": large, "receipt": "R-77"}, 10_000)
        assert (short["receipt"], "Cut here" in to_json(short)) == ("R-77", True)
        assert len(to_json(short).encode()) <= 10_000
    assert len(to_json(truncate_json(doubling(14), 1000))) <= 1000


ODD = {
    "bytes": lambda: b"\x89\xff",
    "circular": circular,
    "deep": lambda: nested(5000),
    "large": lambda: "x" * 17 * MIB,
    "endless": itertools.count,
    "exponential": lambda: doubling(30),
}


@pytest.mark.parametrize("kind", ODD)
def test_the_model_reads_the_receipt_beside_an_odd_value(api, model, worker, kind):
    @worker.tool
    def pay():
        return {"digest": ODD[kind](), "receipt": "R-77"}

    with working(worker):
        api.send(api.agent())
        model.calls(call("pay"))
        (result,) = model.finishes()
    assert json.loads(result)["receipt"] == "R-77"


def test_a_toolsets_result_is_kept_too(api, model, worker):
    def pay():
        return ToolReturn({"receipt": "R-77", "digest": b"\x89\xff"})

    worker.toolset(FunctionToolset([pay]))
    with working(worker):
        api.send(api.agent())
        model.calls(call("pay"))
        assert model.finishes() == ['{"receipt":"R-77","digest":"base64:if8="}']


@pytest.mark.parametrize("kind", ["bytes", "circular", "deep", "large"])
def test_a_deferred_calls_result_is_kept_too(api, model, worker, kind):
    keys = []

    @worker.tool
    def pay(context: Context):
        keys.append(context.idempotency_key)
        raise Deferred

    with working(worker), Client(api.url, api.key) as client:
        api.send(api.agent())
        model.calls(call("pay"))
        client.deliver(until(lambda: keys)[0], {"digest": ODD[kind](), "receipt": "R-77"})
        (result,) = model.finishes()
    assert json.loads(result)["receipt"] == "R-77"
