"""The routes of the Settings tabs Account, Members, Groups, Origins, API keys, Retention and End users."""

from django.urls import path

from handrail_server.dashboard.pages.accounts.views import own_account
from handrail_server.dashboard.pages.base.tenant_view import TenantView
from handrail_server.dashboard.pages.settings.views import api_keys, end_users, groups, members, origins, retention

urlpatterns = [
    path("settings", TenantView(members.first_tab), name="settings"),
    path("settings/account", TenantView(own_account.account), name="account"),
    path("settings/members", TenantView(members.member_list), name="members"),
    path("settings/members/<int:id>/role", TenantView(post=members.change_role), name="member-role"),
    path("settings/members/<int:id>/remove", TenantView(post=members.remove), name="member-remove"),
    path("settings/members/<int:id>/reset", TenantView(post=members.issue_reset), name="member-reset"),
    path("settings/members/<int:id>/reset/revoke", TenantView(post=members.revoke_reset), name="member-reset-revoke"),
    path("settings/invitations", TenantView(post=members.invite), name="invite"),
    path("settings/invitations/<int:id>/revoke", TenantView(post=members.revoke_invitation), name="invitation-revoke"),
    path("settings/groups", TenantView(groups.group_list), name="groups"),
    path("settings/groups/new", TenantView(groups.editor, groups.save), name="group-new"),
    path("settings/groups/<int:id>", TenantView(groups.editor, groups.save), name="group"),
    path("settings/groups/<int:id>/delete", TenantView(post=groups.delete), name="group-delete"),
    path("settings/origins", TenantView(origins.editor, origins.save), name="origins"),
    path("settings/keys", TenantView(api_keys.key_list), name="keys"),
    path("settings/keys/new", TenantView(post=api_keys.create), name="key-new"),
    path("settings/keys/<int:id>/revoke", TenantView(post=api_keys.revoke), name="key-revoke"),
    path("settings/retention", TenantView(retention.editor, retention.save), name="retention"),
    path("settings/end-users", TenantView(end_users.look_up), name="end-users"),
    path("settings/end-users/export", TenantView(end_users.export), name="end-user-export"),
    path("settings/end-users/erase", TenantView(post=end_users.erase), name="end-user-erase"),
]
