"""The pages of the vault's models and credentials."""

import html
import re

import pytest

from handrail_server.dashboard.model_presets import PRESETS, preset_of
from handrail_server.tenants.base.encryption import decrypt
from handrail_server.tenants.vault import credentials, vault_models, web_search
from tests.dashboard.pages.form_filler import FormFiller
from tests.dashboard.pages.people import invalid_fields
from tests.support.provider import HttpError, MockProvider

KEY = "not-a-real-key-0123456789"
NEW = "vault/models/new?preset="


@pytest.mark.parametrize("name", [name for name in PRESETS if name != "scripted"])
def test_each_preset_stores_a_model_with_its_key(admin, boss, name):
    preset = PRESETS[name]
    assert f'value="{preset.base_url}"' in boss.sees(NEW + name)
    url = preset.base_url or ("https://models.example.com" if preset.needs_url else "")
    boss.submits(NEW + name, name=name, model_id="some-model", base_url=url, key=KEY, context_tokens="8,192")
    model = vault_models.list_models(admin.tenant).get()
    assert (model.provider, decrypt(model.credential.sealed_secret)) == (preset.provider, KEY)
    assert preset_of(model) == name
    assert KEY not in boss.sees("vault") + boss.sees(f"vault/models/{model.id}")


def test_a_refused_model_stores_no_key_and_echoes_none(admin, boss):
    vault_models.create_model(admin, {"name": "taken", "provider": "scripted"})
    page = boss.is_refused(f"{NEW}openai", name="taken", model_id="my-model", key=KEY)
    assert invalid_fields(page) == ["name"]
    assert "my-model" in page
    assert KEY not in page
    assert not credentials.list_credentials(admin).exists()
    for url in (f"https://me:{KEY}@models.example.com/v1", f"https://models.example.com/v1?key={KEY}"):
        page = boss.is_refused(f"{NEW}vllm", name="mine", model_id="my-model", base_url=url)
        assert 'value="https://models.example.com/v1"' in page
        assert KEY not in page


@pytest.mark.parametrize(
    ("preset", "form", "field"),
    [
        ("openai", {}, "key"),
        ("openai", {"key": "two\nlines"}, "key"),
        ("openai", {"key": KEY, "credential": "stored"}, "credential"),
        ("vllm", {"base_url": "ftp://models"}, "base_url"),
        ("ollama", {"base_url": "http://localhost:11434/v1"}, "context_tokens"),
        ("scripted", {"max_concurrency": "2.5"}, "max_concurrency"),
        ("scripted", {"input_usd_per_mtok": "-1", "output_usd_per_mtok": "1"}, "input_usd_per_mtok"),
        ("scripted", {"input_usd_per_mtok": "1"}, "output_usd_per_mtok"),
        ("scripted", {"script": "[{"}, "script"),
        ("scripted", {"script": '[{"steps": [{"sai": "Hi"}]}]'}, "script"),
    ],
)
def test_the_wrong_field_of_a_model_is_marked(admin, boss, preset, form, field):
    credentials.create_credential(admin, "stored", KEY)
    assert invalid_fields(boss.is_refused(NEW + preset, name="mine", model_id="some-model", **form)) == [field]


def test_a_model_with_a_stored_key_is_tested_made_default_and_deleted(node, admin, boss, viewer):
    credential = credentials.create_credential(admin, "shared-key", KEY)
    with MockProvider(lambda request: "Ready.") as provider:
        boss.submits(f"{NEW}vllm", name="local", model_id="small", base_url=provider.url, credential="shared-key")
        path = f"vault/models/{vault_models.list_models(admin.tenant).get().id}"
        assert "local answered: Ready." in boss.sees(boss.submits(f"{path}/test"))
        assert provider.requests[0].key == KEY
        provider.respond = lambda request: HttpError(401, "No such key")
        assert "No such key" in boss.client.post(boss.url(f"{path}/test"), headers={"hx-request": "true"}).text
    assert "local Default" in boss.reads(boss.submits(f"{path}/default"))
    assert "shared-key" not in viewer.sees("vault")
    assert "These models use the credential" in boss.sees(boss.submits(f"vault/credentials/{credential.id}/delete"))
    assert "No models yet" in boss.reads(boss.submits(f"{path}/delete"))
    assert "shared-key" not in boss.sees(boss.submits(f"vault/credentials/{credential.id}/delete"))


def filled_in(page):
    """What the page's form would send untouched."""
    inputs = re.findall(r'<input type="text" value="([^"]*)"\s+id="[^"]*" name="(\w+)"', page)
    texts = re.findall(r'<textarea[^>]* name="(\w+)"[^>]*>\n(.*?)</textarea>', page, re.DOTALL)
    picked = [("credential", name) for name in re.findall(r'<option value="([^"]+)" selected', page)]
    return {name: html.unescape(value) for name, value in [*(each[::-1] for each in inputs), *texts, *picked]}


