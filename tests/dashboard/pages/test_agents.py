"""The list of agents, the form and YAML editors, versions and the chat."""

import html
import itertools
import re
from typing import get_args, get_origin

import pytest
from pydantic import BaseModel

from handrail_server.agents import actions
from handrail_server.agents.definition import Definition
from handrail_server.agents.models import Skill
from handrail_server.dashboard.model_presets import EXAMPLE_SCRIPT, PRESETS
from handrail_server.runs.queries import agent_stats
from handrail_server.tenants.vault import vault_models
from tests.dashboard.pages.people import Person, page_text
from tests.support.provider import MockProvider, Reply
from tests.support.worker import call, tool

CHAT = "chat=chat-0123456789abcdef"
UNUSUAL = {
    "description": "  Two\r\nlines\r",
    "system_prompt": "\n\n</textarea> \t\u2028 no: yes\n",
    "model_settings": {"temperature": 1e-7, "stop_sequences": ["\n\n", ", "], "thinking": False, "seed": 0},
    "tools": ["*", "*", "@read_only"],
    "tool_descriptions": {"wait": " Rest.\n"},
    "frontend_tools": {"show": {"description": " Shows.\n", "parameters": {"type": "object"}}},
    "output_schema": {},
    "delegation": "persisted",
    "dynamic": {"allowed_models": ["a, b  c"], "max_agents": None},
    "as_child": {"on_failure": " "},
    "retry": {"on_status": [], "jitter": False, "max_delay": 0.1 + 0.2},
    "compaction": {},
    "extra": {"1": 1.0, "big": 10**30, "date": "2026-01-01", "none": None},
    "model_config": {"anything": [True]},
    "policy": {"subagents": {"max_depth": 1}},
}


def settings(person, agent):
    return person.opens(f"agents/{agent}", "agent-settings")


def as_yaml(person, agent):
    return person.opens(f"agents/{agent}/yaml", "agent-yaml")


def new_agent(person):
    return person.opens("agents/new", "agent-new")


def choices(form, name):
    """What a picker offers: each value with its description."""
    id = re.search(rf'name="{name}"[^>]* list="([^"]*)"', form.page)[1]
    options = re.search(rf'<datalist id="{id}">(.*?)</datalist>', form.page, re.DOTALL)[1]
    return dict(re.findall(r'value="([^"]*)">([^<]*)', options))


def keys_of(schema, above=""):
    for name, field in schema.model_fields.items():
        kinds = () if get_origin(field.annotation) is dict else (field.annotation, *get_args(field.annotation))
        group = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None)
        if group:
            yield from keys_of(group, f"{above}{name}.")
        if not group or field.default is None:
            yield above + (field.alias or name)


def test_empty_pages_lead_a_newcomer_to_a_run_that_is_labelled_as_scripted(admin, api, boss):
    assert "Add a model" in boss.reads("runs")
    boss.submits("vault/models/new?preset=scripted", name="rehearsal", script=EXAMPLE_SCRIPT, default="on")
    assert "Create an agent" in boss.reads("inbox")
    assert "first · rehearsal (scripted)" in boss.reads(new_agent(boss).is_accepted(name=" first "))
    agent = actions.list_agents(admin.tenant).get()
    assert Definition.model_validate(agent.definition) == Definition(name="first")
    run = boss.submits("runs/new", agent=agent.id, message="Hello")
    assert api.open_asks()[0]["question"] == "Shall I go ahead?"
    for path in (run, "runs", "inbox", "agents", "vault"):
        assert "Scripted" in boss.reads(path)


def test_every_setting_has_a_field(boss):
    assert new_agent(boss).values.keys() - {"csrfmiddlewaretoken", "once", "opened_by"} == set(keys_of(Definition))


@pytest.mark.parametrize("editor", [settings, as_yaml])
def test_saving_an_untouched_editor_changes_nothing(api, boss, editor):
    agent = api.agent("odd,  one", **UNUSUAL)
    before = api.get(f"/agents/{agent}")
    assert "Nothing has changed" in boss.sees(editor(boss, agent).is_accepted())
    assert api.get(f"/agents/{agent}") == before


