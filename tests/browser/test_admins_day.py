"""An admin sets up a model, an agent and a policy in the browser."""

from playwright.sync_api import expect

from tests.dashboard.pages.people import Person
from tests.support.provider import Call, MockProvider, Reply
from tests.support.worker import tool


def test_an_admin_adds_a_model_and_an_agent_previews_a_rule_and_sees_a_live_run_obey_it(admin, connect, visit):
    def respond(request):
        if not request.results:
            return Reply(calls=[Call("refund", {"amount": 500})])
        if request.results[0].text == "Refunded 500":
            return Reply(calls=[Call("refund", {"amount": 20}), Call("refund", {"amount": 900})], hold=saved)
        return "The large refund was refused."

    boss = Person(admin, "admin")
    shop = connect(tools=[tool("refund", side_effect=True)])
    with MockProvider(respond) as provider:
        saved = provider.gate()
        page = visit("vault/models/new?preset=vllm", boss)
        page.get_by_label("Base URL").fill(provider.url)
        page.get_by_label("Model ID").fill("mock")
        page.get_by_role("button", name="Add model").click()
        expect(page.locator(".toast.success")).to_be_visible()
        page.goto(boss.url("agents/new"))
        page.get_by_label("Name", exact=True).fill("clerk")
        page.get_by_role("button", name="Create agent").click()
        page.get_by_label("Message").fill("Refund these orders")
        page.get_by_role("button", name="Start run").click()
        shop.returns(shop.tool_task(), "Refunded 500")

        editor = page.context.new_page()
        editor.goto(boss.url("policies/rules"))
        editor.get_by_role("link", name="clerk").click()
        editor.get_by_role("button", name="Add a rule").click()
        editor.get_by_label("Verdict").select_option("deny")
        editor.get_by_label("Tool", exact=True).fill("refund")
        editor.get_by_role("button", name="Add a condition").click()
        editor.get_by_label("Argument").fill("amount")
        editor.get_by_label("Test", exact=True).select_option(">")
        editor.get_by_label("Value").fill("100")
        editor.get_by_role("button", name="Preview").click()
        preview = editor.get_by_role("region", name="Preview")
        expect(preview).to_contain_text("1 of 1 recent call would change")
        expect(preview).to_contain_text("clerk calls refund")
        editor.get_by_role("button", name="Save", exact=True).click()
        expect(editor.locator(".toast.success")).to_be_visible()

        saved.set()
        small = shop.tool_task()
        assert small["input"] == {"amount": 20}
        shop.returns(small, "Refunded 20")
        transcript = page.get_by_role("region", name="Transcript")
        expect(transcript).to_contain_text("The large refund was refused.")
        expect(transcript.locator(".call", has_text="900")).to_contain_text("Denied")
        assert (shop.unread(), provider.faults) == ([], [])
