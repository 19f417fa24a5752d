from django.urls import include, path

urlpatterns = [
    path("", include("handrail_server.dashboard.api.root")),
    path("", include("handrail_server.dashboard.views.urls")),
]

handler400 = "handrail_server.dashboard.views.errors.bad_request"
handler403 = "handrail_server.dashboard.views.errors.forbidden"
handler404 = "handrail_server.dashboard.views.errors.not_found"
handler500 = "handrail_server.dashboard.views.errors.server_error"
