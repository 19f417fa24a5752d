"""Applying and exporting agent files."""

import copy
import json
from pathlib import Path

import jsonschema_rs
import pytest
from pydantic import BaseModel

from handrail import Client
from handrail_server.agents.files.reader import read_files
from handrail_server.agents.files.schema import FiledAgent, json_schema
from handrail_server.agents.yaml_text import write_yaml
from handrail_server.tenants.models import AuditEntry, Tenant
from handrail_server.tenants.vault.schema import WrittenModel

RULE = {"tool": "refund*", "except": ["refund_preview"], "verdict": "ask", "after_calls": 2, "when_lost": "fail"}
RULE |= {
    "when": [{"arg": "amount", "op": ">", "value": 100}],
    "approvers": ["admin"],
    "expires_after": 9,
    "valid_for": 8,
    "total": {"of": "amount", "per": ["1", "@user"], "within": 60, "over": "12345678901234567890.01"},
    "after": ["@hook", "refund*"],
    "describe": "{amount}: # back",
    "exclude_requester": True,
}
LIMITS = {"max_requests": 1, "max_tool_calls": 2, "max_tokens": 3, "max_cost_usd": "0.1", "on_limit": "ask"}
SUBAGENTS = {"mode": "allowlist", "allowed_agents": ["no", "1.10"], "allow_list_agents": False, "max_depth": 2}
EVERYTHING = {
    "policy": {"otherwise": "deny", "subagents": {"max_depth": 3}},
    "models": [
        {
            "name": "big",
            "provider": "openai-compatible",
            "model_id": "m",
            "base_url": "https://models.example.com/v1",
            "api": "responses",
            "credential": "key",
            "context_tokens": 9000,
            "output_tokens": 900,
            "input_usd_per_mtok": "0.15",
            "output_usd_per_mtok": "2",
            "cache_read_usd_per_mtok": "0.015",
            "cache_write_usd_per_mtok": "0.2",
            "max_concurrency": 3,
            "reads": ["images", "pdfs"],
            "fallbacks": ["play"],
            "default": True,
        },
        {
            "name": "on-azure",
            "provider": "azure",
            "model_id": "gpt-4o",
            "base_url": "https://acme.openai.azure.com",
            "deployment": "prod",
            "api_version": "2024-10-21",
        },
        {"name": "on-vertex", "provider": "vertex", "model_id": "gemini", "region": "eu", "project": "123456"},
        {"name": "play", "provider": "scripted", "script": [{"steps": [{"say": "yes"}]}]},
    ],
    "skills": [
        {
            "name": "tone",
            "files": {"SKILL.md": "---\r\nname: tone\r\ndescription: d\r\n---\r\nKind. ", "a.png": {"base64": "iQA="}},
        }
    ],
    "agents": [
        {
            "name": "1.10",
            "description": "null",
            "system_prompt": "  Indented\n\ttabs: \u2028 # and\ntrailing  \n\n",
            "model": "big",
            "model_settings": {
                "max_tokens": 5,
                "temperature": 0,
                "top_p": 0.5,
                "seed": 0,
                "stop_sequences": ["\n"],
                "timeout": 1e-7,
                "presence_penalty": 1,
                "frequency_penalty": -1,
                "parallel_tool_calls": False,
                "cache": False,
                "thinking": False,
            },
            "max_steps": 7,
            "tools": ["*", "@read_only"],
            "tool_descriptions": {"wait": "~"},
            "frontend_tools": {"show": {"description": "no", "parameters": {"type": "object", "required": ["1"]}}},
            "side_effects": "parallel",
            "output_schema": {"type": "object", "properties": {"on": {"const": None}}},
            "delegation": "persisted",
            "dynamic": {"allowed_models": ["play"], "allowed_tools": ["wait"], "max_agents": None},
            "children": {
                "at_turn_end": "cancel",
                "max_result_chars": 9,
                "contain_errors": False,
                "cancel_grace_seconds": 0,
            },
            "as_child": {
                "completion": "finish",
                "preferred_mode": "sync",
                "max_questions": 0,
                "ask_timeout_seconds": 9,
            },
            "retry": {
                "max_retries": 0,
                "initial_delay": 0,
                "multiplier": 3,
                "max_delay": 4,
                "jitter": False,
                "on_status": [],
            },
            "compaction": {"start_at": 0.5, "tail_tokens": 0, "summary_tokens": 64},
            "skills": ["tone"],
            "memory": True,
            "web": True,
            "questions_for": "staff",
            "extra": {"1": True, "z": [1.0, "1.0", None]},
            "model_config": {"theirs": 1},
            "policy": {
                "rules": [RULE],
                "otherwise": "ask",
                "limits": LIMITS,
                "user_budget": {"max_usd": "0.5", "within": 60},
                "subagents": SUBAGENTS,
            },
        },
        {
            "name": "no",
            "compaction": {},
            "as_child": {"can_ask_parent": False, "on_failure": "off"},
            "policy": {"subagents": {"child_humans": "never"}},
            "worker": {"policy": {"otherwise": "deny"}},
        },
    ],
}


