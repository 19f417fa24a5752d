"""The routes outside any tenant, such as signing in."""

from django.urls import path

from handrail_server.dashboard.pages.accounts.views import links, oidc, own_account, sign_in

urlpatterns = [
    path("", sign_in.home, name="home"),
    path("sign-in", sign_in.sign_in, name="sign-in"),
    path("sign-out", sign_in.sign_out, name="sign-out"),
    path("oidc/start", oidc.begin, name="oidc-start"),
    path("oidc/callback", oidc.callback, name="oidc-callback"),
    path("theme", sign_in.choose_theme, name="theme"),
    path("welcome/<str:token>", links.welcome, name="welcome"),
    path("join/<str:token>", links.accept_invitation, name="join"),
    path("reset/<str:token>", links.reset_password, name="reset"),
    path("password", own_account.change_password, name="password"),
]