def test_each_kind_of_field_is_read_as_people_type_it_and_the_rest_is_left_alone(api, boss):
    agent = api.agent("helper", **UNUSUAL)
    before = api.get(f"/agents/{agent}")
    typed = {
        "name": " aide ",
        "system_prompt": "Be\r\nbrief.",
        "model": "served-elsewhere",
        "max_steps": "1,000",
        "tools": "*,\r\n crm_* @read_only",
        "memory": True,
        "model_settings.stop_sequences": r'"\n\n", ", ", END',
        "model_settings.top_p": "0,50",
        "model_settings.seed": "",
        "model_settings.thinking": "true",
        "retry.on_status": "429, 503",
        "retry.max_delay": " ",
        "compaction": False,
        "output_schema": '{"type": "object"}',
        "dynamic.allowed_models": '"small, fast",, large',
    }
    settings(boss, agent).is_accepted(**typed)
    after = api.get(f"/agents/{agent}")
    assert {key: after[key] for key in after if after[key] != before[key] and key != "updated_at"} == {
        "version": 2,
        "name": "aide",
        "system_prompt": "Be\nbrief.",
        "model": "served-elsewhere",
        "max_steps": 1000,
        "tools": ["*", "crm_*", "@read_only"],
        "memory": True,
        "model_settings": before["model_settings"]
        | {"top_p": 0.5, "seed": None, "thinking": True, "stop_sequences": ["\n\n", ", ", "END"]},
        "retry": before["retry"] | {"on_status": [429, 503], "max_delay": 30},
        "compaction": None,
        "output_schema": {"type": "object"},
        "dynamic": before["dynamic"] | {"allowed_models": ["small, fast", "large"]},
    }
    settings(boss, agent).is_accepted(
        **{"compaction": True, "compaction.tail_tokens": "500", "dynamic.max_agents": "3"}
    )
    settings(boss, agent).is_accepted(**{"dynamic.max_agents": "", "retry.on_status": "none", "tools": "*"})
    after = api.get(f"/agents/{agent}")
    assert (after["compaction"]["tail_tokens"], after["dynamic"]["max_agents"]) == (500, None)
    assert after["retry"]["on_status"] == []


def test_a_refused_form_marks_the_field_and_keeps_what_was_typed(admin, agent, boss):
    for typed, field, cause in [
        ({"name": "helper"}, "name", "already called"),
        ({"name": " "}, "name", "Name must be 1 to 100"),
        ({"max_steps": "many"}, "max_steps", "'many' is not a number"),
        ({"model_settings.temperature": "3"}, "model_settings.temperature", "must be at most 2"),
        ({"tools": "wait, a/b"}, "tools", "a/b must be a tool's name"),
        ({"extra": "{"}, "extra", "must be valid JSON"),
        ({"extra": "[" * 65 + "]" * 65}, "extra", "HANDRAIL_MAX_JSON_DEPTH=64"),
        ({"tools": "wait", "memory": True}, "memory", "needs memory_recall"),
        ({"compaction.start_at": "0.5"}, "compaction", "Turn this on"),
    ]:
        form = new_agent(boss).is_refused(**{"name": "new", "system_prompt": "A long prompt"} | typed)
        assert (form.invalid, form.values["system_prompt"]) == ([field], "A long prompt")
        assert typed.items() <= form.values.items()
        assert cause in form.text
    assert actions.list_agents(admin.tenant).count() == 1


def test_yaml_replaces_the_definition_and_names_what_is_wrong(api, boss):
    agent = api.agent("helper", max_steps=7, policy={"subagents": {"max_depth": 1}})
    assert "max_steps: 7" in as_yaml(boss, agent).values["yaml"]
    for text, cause in [
        ("name: a\nname: b", "Line 2"),
        ("name: a\nmax_step: 2", "Did you mean 'max_steps'"),
        ("- a", "keys with values"),
        ("name: a\npolicy: {}", "edit it on the Policy tab"),
    ]:
        form = as_yaml(boss, agent).is_refused(yaml=text)
        assert cause in form.text
        assert form.values["yaml"] == text
    as_yaml(boss, agent).is_accepted(yaml="name: helper\ninstructions: |\n  Be brief.\n")
    saved = api.get(f"/agents/{agent}")
    assert (saved["system_prompt"], saved["max_steps"]) == ("Be brief.\n", 50)
    assert saved["policy"]["subagents"]["max_depth"] == 1


