from django.urls import include, path

urlpatterns = [
    path("", include("handrail_server.dashboard.api.urls")),
    path("", include("handrail_server.dashboard.protocols.urls")),
    path("", include("handrail_server.dashboard.pages.urls")),
]

handler400 = "handrail_server.dashboard.pages.base.error_pages.bad_request"
handler403 = "handrail_server.dashboard.pages.base.error_pages.forbidden"
handler404 = "handrail_server.dashboard.pages.base.error_pages.not_found"
handler500 = "handrail_server.dashboard.pages.base.error_pages.server_error"
