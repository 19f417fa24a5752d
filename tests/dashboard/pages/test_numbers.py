import pytest

from handrail_server.dashboard.views import numbers
from handrail_server.tenants.refusals import Invalid
from tests.dashboard.pages.filling import Filling


def test_amounts_are_read_as_people_type_them():
    typed = {
        "1,000.00": "1000.00",
        "0,50": "0.50",
        "$5": "5",
        " 1 000.25 USD": "1000.25",
        "1.234,5": "1234.5",
        "": None,
    }
    assert {text: numbers.usd("budget", text) for text in typed} == typed
    assert numbers.usd("budget", "0,125") == "0.125"
    assert numbers.usd("budget", "1,250,000") == "1250000"
    assert numbers.usd("price", "1.125") == "1.125"
    assert numbers.whole_number("steps", "12,000") == 12000


@pytest.mark.parametrize(
    ("read", "typed"),
    [
        (numbers.usd, "€5"),
        (numbers.usd, "$"),
        (numbers.usd, "1,2,3"),
        (numbers.usd, "1 25"),
        (numbers.whole_number, "1.000"),
        (numbers.decimal_number, "NaN"),
    ],
)
def test_what_is_no_number_or_could_mean_two_is_refused_by_field(read, typed):
    with pytest.raises(Invalid, match="size"):
        read("size", typed)


@pytest.mark.parametrize(
    ("read", "typed"),
    [
        (numbers.usd, "1,250"),
        (numbers.usd, "$ 1,250"),
        (numbers.usd, "1.250 USD"),
        (numbers.decimal_number, "1,250"),
        (numbers.seconds, "1,250h"),
    ],
)
def test_a_separator_before_three_digits_is_refused_with_both_readings(read, typed):
    with pytest.raises(Invalid, match=r"can be read in two ways\. Write 1250 or 1\.25\."):
        read("size", typed)


def test_an_ambiguous_amount_is_saved_neither_from_a_page_nor_through_rest(api, boss):
    form = Filling(boss, "policies/tenant").press("save", 422, max_cost_usd="1,250")
    assert "Write 1250 or 1.25" in form.text
    assert "two ways" in api.put("/policy", 422, limits={"max_cost_usd": "1,250"})["error"]["limits.max_cost_usd"][0]
    assert api.get("/policy")["limits"]["max_cost_usd"] is None
