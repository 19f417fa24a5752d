from django.urls import path

from handrail_server.dashboard.views import credentials, model_form, vault
from handrail_server.dashboard.views.routing import TenantView as View

patterns = [
    path("vault", View(vault.contents), name="vault"),
    path("vault/models/new", View(model_form.editor, model_form.save), name="model-new"),
    path("vault/models/<int:id>", View(model_form.editor, model_form.save), name="model"),
    path("vault/models/<int:id>/default", View(post=vault.make_default), name="model-default"),
    path("vault/models/<int:id>/test", View(post=vault.test_model, htmx=vault.test_model_in_place), name="model-test"),
    path("vault/models/<int:id>/delete", View(post=vault.delete_model), name="model-delete"),
    path("vault/credentials/new", View(credentials.editor, credentials.save), name="credential-new"),
    path("vault/credentials/<int:id>", View(credentials.editor, credentials.save), name="credential"),
    path("vault/credentials/<int:id>/delete", View(post=credentials.delete), name="credential-delete"),
]
