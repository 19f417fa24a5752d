"""The forms of models and credentials."""

import json
from typing import Any

from django import forms
from django.http import QueryDict

from handrail.providers import MODEL_PROVIDERS, SCRIPTED, clouds
from handrail_server.dashboard.model_presets import EXAMPLE_SCRIPT, PRESETS, preset_of
from handrail_server.dashboard.pages.base.forms import fields, parsing
from handrail_server.dashboard.pages.base.forms.credential_fields import (
    BaseUrlField,
    EndpointForm,
    KeyField,
    OptionalField,
    unused_name,
)
from handrail_server.dashboard.pages.base.forms.form import Form
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.tenants.models import Credential, VaultModel
from handrail_server.tenants.vault import vault_models
from handrail_server.tenants.vault.cloud_settings import CLOUD_SETTINGS, require_fitting_secret
from handrail_server.tenants.vault.schema import WrittenModel, parse_model

_PROVIDER_SETTINGS = [name for name in WrittenModel.model_fields if name not in ("name", "fallbacks", "default")]


class _ScriptField(fields.CodeField):
    def parse(self, text: str) -> Any:
        return parsing.read_json_field("", text) if text.strip() else None

    def to_text(self, value: Any) -> fields.Text:
        return super().to_text(json.dumps(value, indent=2, ensure_ascii=False) if isinstance(value, list) else value)


class _KindsField(fields.ChoiceField):
    """Chooses a list of kinds of file. No choice leaves them to the catalogue, which differs from an empty list."""

    def parse(self, text: str) -> list[str] | None:
        return [kind for kind in text.split() if kind != "text"] if text else None

    def to_text(self, value: Any) -> fields.Text:
        return super().to_text(" ".join(["text", *value]) if isinstance(value, list) else value)