def test_an_edit_changes_what_was_typed_and_the_vault_says_what_holds(admin, boss, viewer):
    boss.submits(f"{NEW}anthropic", name="sonnet", model_id="claude-sonnet-5", key=KEY)
    path = f"vault/models/{vault_models.list_models(admin.tenant).get().id}"
    assert re.search(
        r"32,000 From the catalogue Per million tokens \$\S+ in, \$\S+ out From the catalogue", viewer.reads("vault")
    )
    typed = {
        "output_tokens": "8,000",
        "input_usd_per_mtok": "0,50",
        "output_usd_per_mtok": "$5",
        "max_concurrency": "3",
    }
    boss.submits(path, **filled_in(boss.sees(path)) | typed)
    boss.submits(path, **filled_in(boss.sees(path)) | {"key": f"{KEY}-2"})
    assert "8,000 Set here Per million tokens $0.50 in, $5.00 out Set here Calls at once 3" in viewer.reads("vault")
    assert decrypt(vault_models.list_models(admin.tenant).get().credential.sealed_secret) == f"{KEY}-2"
    moved = filled_in(boss.sees(path)) | {"base_url": "https://elsewhere.example.com"}
    assert invalid_fields(boss.is_refused(path, **moved)) == ["credential"]
    viewer.is_refused(path, 403, **moved)

    boss.submits(f"{path}?preset=scripted", **filled_in(boss.sees(f"{path}?preset=scripted")))
    boss.submits(path, **filled_in(boss.sees(path).replace("Shall I go ahead?", "Ready?")))
    model = vault_models.list_models(admin.tenant).get()
    assert (model.provider, model.credential, model.input_usd_per_mtok) == ("scripted", None, "0")
    assert model.script[0]["steps"][0]["calls"][0]["arguments"] == {"question": "Ready?"}


def test_the_api_is_chosen_on_the_form_and_cleared_with_a_provider_that_has_only_one(admin, boss):
    boss.submits(f"{NEW}openai", name="pro", model_id="my-deployment", key=KEY, api="responses")
    model = vault_models.list_models(admin.tenant).get()
    path = f"vault/models/{model.id}"
    assert (model.api, '<option value="responses" selected' in boss.sees(path)) == ("responses", True)

    other = f"{path}?preset=anthropic"
    assert 'name="api"' not in boss.sees(other)
    boss.submits(other, **filled_in(boss.sees(other)) | {"model_id": "claude-sonnet-5", "key": f"{KEY}-2"})
    assert vault_models.list_models(admin.tenant).get().api is None


def test_a_credential_is_added_used_and_rotated_and_never_shown(api, admin, outsider, boss, operator):
    boss.submits("vault/credentials/new", name=" shared ", secret=KEY)
    refusal = boss.is_refused("vault/credentials/new", name="shared", secret=KEY)
    assert invalid_fields(refusal) == ["name"]
    assert "Nothing uses it" in boss.reads("vault")
    path = f"vault/credentials/{credentials.list_credentials(admin).get().id}"
    with MockProvider(lambda request: "Ready.") as provider:
        boss.submits(f"{NEW}vllm", name="local", model_id="small", base_url=provider.url, credential="shared")
        web_search.save_search(admin, {"provider": "searxng", "url": provider.url, "credential": "shared"})
        assert re.search("No model call yet .* Used by Model local Web search", boss.reads("vault"))
        boss.submits(path, name="shared", secret=f"{KEY}-2")
        boss.submits(path, name="renamed", secret="")
        api.reaches(api.send(api.agent(model="local")), "completed")
        assert provider.requests[-1].key == f"{KEY}-2"
    assert re.search("renamed .* Last model call today", boss.reads("vault"))
    assert KEY not in refusal + boss.sees("vault") + boss.sees(path) + boss.is_refused(path, name="x", secret=f"{KEY}é")
    operator.is_refused(path, 403, name="mine", secret=KEY)
    foreign = credentials.create_credential(outsider, "theirs", KEY)
    boss.is_refused(f"vault/credentials/{foreign.id}", 404, name="mine", secret=KEY)


def test_every_error_of_a_model_is_marked_at_once(admin, boss):
    vault_models.create_model(admin, {"name": "taken", "provider": "scripted"})
    typed = {"base_url": "ftp://x", "key": "two\nlines", "context_tokens": "lots", "input_usd_per_mtok": "1"}
    page = boss.is_refused(f"{NEW}vllm", name="taken", max_concurrency="0", **typed)
    wrong = ["name", "model_id", "base_url", "key", "context_tokens", "output_usd_per_mtok", "max_concurrency"]
    assert invalid_fields(page) == wrong


def test_an_edit_of_a_model_undoes_nothing_that_was_saved_meanwhile(admin, boss):
    model = vault_models.create_model(
        admin, {"name": "mine", "provider": "openai-compatible", "model_id": "a", "base_url": "http://127.0.0.1:1/v1"}
    )
    form = FormFiller(boss, f"vault/models/{model.id}")
    vault_models.update_model(admin, model.id, {"model_id": "theirs", "max_concurrency": 3, "default": True})
    form = form.send(409, max_concurrency="5", output_tokens="100")
    assert (form.marked, "They changed this to 3." in form.text) == (["max_concurrency"], True)
    assert vault_models.get_model(admin.tenant, model.id).output_tokens is None
    form.send(302)
    saved = vault_models.get_model(admin.tenant, model.id)
    assert (saved.model_id, saved.is_default, saved.max_concurrency, saved.output_tokens) == ("theirs", True, 5, 100)
