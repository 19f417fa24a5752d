"""A software company gives each of its customers a support agent, from its sign-up code.

    handrail serve
    export HANDRAIL_KEY=$(handrail key create --role owner)
    python examples/customers.py

The model is scripted, so you need no provider's API key. docs/guides/host-many-customers.md explains the steps.
"""

import secrets
import threading

from handrail import Client, Context, Worker

SUPPORT = {
    "models": [
        {
            "name": "rehearsal",
            "provider": "scripted",
            "input_usd_per_mtok": 1,
            "output_usd_per_mtok": 1,
            "script": [
                {
                    "when": "refund",
                    "steps": [{"calls": [{"name": "refund", "arguments": {"usd": 250}}]}, {"say": "{result}"}],
                },
                {"steps": [{"calls": [{"name": "plan"}]}, {"say": "{result}"}]},
            ],
        }
    ],
    "agents": [{"name": "support", "model": "rehearsal", "tools": ["plan", "refund"]}],
}
LARGE_REFUNDS = {
    "tool": "refund",
    "verdict": "ask",
    "when": [{"arg": "usd", "op": ">", "value": 100}],
    "approvers": ["owner"],
}


def plan(context: Context) -> str:
    """Look up the customer's plan."""
    return f"{context.tenant} is on the team plan."


def refund(usd: int, context: Context) -> str:
    """Give the customer money back."""
    return f"Refunded ${usd} to {context.tenant}."


def sign_up(owner: Client, slug: str) -> Client:
    """Creates a customer's tenant with its agent, and returns a client that acts as the tenant's admin."""
    owner.create_tenant(slug, budget_ceiling_usd=20, idempotency_key=f"sign-up-{slug}")
    customer = owner.for_tenant(slug)
    customer.apply(SUPPORT)
    print(f"{slug}'s admin joins at {customer.invite(f'admin@{slug}.example', 'admin').url}")
    return customer


def serve_everyone(key: str) -> Worker:
    """Starts a shared worker, which serves the two tools to every tenant."""
    worker = Worker(key=key)
    worker.tool(side_effect=False)(plan)
    worker.tool(refund)
    threading.Thread(target=worker.run, daemon=True).start()
    return worker


def main() -> None:
    with Client() as owner:
        # A customer's admin can neither loosen this rule nor approve the refunds that it holds back.
        owner.update_installation_policy(rules=[LARGE_REFUNDS])
        key = owner.create_installation_key("worker", "billing")
        serve_everyone(key.key or "")
        customers = [sign_up(owner, f"{name}-{secrets.token_hex(2)}") for name in ("north", "south", "west")]
        while not any(tool["name"] == "refund" and tool["online"] for tool in customers[0].list_tools()):
            threading.Event().wait(0.1)

        for customer in customers:
            print(customer.wait(customer.send("support", "Which plan are we on?")).output)

        north = customers[0]
        run = north.wait(north.send("support", "Please refund last month"))
        assert run.waiting_for
        print(f"Waiting: {run.waiting_for.question}")
        north.approve(run.waiting_for.ask_id, on_behalf_of="finance@example.com")
        print(north.wait(run.id).output)

        for tenant in owner.list_tenants():
            print(f"{tenant.slug} has spent ${tenant.spent_usd}")
        owner.revoke_installation_key(key.id)


if __name__ == "__main__":
    main()
