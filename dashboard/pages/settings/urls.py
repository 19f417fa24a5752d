from django.urls import path

from handrail_server.dashboard.pages.accounts.views import own_account
from handrail_server.dashboard.pages.base.tenant_view import TenantView as View
from handrail_server.dashboard.pages.installation import views
from handrail_server.dashboard.pages.settings import presenters
from handrail_server.dashboard.pages.settings.views import api_keys, members, retention

patterns = [
    path("settings", View(presenters.first_tab), name="settings"),
    path("settings/account", View(own_account.account), name="account"),
    path("settings/members", View(members.member_list), name="members"),
    path("settings/members/<int:id>/role", View(post=members.change_role), name="member-role"),
    path("settings/members/<int:id>/remove", View(post=members.remove), name="member-remove"),
    path("settings/members/<int:id>/reset", View(post=members.issue_reset), name="member-reset"),
    path("settings/members/<int:id>/reset/revoke", View(post=members.revoke_reset), name="member-reset-revoke"),
    path("settings/invitations", View(post=members.invite), name="invite"),
    path("settings/invitations/<int:id>/revoke", View(post=members.revoke_invitation), name="invitation-revoke"),
    path("settings/keys", View(api_keys.key_list), name="keys"),
    path("settings/keys/new", View(post=api_keys.create), name="key-new"),
    path("settings/keys/<int:id>/revoke", View(post=api_keys.revoke), name="key-revoke"),
    path("settings/retention", View(retention.editor, retention.save), name="retention"),
    path("settings/tenants", View(views.tenant_list, views.create_tenant), name="tenants"),
    path("settings/tenants/reset", View(post=views.issue_reset), name="owner-reset"),
    path("settings/tenants/<int:id>", View(views.tenant_detail), name="tenant"),
    path("settings/tenants/<int:id>/ceiling", View(post=views.set_ceiling), name="tenant-ceiling"),
    path("settings/tenants/<int:id>/invitations", View(post=views.invite), name="tenant-invite"),
    path("settings/tenants/<int:id>/suspend", View(post=views.suspend_tenant), name="tenant-suspend"),
    path("settings/tenants/<int:id>/resume", View(post=views.resume_tenant), name="tenant-resume"),
    path("settings/tenants/<int:id>/delete", View(post=views.delete_tenant), name="tenant-delete"),
    path("settings/installation/owners", View(views.owner_list), name="owners"),
    path("settings/installation/owners/<int:id>/remove", View(post=views.remove_owner), name="owner-remove"),
    path("settings/installation/keys", View(views.key_list), name="owner-keys"),
    path("settings/installation/keys/new", View(post=views.create_key), name="owner-key-new"),
    path("settings/installation/keys/<int:id>/revoke", View(post=views.revoke_key), name="owner-key-revoke"),
    path("settings/installation/workers", View(views.shared_worker_list), name="shared-workers"),
    path("settings/installation/tools/<str:name>/forget", View(post=views.forget_tool), name="shared-tool-forget"),
    path("settings/installation/audit", View(views.audit_log), name="owner-audit"),
]