def settings_of(schema, at=()):
    for name, field in schema.model_fields.items():
        inner = [kind for kind in getattr(field.annotation, "__args__", (field.annotation,)) if isinstance(kind, type)]
        group = next((kind for kind in inner if issubclass(kind, BaseModel)), None)
        is_collection = "list[" in str(field.annotation) or "dict[" in str(field.annotation)
        yield from settings_of(group, (*at, name)) if group and not is_collection else [(*at, field.alias or name)]


def places_in(data, at=()):
    for key, value in data.items():
        yield (*at, key)
        if isinstance(value, dict):
            yield from places_in(value, (*at, key))


def stored(actor):
    return Tenant.objects.get(id=actor.tenant.id).config_version, AuditEntry.objects.filter(tenant=actor.tenant).count()


def actions(reply):
    return {change["name"]: change["action"] for change in reply["changes"]}


@pytest.mark.parametrize(("schema", "key"), [(FiledAgent, "agents"), (WrittenModel, "models")])
def test_the_round_trip_below_sets_every_setting(schema, key):
    assert set(settings_of(schema)) <= {place for entry in EVERYTHING[key] for place in places_in(entry)}


@pytest.mark.parametrize(("name", "write"), [("all.yaml", write_yaml), ("all.json", json.dumps)])
def test_a_round_trip_loses_no_setting_and_shows_no_secret(api, api_as, connect, outsider, tmp_path, name, write):
    other = api_as(outsider)
    for each in (api, other):
        each.post("/credentials", name="key", secret="sk-the-secret")
    connect(tools=[{"name": "refund"}, {"name": "refund_preview"}])
    with Client(api.url, api.key) as client:
        [warning] = client.apply(EVERYTHING).warnings
        assert "The model 'big' ignores `seed`" in warning
        exported = client.export()
    assert exported == EVERYTHING
    assert "sk-the-secret" not in json.dumps(exported)
    jsonschema_rs.validate(other.get("/agent-file.schema.json"), exported)

    (tmp_path / name).write_text(write(exported))
    other.post("/apply", **read_files([tmp_path / name]).data)
    assert json.dumps(other.get("/export")) == json.dumps(exported)


def test_a_dry_run_shows_the_difference_and_neither_it_nor_a_repeat_stores_anything(api, admin):
    api.post("/apply", agents=[{"name": "a", "max_steps": 5, "memory": True, "policy": {"otherwise": "ask"}}])
    before = stored(admin)
    changed = {"agents": [{"name": "a", "max_steps": 6}, {"name": "b"}]}
    reply = api.post("/apply", dry_run=True, **changed)
    assert actions(reply) == {"a": "update", "b": "create"}
    differing = [line for line in reply["changes"][0]["diff"].splitlines() if line[0] in "+-"]
    assert differing == ["-max_steps: 5", "-memory: true", "+max_steps: 6"]
    assert stored(admin) == before

    api.post("/apply", **changed)
    after = stored(admin)
    assert actions(api.post("/apply", **changed)) == {"a": "unchanged", "b": "unchanged"}
    assert stored(admin) == after
    assert api.get("/export")["agents"][0] == {"name": "a", "max_steps": 6, "policy": {"otherwise": "ask"}}


