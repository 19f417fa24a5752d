from django.urls import path

from handrail_server.dashboard.pages.base.tenant_view import TenantView as View
from handrail_server.dashboard.pages.vault import views

patterns = [
    path("vault", View(views.vault_page), name="vault"),
    path("vault/models/new", View(views.model_editor, views.save_model), name="model-new"),
    path("vault/models/<int:id>", View(views.model_editor, views.save_model), name="model"),
    path("vault/models/<int:id>/default", View(post=views.make_default), name="model-default"),
    path("vault/models/<int:id>/test", View(post=views.test_model, htmx=views.test_model_partial), name="model-test"),
    path("vault/models/<int:id>/delete", View(post=views.delete_model), name="model-delete"),
    path("vault/credentials/new", View(views.credential_editor, views.save_credential), name="credential-new"),
    path("vault/credentials/<int:id>", View(views.credential_editor, views.save_credential), name="credential"),
    path("vault/credentials/<int:id>/delete", View(post=views.delete_credential), name="credential-delete"),
]
