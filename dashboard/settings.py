"""Django's settings. Users never edit this file: they set the variables in docs/reference/settings.md."""

from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from csp.constants import NONE, SELF

from handrail_server.dashboard import environment
from handrail_server.dashboard.environment import services

DATA_DIR = environment.data_dir()
SECRET_KEY = environment.secret_key()
VAULT_KEYS = environment.vault_keys()
PUBLIC_URL = environment.public_url()
OWN_URL = PUBLIC_URL
"""The beginning of links to this server. Without a public URL, `serve` sets it to the address that it listens on."""
TRUSTED_PROXIES = environment.trusted_proxies()
CLIENT_IP_HEADER = environment.variable("HANDRAIL_CLIENT_IP_HEADER") or "X-Forwarded-For"
ALLOW_PRIVATE_URLS = environment.allow_private_urls()
OUTBOUND_PROXY = environment.outbound_proxy()
CA_BUNDLE = environment.ca_bundle()
LIMITS = environment.limits()
LEASE_SECONDS = environment.whole_number("HANDRAIL_LEASE_SECONDS", 10)
REDIS_URL = environment.redis_url()
MAIL_SERVER = services.mail_server()
OIDC = services.oidc_provider()
TELEMETRY = services.telemetry()
DATABASES = {"default": environment.database()}

DEBUG = False
ROOT_URLCONF = "handrail_server.dashboard.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False
APPEND_SLASH = False

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django.forms",
    "axes",
    "channels",
    "django_htmx",
    "ninja",
    "handrail_server.tenants",
    "handrail_server.agents",
    "handrail_server.runs",
    "handrail_server.runs.evals",
    "handrail_server.integrations.notifications",
    "handrail_server.integrations.oidc",
    "handrail_server.integrations.tantra",
    "handrail_server.integrations.triggers",
    "handrail_server.dashboard",
]

# Only pages go through these. See dashboard/server/handlers.py.
MIDDLEWARE = [
    "handrail_server.dashboard.server.proxies.forwarded",
    "django.middleware.security.SecurityMiddleware",
    "csp.middleware.CSPMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "handrail_server.dashboard.pages.base.forms.csrf.accept_previous_token",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "axes.middleware.AxesMiddleware",
    "handrail_server.dashboard.pages.base.forms.submissions.expose_redirects",
    "handrail_server.dashboard.server.handlers.stay_synchronous",
]

CHANNEL_LAYERS: dict[str, Any] = {
    "default": {"BACKEND": "handrail_server.dashboard.live.channel_layer.MemoryChannelLayer"}
}
if REDIS_URL:
    CHANNEL_LAYERS["default"] = {
        "BACKEND": "handrail_server.dashboard.live.redis_layer.RedisChannelLayer",
        "CONFIG": {"url": REDIS_URL},
    }

ASSETS_DIR = Path(__file__).resolve().parents[1]
"""The folder that holds `templates`, `static` and `examples`: the repository, or the installed `handrail_server`."""

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS_DIR / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.messages.context_processors.messages",
            ],
            "builtins": [
                "django.templatetags.static",
                "handrail_server.dashboard.templatetags.forms",
                "handrail_server.dashboard.templatetags.pages",
            ],
        },
    }
]
FORM_RENDERER = "django.forms.renderers.TemplatesSetting"
STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS_DIR / "static"]

AUTH_USER_MODEL = "tenants.User"
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=5)
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_RESET_ON_SUCCESS = True
AXES_VERBOSE = False
AXES_USERNAME_CALLABLE = "handrail_server.dashboard.pages.accounts.views.sign_in.lockout_username"
AXES_CLIENT_IP_CALLABLE = "handrail_server.dashboard.server.proxies.throttled_address"
AXES_LOCKOUT_CALLABLE = "handrail_server.dashboard.pages.accounts.views.sign_in.lockout_response"
CSRF_FAILURE_VIEW = "handrail_server.dashboard.pages.base.error_pages.csrf_failure"

# `serve` adds the address that it listens on.
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
if PUBLIC_URL:
    _host = urlsplit(PUBLIC_URL).hostname or ""
    ALLOWED_HOSTS.append(f"[{_host}]" if ":" in _host else _host)
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL] if PUBLIC_URL else []
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = PUBLIC_URL.startswith("https:")
SECURE_SSL_HOST = urlsplit(PUBLIC_URL).netloc or None
# dashboard/server/proxies.py sets this key. No header can, because its name doesn't begin with HTTP_.
SECURE_PROXY_SSL_HEADER = ("handrail.scheme", "https")
SECURE_HSTS_SECONDS = environment.whole_number("HANDRAIL_HSTS_SECONDS", 365 * 24 * 3600) if SECURE_SSL_REDIRECT else 0
# These checks ask for HSTS on subdomains and for the preload list. Both affect hosts that aren't Handrail's.
SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]
SESSION_COOKIE_NAME = "handrail_session"
CSRF_COOKIE_NAME = "handrail_csrf"
DATA_UPLOAD_MAX_MEMORY_SIZE = LIMITS.body_bytes
CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": [SELF],
        "img-src": [SELF, "data:"],
        "object-src": [NONE],
        "base-uri": [NONE],
        "form-action": [SELF],
        "frame-ancestors": [NONE],
    }
}

LOGGING = services.logging_config()
