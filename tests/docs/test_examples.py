"""Each file in examples/ is run by some test."""

import shlex

import pytest

from tests.docs.manual import ROOT
from tests.docs.scenes import SAYING_THE_RESULT, calling

STARTER = "tests/docs/scenes.py", "each_line_has_a_terminal_of_its_own"
PAYMENTS = "tests/docs/payment_scenes.py", "examples/accounts_payable"
CHAT_PAGE = "tests/clients/ag_ui/test_example.py", "examples/chat_page"
RUN_BY = {
    "accounts_payable/agents.yaml": PAYMENTS,
    "accounts_payable/worker.py": PAYMENTS,
    "chat_page": CHAT_PAGE,
    "customers.py": ("tests/serving/test_customers.py", "examples/customers.py"),
    "invoices.py": ("tests/docs/test_invoice_example.py", "examples/invoices.py"),
    "shop.py": ("tests/docs/test_examples.py", "def test_the_shop"),
    "starter/agents.yaml": STARTER,
    "starter/worker.py": STARTER,
}


def test_no_example_is_left_out():
    files = (path for path in (ROOT / "examples").rglob("*") if path.is_file() and path.suffix != ".pyc")
    names = {path.relative_to(ROOT / "examples").as_posix() for path in files}
    # The chat page counts as one, because building it adds files to its folder.
    assert {"chat_page" if name.startswith("chat_page/") else name for name in names} == set(RUN_BY)
    assert [test for test, words in RUN_BY.values() if words not in (ROOT / test).read_text()] == []


@pytest.mark.slow
def test_the_shop_starts_as_its_docstring_says_and_refunds_no_more_than_was_paid(reader):
    shop = ROOT / "examples/shop.py"
    command = next(line for line in shop.read_text().splitlines() if "python examples/shop.py" in line)
    reader.shell(command.replace("examples/shop.py", shlex.quote(str(shop))))
    refund = calling("refund", order_id="A-1001", cents=3000, reason="Dented")
    clerk = reader.rehearse("clerk", refund, SAYING_THE_RESULT)
    assert reader.answer_of(clerk) == "Refunded €30.00 of order A-1001."
    assert "Only 1900 cents of A-1001 are left to refund." in reader.answer_of(clerk)