def test_yaml_keeps_the_retries_of_a_served_agent(api, boss):
    agent = api.agent(model="agent:served", retry={"max_retries": 3})
    form = as_yaml(boss, agent)
    form.is_accepted(yaml=f"{form.values['yaml']}max_steps: 9")
    assert api.get(f"/agents/{agent}")["retry"]["max_retries"] == 3


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_edits_in_settings_in_yaml_and_by_rest_all_survive(api, boss, order):
    agent = api.agent(tools=["wait", "status"], extra={"kept": 1})
    fields, text = settings(boss, agent), as_yaml(boss, agent)
    typed = {"model_settings.temperature": "0.3", "tools": "wait, status, send", "extra": '{"kept": 1, "fields": 2}'}
    written = text.values["yaml"].replace("- status", "- finish").replace("kept: 1", "kept: 1\n  yaml: 3")
    edits = [
        lambda: fields.is_accepted(**typed),
        lambda: text.is_accepted(yaml=f"{written}model_settings:\n  max_tokens: 500\n"),
        lambda: api.put(f"/agents/{agent}", model_settings={"seed": 7}, system_prompt="Theirs"),
    ]
    for index in order:
        edits[index]()
    saved = api.get(f"/agents/{agent}")
    assert [saved["model_settings"][key] for key in ("temperature", "max_tokens", "seed")] == [0.3, 500, 7]
    assert (sorted(saved["tools"]), saved["system_prompt"]) == (["finish", "send", "wait"], "Theirs")
    assert saved["extra"] == {"kept": 1, "fields": 2, "yaml": 3}


def test_a_clash_in_settings_shows_both_sides_until_it_is_saved(api, agent, boss):
    form, key = settings(boss, agent), "model_settings.temperature"
    api.put(f"/agents/{agent}", model_settings={"temperature": 0.9}, description="Theirs")
    form = form.is_refused(409, **{key: "0.3"})
    assert (form.values[key], form.clashes, form.values["description"]) == ("0.3", ["0.9"], "Theirs")
    assert re.findall(r'id="(fold-\d)" class="fold" open', form.page) == ["fold-2"]
    form = form.is_refused(max_steps="many")
    assert form.clashes == ["0.9"]
    form.is_accepted(max_steps="9")
    saved = api.get(f"/agents/{agent}")
    assert (saved["model_settings"]["temperature"], saved["description"], saved["max_steps"]) == (0.3, "Theirs", 9)


def test_a_clash_in_yaml_shows_only_the_settings_that_clash_until_it_is_saved(api, agent, boss):
    form = as_yaml(boss, agent)
    api.put(f"/agents/{agent}", model_settings={"temperature": 0.9, "seed": 7})
    form = form.is_refused(409, yaml=f"{form.values['yaml']}model_settings: {{temperature: 0.3}}")
    merged = form.values["yaml"]
    assert "temperature: 0.3\n  seed: 7" in merged
    assert form.clashes == ["model_settings:\n  temperature: 0.9\n"]
    form = form.is_refused(yaml=f"{merged}max_steps: many")
    assert form.clashes == ["model_settings:\n  temperature: 0.9\n"]
    form.is_accepted(yaml=merged)
    saved = api.get(f"/agents/{agent}")["model_settings"]
    assert (saved["temperature"], saved["seed"]) == (0.3, 7)


def test_text_that_could_not_be_read_is_still_merged_once_it_is_corrected(api, agent, boss):
    fields, text = settings(boss, agent), as_yaml(boss, agent)
    written = text.values["yaml"]
    api.put(f"/agents/{agent}", system_prompt="Theirs", extra={"theirs": 1})
    text.is_refused(yaml=f"{written}max_steps: [").is_accepted(yaml=f"{written}max_steps: 9")
    fields.is_refused(extra="{").is_accepted(extra='{"mine": 2}')
    saved = api.get(f"/agents/{agent}")
    assert (saved["system_prompt"], saved["max_steps"], saved["extra"]) == ("Theirs", 9, {"theirs": 1, "mine": 2})


