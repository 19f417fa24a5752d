import pytest

from dashboard.views.presets import PRESETS
from tenants import vault
from tenants.sealing import unseal
from tests.dashboard.pages.people import marked
from tests.support.provider import HttpError, MockProvider

KEY = "not-a-real-key-0123456789"
NEW = "vault/models/new?preset="


@pytest.mark.parametrize("name", [name for name in PRESETS if name != "scripted"])
def test_each_preset_stores_a_model_with_its_key(admin, boss, name):
    preset = PRESETS[name]
    assert f'value="{preset.base_url}"' in boss.sees(NEW + name)
    boss.submits(NEW + name, name=name, model_id="some-model", base_url=preset.base_url, key=KEY)
    model = vault.list_models(admin.tenant).get()
    assert (model.provider, unseal(model.credential.sealed_secret)) == (preset.provider, KEY)
    assert KEY not in boss.sees("vault")


def test_a_refused_model_stores_no_key_and_echoes_none(admin, boss):
    vault.create_model(admin, {"name": "taken", "provider": "scripted"})
    page = boss.is_refused(f"{NEW}openai", name="taken", model_id="my-model", key=KEY)
    assert marked(page) == ["name"]
    assert "my-model" in page
    assert KEY not in page
    assert not vault.list_credentials(admin).exists()


@pytest.mark.parametrize(
    ("preset", "form", "field"),
    [
        ("openai", {}, "key"),
        ("openai", {"key": "two\nlines"}, "key"),
        ("openai", {"key": KEY, "credential": "stored"}, "credential"),
        ("vllm", {"base_url": "ftp://models"}, "base_url"),
        ("scripted", {"script": "[{"}, "script"),
        ("scripted", {"script": '[{"steps": [{"sai": "Hi"}]}]'}, "script"),
    ],
)
def test_the_wrong_field_of_a_model_is_marked(admin, boss, preset, form, field):
    vault.create_credential(admin, "stored", KEY)
    assert marked(boss.is_refused(NEW + preset, name="mine", model_id="some-model", **form)) == [field]


def test_a_model_with_a_stored_key_is_tested_made_default_and_deleted(node, admin, boss, viewer):
    credential = vault.create_credential(admin, "shared-key", KEY)
    with MockProvider(lambda request: "Ready.") as provider:
        boss.submits(f"{NEW}vllm", name="local", model_id="small", base_url=provider.url, credential="shared-key")
        path = f"vault/models/{vault.list_models(admin.tenant).get().id}"
        assert "local answered: Ready." in boss.sees(boss.submits(f"{path}/test"))
        assert provider.requests[0].key == KEY
        provider.respond = lambda request: HttpError(401, "No such key")
        assert "No such key" in boss.client.post(boss.url(f"{path}/test"), headers={"hx-request": "true"}).text
    assert "local Default" in boss.reads(boss.submits(f"{path}/default"))
    assert "shared-key" not in viewer.sees("vault")
    assert "These models use the credential" in boss.sees(boss.submits(f"vault/credentials/{credential.id}/delete"))
    assert "No models yet" in boss.reads(boss.submits(f"{path}/delete"))
    assert "shared-key" not in boss.sees(boss.submits(f"vault/credentials/{credential.id}/delete"))
