"""A real OpenID Connect provider, django-oauth-toolkit, as a process. It prints its address once it is ready.

Whoever `/login?sub=…&email=…` names is signed in there. With `says`, a JSON object, its ID tokens are falsified.
The key `userinfo` in it does the same to that endpoint. Null leaves a claim out.
"""

import json
import sys
from wsgiref.simple_server import WSGIRequestHandler, make_server

import django
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from django.conf import settings

CLIENT_ID, CLIENT_SECRET = "handrail", "the-client-secret"


def main(redirect_uri):
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    settings.configure(
        SECRET_KEY="the provider's",
        ALLOWED_HOSTS=["127.0.0.1"],
        ROOT_URLCONF=__name__,
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        INSTALLED_APPS=[
            "django.contrib.auth",
            "django.contrib.contenttypes",
            "django.contrib.sessions",
            "oauth2_provider",
        ],
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
        ],
        PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
        OAUTH2_PROVIDER={
            "OIDC_ENABLED": True,
            "OIDC_RSA_PRIVATE_KEY": pem.decode(),
            "SCOPES": {"openid": "", "email": ""},
            "PKCE_REQUIRED": True,
            "OAUTH2_VALIDATOR_CLASS": f"{__name__}.Validator",
        },
    )
    django.setup()
    from django.contrib import auth
    from django.core.management import call_command
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import include, path
    from oauth2_provider.models import Application
    from oauth2_provider.oauth2_validators import OAuth2Validator

    global Validator, urlpatterns
    says, userinfo_says = {}, {}

    class Validator(OAuth2Validator):
        def get_additional_claims(self, request):
            return {"sub": request.user.username, "email": request.user.email, "email_verified": True}

        def get_id_token_dictionary(self, *arguments):
            claims, expires_at = super().get_id_token_dictionary(*arguments)
            return {name: value for name, value in (claims | says).items() if value is not None}, expires_at

        def get_userinfo_claims(self, request):
            claims = super().get_userinfo_claims(request) | userinfo_says
            return {name: value for name, value in claims.items() if value is not None}

    def login(request):
        says.clear()
        says.update(json.loads(request.GET.get("says", "{}")))
        userinfo_says.clear()
        userinfo_says.update(says.pop("userinfo", {}))
        users = auth.get_user_model().objects
        auth.login(
            request, users.update_or_create(username=request.GET["sub"], defaults={"email": request.GET["email"]})[0]
        )
        return HttpResponse("<!doctype html><link rel=icon href=data:,>")

    urlpatterns = [path("login", login), path("o/", include("oauth2_provider.urls"))]
    call_command("migrate", verbosity=0)
    Application.objects.create(
        client_id=CLIENT_ID,
        client_secret=CLIENT_SECRET,
        client_type="confidential",
        authorization_grant_type="authorization-code",
        redirect_uris=redirect_uri,
        algorithm="RS256",
        skip_authorization=True,
    )
    WSGIRequestHandler.log_message = lambda *_: None
    with make_server("127.0.0.1", 0, get_wsgi_application()) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main(sys.argv[1])