def test_edits_that_contradict_each_other_are_shown_together_with_the_reason(api, agent, boss):
    form = as_yaml(boss, agent)
    api.put(f"/agents/{agent}", tools=["wait"])
    form = form.is_refused(yaml=f"{form.values['yaml']}memory: true")
    assert "Memory needs memory_recall among the agent's tools. Add memory_* to them." in form.text
    assert "retry" not in form.values["yaml"]
    form.is_accepted(yaml=form.values["yaml"].replace("- wait", "- wait\n  - memory_*"))
    assert api.get(f"/agents/{agent}")["memory"]


def test_a_version_that_is_saved_during_a_save_is_not_undone(api, admin, agent, boss, monkeypatch):
    form, update = as_yaml(boss, agent), actions.update_agent

    def update_second(*arguments, **options):
        monkeypatch.setattr(actions, "update_agent", update)
        update(admin, agent, {"system_prompt": "Theirs"})
        return update(*arguments, **options)

    monkeypatch.setattr(actions, "update_agent", update_second)
    form = form.is_refused(409, yaml=f"{form.values['yaml']}max_steps: 9")
    assert "Save again" in form.text
    form.is_accepted()
    saved = api.get(f"/agents/{agent}")
    assert (saved["system_prompt"], saved["max_steps"]) == ("Theirs", 9)


def test_tools_skills_and_models_are_offered_with_their_descriptions(admin, boss, connect):
    connect(tools=[tool("refund", description="Pays <b>back</b>")])
    vault_models.create_model(admin, {"name": "only", "provider": "scripted"})
    Skill.objects.create(tenant=admin.tenant, name="tone", description="How we write", file_count=1, size=1)
    form = new_agent(boss)
    tools = choices(form, "tools")
    assert list(tools)[:4] == ["*", "@read_only", "@side_effect", "refund"]
    assert tools["refund"] == "Pays &lt;b&gt;back&lt;/b&gt;"
    assert {"launch_agent", "web_fetch"} <= tools.keys()
    assert choices(form, "dynamic.allowed_tools") == tools
    assert choices(form, "skills")["tone"] == "How we write"
    assert choices(form, "model") == choices(form, "dynamic.allowed_models") == {"only": "Scripted"}


def test_versions_show_their_differences_and_one_is_rolled_back_to(api, boss, viewer):
    agent = api.agent("helper", system_prompt="Be kind.\nBe <brief>.\n")
    path = f"agents/{agent}/versions"
    settings(boss, agent).is_accepted(system_prompt="Be kind.\nBe <thorough>.\n", compaction=True)
    page = viewer.sees(path)
    assert "v2 system_prompt, compaction Current" in page_text(page)
    assert re.search(r"<del[^>]*>\s*Be &lt;<b>brief</b>", page)
    assert re.search(r"<del[^>]*>compaction", viewer.sees(f"{path}?version=1&against=current"))
    viewer.is_refused(f"{path}/1/roll-back", 403)
    assert "Not rolled back" in boss.sees(boss.submits(f"{path}/1/roll-back", version=1))
    assert "as version 3" in boss.sees(boss.submits(f"{path}/1/roll-back", version=2))
    third, _, first = api.get(f"/agents/{agent}/versions")
    assert third["definition"] == first["definition"]
    boss.is_refused(f"{path}/4/roll-back", 404)


def test_a_chat_keeps_its_history_shows_its_ask_and_outlasts_a_save(model, agent, boss, viewer):
    send = f"agents/{agent}/chat?{CHAT}"
    viewer.is_refused(send, 403, message="Hello")
    here = boss.submits(send, message="Hello", once="abc")
    assert boss.submits(send, message="Hello", once="abc") == here
    model.calls(call("ask_human", question="Which colour?"))
    assert "My next thought" in boss.is_refused(send, 409, message="My next thought")
    ask = re.search(r'action="([^"]*/inbox/\d+)[?"]', boss.sees(here))[1]
    boss.submits(ask, text="Teal")
    model.finishes("Teal it is.")
    assert boss.submits(here, system_prompt="Be brief.") == here
    boss.submits(send, message="And then?")
    task = model.request()
    assert "Be brief." in task["system_prompt"]
    assert task["messages"][0]["content"] == "Hello"
    assert re.search(r"v1 .*Hello.*Teal it is\..* v2 .*And then\?", boss.reads(f"agents/{agent}/versions?{CHAT}"))
    assert "Hello" not in boss.reads(f"agents/{agent}")


