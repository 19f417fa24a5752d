"""PostgreSQL is told to cut off a node that stalls. To it, a command that waits for a slow disk looks the same."""

from handrail_server.runs import bulk


def allow_a_long_transaction() -> None:
    for timeout in ("idle_in_transaction_session_timeout", "statement_timeout", "tcp_user_timeout"):
        bulk.query(f"SET LOCAL {timeout} = 0")
