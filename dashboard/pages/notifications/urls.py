from django.urls import path

from handrail_server.dashboard.pages.base.tenant_view import TenantView as View
from handrail_server.dashboard.pages.notifications import views

patterns = [
    path("settings/notifications", View(views.notification_list), name="notifications"),
    path("settings/notifications/new", View(views.editor, views.save), name="notification-new"),
    path("settings/notifications/<int:id>", View(views.delivery_log), name="notification"),
    path("settings/notifications/<int:id>/edit", View(views.editor, views.save), name="notification-edit"),
    path("settings/notifications/<int:id>/test", View(post=views.send), name="notification-test"),
    path("settings/notifications/<int:id>/rotate", View(post=views.rotate), name="notification-rotate"),
    path("settings/notifications/<int:id>/delete", View(post=views.delete), name="notification-delete"),
    path("settings/notifications/<int:id>/deliveries/<int:delivery_id>", View(post=views.send), name="delivery-retry"),
]
