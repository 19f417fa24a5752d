from django.urls import path

from dashboard.views import vault
from dashboard.views.routing import TenantView as View

patterns = [
    path("vault", View(vault.contents), name="vault"),
    path("vault/models/new", View(vault.new_model, vault.add_model), name="model-new"),
    path("vault/models/<int:id>/default", View(post=vault.make_default), name="model-default"),
    path("vault/models/<int:id>/test", View(post=vault.test_model, htmx=vault.test_model_in_place), name="model-test"),
    path("vault/models/<int:id>/delete", View(post=vault.delete_model), name="model-delete"),
    path("vault/credentials/<int:id>/delete", View(post=vault.delete_credential), name="credential-delete"),
]
