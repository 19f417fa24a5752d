from django.urls import path

from handrail_server.dashboard.views import accounts, joining
from handrail_server.dashboard.views.settings import account

patterns = [
    path("", accounts.home, name="home"),
    path("sign-in", accounts.sign_in, name="sign-in"),
    path("sign-out", accounts.sign_out, name="sign-out"),
    path("theme", accounts.choose_theme, name="theme"),
    path("welcome/<str:token>", accounts.welcome, name="welcome"),
    path("join/<str:token>", joining.join, name="join"),
    path("reset/<str:token>", joining.reset, name="reset"),
    path("password", account.change_password, name="password"),
]
