from django.urls import include, path

from dashboard.views import accounts, agents, decisions, inbox, run, run_list, starting, talking, vault, whole_texts
from dashboard.views.routing import TenantView as View

tenant_patterns = [
    path("", View(inbox.tenant_home)),
    path("inbox", View(inbox.inbox), name="inbox"),
    path("inbox/<int:id>", View(inbox.inbox, decisions.decide), name="ask"),
    path("inbox/<int:id>/outcome", View(inbox.to_ask, htmx=inbox.outcome), name="ask-outcome"),
    path("inbox/<int:id>/text", View(whole_texts.ask_page, htmx=whole_texts.ask_part), name="ask-text"),
    path("runs", View(run_list.runs), name="runs"),
    path("runs/new", View(starting.new_run, starting.start), name="run-new"),
    path("runs/<int:id>", View(run.run, starting.follow_up), name="run"),
    path("runs/<int:id>/cancel", View(post=run.cancel), name="run-cancel"),
    path("runs/<int:id>/steer", View(post=talking.steer), name="run-steer"),
    path("runs/<int:id>/answer", View(post=talking.answer), name="run-answer"),
    path(
        "runs/<int:id>/events/<int:sequence>", View(whole_texts.event_page, htmx=whole_texts.event_part), name="event"
    ),
    path("agents", View(agents.agents), name="agents"),
    path("agents/new", View(agents.editor, agents.save), name="agent-new"),
    path("agents/<int:id>", View(agents.editor, agents.save), name="agent"),
    path("vault", View(vault.contents), name="vault"),
    path("vault/models/new", View(vault.new_model, vault.add_model), name="model-new"),
    path("vault/models/<int:id>/default", View(post=vault.make_default), name="model-default"),
    path("vault/models/<int:id>/test", View(post=vault.test_model, htmx=vault.test_model_in_place), name="model-test"),
    path("vault/models/<int:id>/delete", View(post=vault.delete_model), name="model-delete"),
    path("vault/credentials/<int:id>/delete", View(post=vault.delete_credential), name="credential-delete"),
]

urlpatterns = [
    path("", accounts.home, name="home"),
    path("sign-in", accounts.sign_in, name="sign-in"),
    path("sign-out", accounts.sign_out, name="sign-out"),
    path("theme", accounts.choose_theme, name="theme"),
    path("welcome/<str:token>", accounts.welcome, name="welcome"),
    path("t/<slug:slug>", View(inbox.tenant_home)),
    path("t/<slug:slug>/", include(tenant_patterns)),
]
