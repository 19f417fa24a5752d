from django.urls import path

from dashboard.views.routing import TenantView as View
from dashboard.views.settings import account, api_keys, frame, installation, people

patterns = [
    path("settings", View(frame.first_tab), name="settings"),
    path("settings/account", View(account.account), name="account"),
    path("settings/members", View(people.people), name="members"),
    path("settings/members/<int:id>/role", View(post=people.change_role), name="member-role"),
    path("settings/members/<int:id>/remove", View(post=people.remove), name="member-remove"),
    path("settings/members/<int:id>/reset", View(post=people.issue_reset), name="member-reset"),
    path("settings/members/<int:id>/reset/revoke", View(post=people.revoke_reset), name="member-reset-revoke"),
    path("settings/invitations", View(post=people.invite), name="invite"),
    path("settings/invitations/<int:id>/revoke", View(post=people.revoke_invitation), name="invitation-revoke"),
    path("settings/keys", View(api_keys.api_keys), name="keys"),
    path("settings/keys/new", View(post=api_keys.create), name="key-new"),
    path("settings/keys/<int:id>/revoke", View(post=api_keys.revoke), name="key-revoke"),
    path("settings/tenants", View(installation.tenants, installation.create), name="tenants"),
    path("settings/tenants/reset", View(post=installation.issue_reset), name="owner-reset"),
]