def test_the_list_gives_the_failure_rate_of_an_agents_latest_runs(api, model, agent, boss, monkeypatch, pass_time):
    api.agent("unused")
    for fails in (True, True, False):
        api.send(agent)
        model.fail(model.request(), "No.", status_code=400) if fails else model.finishes()
    assert re.search(r"helper .* 67% failed of 3 Unpriced .* unused .* No finished runs \$0.00", boss.reads("agents"))
    monkeypatch.setattr(agent_stats, "MAX_RUNS", 2)
    assert "50% failed of 2" in boss.reads("agents")
    assert "helper" not in boss.reads("agents?q=UNUS")
    pass_time(8 * 86_400)
    assert "% failed" not in boss.reads("agents")


def test_the_list_gives_what_an_agent_cost_lately(api, viewer, pass_time):
    with MockProvider(lambda request: Reply("Hi", input_tokens=1000, output_tokens=500)) as provider:
        prices = {"input_usd_per_mtok": "100", "output_usd_per_mtok": "300"}
        api.post(
            "/models", name="dear", provider=PRESETS["vllm"].provider, model_id="m", base_url=provider.url, **prices
        )
        api.reaches(api.send(api.agent(model="dear")), "completed")
    assert "0% failed of 1 $0.25" in viewer.reads("agents")
    pass_time(8 * 86_400)
    assert "$0.25" not in viewer.reads("agents")


def test_only_an_admin_of_its_tenant_removes_an_agent(agent, boss, operator, outsider):
    operator.is_refused(f"agents/{agent}/remove", 403)
    Person(outsider, "admin").is_refused(f"agents/{agent}/remove", 404)
    assert "No agents yet" in boss.reads(boss.submits(f"agents/{agent}/remove"))
    boss.is_refused(f"agents/{agent}", 404, description="Too late")


def test_a_removed_agent_can_be_read_and_offers_nothing_that_would_be_refused(api, agent, boss):
    api.put(f"/agents/{agent}", description="Second")
    api.delete(f"/agents/{agent}")
    for tab in ("", "/yaml", "/versions?version=1", "/memories"):
        main = re.search(r"<main.*</main>", boss.sees(f"agents/{agent}{tab}"), re.DOTALL)[0]
        assert "This agent was removed" in main
        assert not re.findall(r'<button(?![^>]*(?:type="button"|disabled))[^>]*>', main)
        assert not re.findall(r'<(?:input|textarea|select)(?![^>]*(?:"hidden"|"search"|disabled|readonly))[^>]*>', main)
        for link in set(re.findall(r'<a [^>]*href="(/[^"#]*)', main)):
            boss.sees(html.unescape(link))


def test_a_new_agent_starts_with_a_model_and_is_warned_of_unknown_tools_and_skills(admin, boss):
    vault_models.create_model(admin, {"name": "only", "provider": "scripted"})
    form = new_agent(boss)
    assert form.values["model"] == "only"
    page = boss.reads(form.is_accepted(name="typo", tools="wiat, sk*", skills="tone"))
    assert "No known tool matches wiat . Did you mean 'wait'? No skill is called tone" in page
    assert actions.list_agents(admin.tenant).get().definition["model"] == "only"


def test_an_agents_page_says_how_to_connect_a_program_until_the_agent_is_removed(api, agent, operator):
    name = api.get(f"/agents/{agent}")["name"]
    assert f"Base URL {api.url}/openai/v1 Copy Model {name} Copy" in operator.reads(f"agents/{agent}")
    api.delete(f"/agents/{agent}")
    assert "/openai/v1" not in operator.reads(f"agents/{agent}")
