"""A worker with the tools of a small shop: agents can look up orders and refund them. The data is in SQLite.

`handrail serve --demo` runs this worker too. To run it yourself:

    HANDRAIL_KEY=$(handrail key create --tenant acme --role worker) python examples/shop.py
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from handrail import Context, ToolError, Worker

SET_UP = """
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, item TEXT, paid_cents INTEGER, status TEXT);
CREATE TABLE IF NOT EXISTS refunds (idempotency_key TEXT PRIMARY KEY, order_id TEXT, cents INTEGER, reason TEXT);
INSERT OR IGNORE INTO orders VALUES
    ('A-1001', 'Desk lamp', 4900, 'delivered'),
    ('A-1002', 'Standing desk', 64000, 'delivered damaged'),
    ('A-1003', 'Cable tray', 2400, 'on its way'),
    ('A-1004', 'Office chair', 38000, 'delivered late'),
    ('A-1005', 'Bookshelf', 21000, 'delivered'),
    ('A-1006', 'Meeting table', 129000, 'delivered'),
    ('A-1007', 'Monitor arm', 8900, 'on its way'),
    ('A-1008', 'Filing cabinet', 17500, 'being packed');
"""

ORDER = """
SELECT *, (SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = orders.id) AS refunded_cents
FROM orders WHERE id = ?
"""


def offer_shop(worker: Worker, path: Path) -> None:
    with closing(sqlite3.connect(path)) as first:
        first.executescript(SET_UP)

    @contextmanager
    def transaction() -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(path)) as shop, shop:
            shop.row_factory = sqlite3.Row
            shop.execute("BEGIN IMMEDIATE")
            yield shop

    def find(shop: sqlite3.Connection, order_id: str) -> dict[str, Any]:
        if order := shop.execute(ORDER, [order_id]).fetchone():
            return dict(order)
        raise ToolError(f"There is no order {order_id}. Ask the customer for its number.")

    @worker.tool(side_effect=False)
    def list_orders() -> list[dict[str, Any]]:
        """List the orders, each with its item and how its delivery went."""
        with transaction() as shop:
            return [dict(order) for order in shop.execute("SELECT id, item, status FROM orders ORDER BY id")]

    @worker.tool(side_effect=False)
    def look_up_order(order_id: str) -> dict[str, Any]:
        """Show an order: the item, what was paid and refunded, and how its delivery went.

        Args:
            order_id: Such as A-1001.
        """
        with transaction() as shop:
            return find(shop, order_id)

    # Each refund is stored under the call's idempotency key, so a repeated call doesn't pay twice.
    @worker.tool(idempotent=True)
    def refund(context: Context, order_id: str, cents: Annotated[int, Field(gt=0)], reason: str) -> str:
        """Pay some or all of an order back to the customer. Look the order up first.

        Args:
            order_id: Such as A-1001.
            cents: How much, in euro cents.
            reason: For the shop's books.
        """
        with transaction() as shop:
            row = (context.idempotency_key, order_id, cents, reason)
            shop.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?, ?)", row)
            order = find(shop, order_id)
            if (excess := order["refunded_cents"] - order["paid_cents"]) > 0:
                raise ToolError(f"Only {cents - excess} cents of {order_id} are left to refund.")
        return f"Refunded €{cents // 100}.{cents % 100:02} of order {order_id}."


if __name__ == "__main__":
    worker = Worker()
    offer_shop(worker, Path("shop.sqlite3"))
    worker.run()
