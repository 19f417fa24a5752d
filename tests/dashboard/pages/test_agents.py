from agents import actions
from dashboard.views.presets import EXAMPLE_SCRIPT
from tests.dashboard.pages.people import marked


def test_empty_pages_lead_a_newcomer_to_a_run_that_is_labelled_as_scripted(admin, api, boss):
    assert "Add a model" in boss.reads("runs")
    boss.submits("vault/models/new?preset=scripted", name="rehearsal", script=EXAMPLE_SCRIPT, default="on")
    assert "Create an agent" in boss.reads("inbox")
    assert "first · rehearsal (scripted)" in boss.reads(boss.submits("agents/new", name=" first "))
    run = boss.submits("runs/new", agent=actions.list_agents(admin.tenant).get().id, message="Hello")
    assert api.open_asks()[0]["question"] == "Shall I go ahead?"
    for path in (run, "runs", "inbox", "agents", "vault"):
        assert "Scripted" in boss.reads(path)


def test_the_short_form_leaves_an_agents_other_settings_alone(api, boss):
    agent = api.agent("helper", max_steps=7)
    assert '<option value="by-hand" selected>' in boss.sees(f"agents/{agent}")
    boss.submits(f"agents/{agent}", name="aide", system_prompt="Be\r\nbrief.", model="by-hand")
    saved = api.get(f"/agents/{agent}")
    assert (saved["name"], saved["system_prompt"], saved["max_steps"]) == ("aide", "Be\nbrief.", 7)


def test_a_taken_name_is_marked_and_the_prompt_kept(agent, boss):
    page = boss.is_refused("agents/new", name="helper", system_prompt="A long prompt")
    assert marked(page) == ["name"]
    assert "A long prompt" in page
