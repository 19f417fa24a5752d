"""The routes of notifications."""

from django.urls import path

from handrail_server.dashboard.pages.base.tenant_view import TenantView
from handrail_server.dashboard.pages.notifications import views

urlpatterns = [
    path("settings/notifications", TenantView(views.notification_list), name="notifications"),
    path("settings/notifications/new", TenantView(views.editor, views.save), name="notification-new"),
    path("settings/notifications/<int:id>", TenantView(views.delivery_log), name="notification"),
    path("settings/notifications/<int:id>/edit", TenantView(views.editor, views.save), name="notification-edit"),
    path("settings/notifications/<int:id>/test", TenantView(post=views.send), name="notification-test"),
    path("settings/notifications/<int:id>/rotate", TenantView(post=views.rotate), name="notification-rotate"),
    path("settings/notifications/<int:id>/delete", TenantView(post=views.delete), name="notification-delete"),
    path(
        "settings/notifications/<int:id>/deliveries/<int:delivery_id>",
        TenantView(post=views.send),
        name="delivery-retry",
    ),
]
