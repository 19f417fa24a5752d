"""A number with more digits than a float holds reaches a `Decimal` as it was written."""

from decimal import Decimal

import pytest
from pydantic import BaseModel

from handrail.worker.signature import Signature
from tests.support.worker import tool

LONG = "1.234567890123456789"


class Line(BaseModel):
    price: Decimal | None


def pay(amount: Decimal, lines: list[Line] = (), fees: dict[str, Decimal] | None = None, ratio: float = 1):
    pass


SIGNATURE = Signature(pay)


@pytest.fixture
def shop(connect):
    return connect(tools=[tool("pay", input_schema=SIGNATURE.schema)])


def received(shop):
    return SIGNATURE.bind(shop.tool_task()["input"], None)[1]


def test_each_decimal_gets_every_digit_and_a_float_stays_a_number(api, model, shop):
    api.send(api.agent())
    written = '{"amount": N, "lines": [{"price": N}], "fees": {"tax": 1.2345678901234567891e-8}, "ratio": N}'
    model.calls({"name": "pay", "arguments": written.replace("N", LONG)})
    assert received(shop) == {
        "amount": Decimal(LONG),
        "lines": [Line(price=Decimal(LONG))],
        "fees": {"tax": Decimal("1.2345678901234567891e-8")},
        "ratio": float(LONG),
    }


@pytest.mark.parametrize("written", ["19.99", "0.1", "12345678901234567890123", "1234567890123456.5"])
def test_other_numbers_arrive_as_they_were_written_too(api, model, shop, written):
    api.send(api.agent())
    model.calls({"name": "pay", "arguments": f'{{"amount": {written}}}'})
    assert received(shop)["amount"] == Decimal(written)


def test_the_approver_sees_every_digit_and_an_edit_keeps_its_own(api, model, shop):
    rule = {"tool": "pay", "verdict": "ask", "when": [{"arg": "amount", "op": ">", "value": 100}]}
    api.send(api.agent(policy={"rules": [rule]}))
    model.calls({"name": "pay", "arguments": '{"amount": 100.000000000000000001}'})
    (ask,) = api.open_asks()
    assert ask["arguments"] == {"amount": "100.000000000000000001"}

    api.request("POST", f"/asks/{ask['id']}/approve", content=f'{{"arguments": {{"amount": {LONG}}}}}')
    assert received(shop)["amount"] == Decimal(LONG)


def test_a_typed_result_keeps_every_digit(api, model):
    run_id = api.send(api.agent(output_schema={"properties": {"total": {"type": "number"}}}))
    model.finishes(f'{{"total": {LONG}}}')
    assert api.reaches(run_id, "completed")["output"] == f'{{"total":{LONG}}}'
