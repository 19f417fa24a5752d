import pytest

from dashboard.views import numbers
from tenants.refusals import Invalid


def test_amounts_are_read_as_people_type_them():
    typed = {"1,000": "1000", "0,50": "0.50", "$5": "5", " 1 000.25 USD": "1000.25", "1.234,5": "1234.5", "": None}
    assert {text: numbers.usd("budget", text) for text in typed} == typed
    assert numbers.usd("budget", "0,125") == "0.125"
    assert numbers.whole_number("steps", "12,000") == 12000


@pytest.mark.parametrize(
    ("read", "typed"),
    [
        (numbers.usd, "€5"),
        (numbers.usd, "$"),
        (numbers.usd, "1,2,3"),
        (numbers.whole_number, "1.000"),
        (numbers.decimal_number, "NaN"),
    ],
)
def test_what_is_no_number_or_could_mean_two_is_refused_by_field(read, typed):
    with pytest.raises(Invalid, match="size"):
        read("size", typed)
