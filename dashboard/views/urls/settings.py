from django.urls import path

from handrail_server.dashboard.views.routing import TenantView as View
from handrail_server.dashboard.views.settings import account, api_keys, frame, installation, people, retention, sharing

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
    path("settings/retention", View(retention.show, retention.save), name="retention"),
    path("settings/tenants", View(installation.tenants, installation.create), name="tenants"),
    path("settings/tenants/reset", View(post=installation.issue_reset), name="owner-reset"),
    path("settings/tenants/<int:id>", View(installation.tenant), name="tenant"),
    path("settings/tenants/<int:id>/ceiling", View(post=installation.set_ceiling), name="tenant-ceiling"),
    path("settings/tenants/<int:id>/invitations", View(post=installation.invite), name="tenant-invite"),
    path("settings/tenants/<int:id>/suspend", View(post=installation.suspend), name="tenant-suspend"),
    path("settings/tenants/<int:id>/resume", View(post=installation.resume), name="tenant-resume"),
    path("settings/tenants/<int:id>/delete", View(post=installation.delete), name="tenant-delete"),
    path("settings/installation/owners", View(sharing.owners), name="owners"),
    path("settings/installation/owners/<int:id>/remove", View(post=sharing.remove_owner), name="owner-remove"),
    path("settings/installation/keys", View(sharing.keys), name="owner-keys"),
    path("settings/installation/keys/new", View(post=sharing.create_key), name="owner-key-new"),
    path("settings/installation/keys/<int:id>/revoke", View(post=sharing.revoke_key), name="owner-key-revoke"),
    path("settings/installation/workers", View(sharing.workers), name="shared-workers"),
    path("settings/installation/tools/<str:name>/forget", View(post=sharing.forget_tool), name="shared-tool-forget"),
    path("settings/installation/audit", View(sharing.log), name="owner-audit"),
]
