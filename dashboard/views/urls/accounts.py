from django.urls import path

from dashboard.views import accounts

patterns = [
    path("", accounts.home, name="home"),
    path("sign-in", accounts.sign_in, name="sign-in"),
    path("sign-out", accounts.sign_out, name="sign-out"),
    path("theme", accounts.choose_theme, name="theme"),
    path("welcome/<str:token>", accounts.welcome, name="welcome"),
]