def test_all_faults_come_at_once_and_nothing_is_stored(api, admin):
    before = stored(admin)
    error = api.post(
        "/apply",
        422,
        agent=[],
        models=[{"name": "m", "provider": "openai", "model_id": "x", "credential": "absent"}],
        skills=[{"path": "/etc"}],
        agents=[{"name": "fine"}, {"name": "a", "max_step": 1}, {"name": "fine"}, "b"],
    )["error"]
    assert set(error) == {
        "agent",
        "models.0.credential",
        "skills.0.path",
        "agents.1.max_step",
        "agents.2.name",
        "agents.3",
    }
    assert stored(admin) == before


def test_policies_are_checked_together_in_their_final_state(api):
    never = {"subagents": {"mode": "allowlist", "allowed_agents": ["child"], "child_humans": "never"}}
    api.post("/apply", agents=[{"name": "parent", "policy": never}, {"name": "child"}])
    asking = {"name": "child", "policy": {"otherwise": "ask"}}
    assert list(api.post("/apply", 422, agents=[asking])["error"]) == ["agents.0.policy.rules"]
    escalating = copy.deepcopy(never)
    del escalating["subagents"]["child_humans"]
    assert set(actions(api.post("/apply", agents=[asking, {"name": "parent", "policy": escalating}])).values()) == {
        "update"
    }


def test_a_tool_that_no_worker_has_declared_gets_a_warning(api, connect):
    connect(tools=[{"name": "add_note"}])
    agent = {"name": "clerk", "tools": ["add_note", "add_notes", "ask_human", "web_fetch", "add_*", "@read_only"]}
    (warning,) = api.post("/apply", agents=[agent], dry_run=True)["warnings"]
    assert warning == "'clerk': No known tool matches `add_notes`. Did you mean 'add_note'?"


def test_a_model_that_stops_being_the_default_is_among_the_changes(api):
    api.post("/apply", models=[{"name": "old", "provider": "scripted", "default": True}])
    reply = api.post("/apply", models=[{"name": "new", "provider": "scripted", "default": True}])
    assert actions(reply) == {"new": "create", "old": "update"}


def test_a_subagents_file_is_read_key_by_key(api):
    api.post("/models", name="mini", provider="openai", model_id="gpt-4.1-mini")
    meaningless = {"typical_complexity": "simple", "typically_needs_context": True, "context_files": ["a"]}
    meaningless |= {"contain_errors": False, "max_retrys": 1}
    spec = {"name": "r", "description": "d", "instructions": "i", "model": "openai:gpt-4.1-mini", "extra": {"a": 1}}
    spec |= {"can_ask_questions": True, "max_questions": 2, "preferred_mode": "async", "on_failure": "Go on."}
    spec |= {"max_retries": 5, "retry_initial_delay": 2, "retry_max_delay": 9, "retry_backoff_multiplier": 3}
    spec |= {"retry_jitter": False, "agent_kwargs": {"model_settings": {"temperature": 0.5, "top_k": 3}, "retries": 2}}
    warnings = api.post(
        "/apply", subagents=[spec | meaningless, {"name": "s", "preferred_mode": "auto", "model": None}]
    )
    assert {text.split()[1] for text in warnings["warnings"]} == {
        *meaningless,
        "agent_kwargs.retries",
        "agent_kwargs.model_settings.top_k",
    }
    assert api.get("/export")["agents"] == [
        {
            "name": "r",
            "description": "d",
            "system_prompt": "i",
            "model": "mini",
            "extra": {"a": 1},
            "policy": {},
            "model_settings": {"temperature": 0.5},
            "as_child": {"preferred_mode": "background", "max_questions": 2, "on_failure": "Go on."},
            "retry": {"max_retries": 5, "initial_delay": 2, "multiplier": 3, "max_delay": 9, "jitter": False},
        },
        {"name": "s", "policy": {}},
    ]
    assert list(api.post("/apply", 422, subagents=[{"name": "t", "max_retries": -1}])["error"]) == [
        "subagents.0.max_retries"
    ]


def test_the_published_schema_is_current():
    published = Path(__file__).parents[2] / "docs/agent-file.schema.json"
    assert json.loads(published.read_text()) == json_schema(), "Run: handrail schema > docs/agent-file.schema.json"