class ModelForm(EndpointForm):
    """The preset in the page's URL decides which fields are shown, and what they start with."""

    name = fields.Field("Name", required=True)
    provider = fields.ChoiceField(
        "Provider", [(name, each.label) for name, each in MODEL_PROVIDERS.items()], widget=forms.HiddenInput
    )
    model_id = fields.Field("Model ID", mono=True, required=True)
    base_url = BaseUrlField("Base URL", mono=True, optional=True, hint="Only for a proxy or a regional endpoint.")
    api = fields.ChoiceField(
        "API",
        coerce=lambda name: name or None,
        hint="Choose one if the provider serves this model through only one of its APIs.",
    )
    region = OptionalField("Region", mono=True, optional=True)
    project = OptionalField(
        "Project ID", mono=True, optional=True, hint="By default, the project that the key belongs to."
    )
    deployment = OptionalField("Deployment", mono=True, optional=True, hint="If its name is not the model's ID.")
    api_version = OptionalField(
        "API version", mono=True, optional=True, hint="A date, such as 2024-10-21. Leave it empty to use /openai/v1."
    )
    script = _ScriptField(
        "Script",
        optional=True,
        hint="The model's replies, as JSON. It plays one step of the script each turn, so you can try agents without "
        "an API key.",
    )
    context_tokens = fields.WholeNumberField(
        "Context window", optional=True, hint="Tokens, for input and output together."
    )
    output_tokens = fields.WholeNumberField("Output limit", optional=True, hint="Tokens in one reply.")
    input_usd_per_mtok = fields.MoneyField("Input price", optional=True, hint="Dollars per million tokens.")
    output_usd_per_mtok = fields.MoneyField("Output price", optional=True, hint="Give both prices, or neither.")
    cache_read_usd_per_mtok = fields.MoneyField(
        "Cache read price", optional=True, hint="For input that the provider has cached."
    )
    cache_write_usd_per_mtok = fields.MoneyField(
        "Cache write price", optional=True, hint="For input that it adds to its cache."
    )
    max_concurrency = fields.WholeNumberField(
        "Calls at once", optional=True, placeholder="No limit", hint="Further calls wait their turn."
    )
    reads = _KindsField(
        "Files it reads",
        [
            ("", "As the catalogue says"),
            ("text images pdfs", "Text, pictures and PDFs"),
            ("text images", "Text and pictures"),
            ("text pdfs", "Text and PDFs"),
            ("text", "Only text"),
        ],
        hint="It is told the names of other files.",
    )
    fallbacks = fields.OrderedPickerField(
        "Fallbacks",
        optional=True,
        placeholder="None",
        hint="If this model is down or out of quota, these are tried at once, in the order in which you pick them.",
    )
    default = fields.SwitchField("Use it for agents that name no model")
    had_no_default = fields.HiddenField()
    """Set if a new model's form opened with `default` on, because the tenant had no default then."""

    address_fields = ("provider", "base_url", "region")

    def __init__(self, visit: Visit, model: VaultModel | None, posted: QueryDict | None = None) -> None:
        stored = model and vault_models.as_written(model).model_dump(mode="json") | {"script": model.script}
        super().__init__(visit.actor, posted, stored=stored)
        self._visit, self._model = visit, model
        stored_preset = preset_of(model) if model else next(iter(PRESETS))
        self.preset_key = visit.query["preset"] if visit.query.get("preset") in PRESETS else stored_preset
        self.preset = PRESETS[self.preset_key]
        if model is None:
            taken = vault_models.list_models(visit.tenant).values_list("name", flat=True)
            is_first = visit.default_model is None
            self.initial = self._preset_values() | {"name": unused_name(self.preset_key, set(taken))}
            self.initial |= {"default": is_first, "had_no_default": "yes" if is_first else ""}
        elif self.preset_key != stored_preset:
            self.proposed = self._preset_values()
        others = vault_models.list_models(visit.tenant).exclude(id=model.id if model else 0)
        self.set_choices(
            "fallbacks", [(each.name, f"{each.get_provider_display()} {each.model_id}") for each in others]
        )
        self.fields["name"].disabled = self.is_edit
        if self.is_bound:
            self.full_clean()
        self._fit_fields_to_preset()

    @property
    def cloud_fields(self) -> list[forms.BoundField]:
        """The provider's own settings, and any other that has a value after a merge."""
        return [self[name] for name in CLOUD_SETTINGS if name in self.preset.cloud_settings or self[name].value()]

    def clean(self) -> dict[str, Any]:
        values, model = super().clean(), self._model
        if model is None:
            values["provider"] = self.preset.provider
            if values["had_no_default"] and self._visit.default_model:
                values["default"] = False  # Someone else has chosen a default since, which this form must not undo.
        elif values["provider"] == model.provider != self.preset.provider:
            # Someone else has changed the provider, and the merge has kept that.
            self.preset_key = preset_of(model)
            self.preset = PRESETS[self.preset_key]
        del values["had_no_default"]
        self._check_preset_needs()
        self.check(self._validate, name="model")
        return self.cleaned_data

    def _validate(self, values: dict[str, Any]) -> None:
        key = values.pop("key", None)
        if "name" in self.cleaned_data:
            vault_models.require_unused_name(
                self._visit.tenant, values["name"], self._model.id if self._model else None
            )
        model = parse_model(values)
        vault_models.require_valid_fallbacks(self._visit.tenant, model)
        if key:
            require_fitting_secret(model, key, "key")

    def _check_preset_needs(self) -> None:
        preset, values = self.preset, self.cleaned_data
        picked = self["credential"].data
        if self.has_key and picked and picked != self.initial.get("credential"):
            self.add_error("credential", "Enter a key or pick a stored one, not both.")
        is_own_endpoint = preset.provider == clouds.AZURE or values.get("base_url") in (None, preset.base_url)
        if preset.needs_key and is_own_endpoint and not self.has_key and not picked:
            self.add_error("key", f"{preset.label} needs a key.")
        if preset.needs_window and values.get("context_tokens", 0) is None:
            self.add_error("context_tokens", f"is required, since {preset.label} cuts a longer prompt silently.")

    def _preset_values(self) -> dict[str, Any]:
        """Another provider's key, limits and prices don't apply, so every setting starts afresh."""
        preset, price = self.preset, "0" if self.preset.is_local else None
        return dict.fromkeys(_PROVIDER_SETTINGS) | {
            "provider": preset.provider,
            "base_url": preset.base_url,
            "script": EXAMPLE_SCRIPT if preset.provider == SCRIPTED else None,
            "input_usd_per_mtok": price,
            "output_usd_per_mtok": price,
        }

    def _fit_fields_to_preset(self) -> None:
        preset = self.preset
        self.set_choices("api", preset.apis or [("", "The provider's only API")])
        self.fit_field("model_id", placeholder=preset.example)
        self.fit_field("key", optional=not preset.needs_key)
        if self._model and self._model.credential:
            self.fit_field("key", optional=True, hint="A key that you enter here is stored as a new credential.")
        if preset.needs_url:
            self.fit_field("base_url", required=True, hint="", placeholder="https://models.example.com/v1")
        self._fit_fields_to_cloud()
        if preset.needs_window:
            hint = "Tokens, as `ollama ps` shows them. Ollama cuts a longer prompt silently."
            self.fit_field("context_tokens", required=True, hint=hint)
        if preset.is_local:
            self.fit_field("input_usd_per_mtok", hint="Dollars per million tokens. 0 counts it as free.")

    def _fit_fields_to_cloud(self) -> None:
        provider = self.preset.provider
        if provider == clouds.AZURE:
            hint, example = "The endpoint of your Azure resource.", MODEL_PROVIDERS[provider].example_url
            self.fit_field("base_url", hint=hint, placeholder=example)
            self.fit_field("model_id", hint="The model that is deployed. It decides the price and the limits.")
        elif provider == clouds.BEDROCK:
            self.fit_field("region", optional=False, placeholder="us-east-1")
            self.fit_field("base_url", hint="Only for a proxy or a VPC endpoint.")
            self.fit_field("model_id", hint="A model ID, or the ID of an inference profile.")
            self["key"].label = "Bedrock API key"
        elif provider == clouds.VERTEX:
            self.fit_field("region", placeholder=clouds.VERTEX_DEFAULT_REGION)
            self.fit_field("base_url", hint="Only for a proxy or a private endpoint.")
            self["key"].label = "Key file or API key"
            hint = "Paste the whole JSON key file of a service account. Gemini also takes an API key."
            self.fit_field("key", hint=f"{hint} {self['key'].help_text}")


class CredentialForm(Form):
    name = fields.Field("Name", placeholder="anthropic-key", required=True)
    secret = KeyField("Secret", required=True, hint="Stored encrypted, and never shown again.")

    def __init__(self, credential: Credential | None, posted: QueryDict | None = None) -> None:
        super().__init__(posted, stored={"name": credential.name} if credential else None)
        if credential:
            hint = "Leave it empty to change only the name."
            self.fields["secret"] = KeyField("New secret", hint=hint, attrs={"autofocus": True})
