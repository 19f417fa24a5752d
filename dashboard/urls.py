from django.urls import include, path

urlpatterns = [
    path("", include("dashboard.api.root")),
    path("", include("dashboard.views.urls")),
]
