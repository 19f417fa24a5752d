"""The form that starts a run."""

from typing import Any

from django.http import QueryDict

from handrail_server.agents import actions
from handrail_server.agents.models import Agent
from handrail_server.dashboard.pages.base.forms import fields
from handrail_server.dashboard.pages.base.responses import Page, Redirect
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.components.next_step import NextStep, next_step
from handrail_server.dashboard.pages.conversations.forms import start_run
from handrail_server.dashboard.pages.files.forms import MessageForm, sending
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.roles import Permission

_LIMITS = ("max_requests", "max_tool_calls", "max_tokens", "max_cost_usd")


class StartForm(MessageForm):
    agent = fields.ChoiceField("Agent", coerce=number_or_zero)
    message = fields.Field(
        "Message", rows=6, placeholder="What should it do?", required=True, attrs={"autofocus": True}
    )
    key = fields.Field(
        "Conversation key",
        optional=True,
        mono=True,
        placeholder="ticket-1042",
        hint="Runs of one agent with the same key share their history. "
        "Without a key, this run starts a new conversation.",
    )
    user = fields.Field(
        "End user",
        optional=True,
        mono=True,
        placeholder="customer-42",
        hint="The person for whom the run works. It uses that person's own memories, and its tools are told who it is.",
    )
    max_requests = fields.WholeNumberField("Model calls", placeholder="No limit")
    max_tool_calls = fields.WholeNumberField("Tool calls", placeholder="No limit")
    max_tokens = fields.WholeNumberField("Tokens", placeholder="No limit")
    max_cost_usd = fields.MoneyField("Cost in US dollars", placeholder="No limit")
    on_limit = fields.ChoiceField("At a limit", [("fail", "Fail the run"), ("ask", "Ask an admin for more")])

    error_fields = {"content": "message", "conversation_key": "key", "model": "agent"} | {
        f"limits.{name}": name for name in (*_LIMITS, "on_limit")
    }

    def __init__(self, visit: Visit, posted: QueryDict | None = None) -> None:
        """Offers only the agents that have a model, because any other would refuse the message."""
        super().__init__(posted, initial={"agent": visit.number("agent") or None})
        agents = list(actions.list_agents(visit.tenant))
        self.offered = {agent.id: label for agent in agents if (label := _label(visit, agent))}
        self.without_model = [agent for agent in agents if agent.id not in self.offered]
        wanted = number_or_zero(self["agent"].value() or "")
        # If the agent that was asked for can't run, the browser must not pick another one by itself.
        self.lacks_wanted = bool(wanted or self.is_bound) and wanted not in self.offered
        self.set_choices("agent", [("", "Pick an agent")] * self.lacks_wanted + list(self.offered.items()))
        if self.without_model:
            self.fields["agent"].help_text = "Agents that have no model are not listed."
        self.fields["agent"].required = self.lacks_wanted

    @property
    def limit_fields(self) -> list[Any]:
        return [self[name] for name in (*_LIMITS, "on_limit")]

    @property
    def has_limits(self) -> bool:
        return any(self[name].value() for name in _LIMITS)


def new_run(visit: Visit) -> Page:
    visit.actor.require(Permission.SEND)
    form = visit.submitted_as(StartForm) or StartForm(visit)
    context = {
        "form": form,
        "next_step": None if form.offered or form.is_bound else _first_step(visit, form),
        "wanted": next((agent for agent in form.without_model if agent.id == visit.number("agent")), None),
    }
    return Page("runs/new.html", "Start a run", "runs", context)


def start(visit: Visit, posted: QueryDict) -> Redirect:
    visit.actor.require(Permission.SEND)
    with sending(visit, StartForm(visit, posted), visit.here()) as typed:
        if not typed["agent"]:
            raise Invalid.field("agent", "Pick an agent.")
        limits = {name: typed[name] for name in _LIMITS if typed[name] is not None}
        options = {
            "conversation_key": typed["key"] or None,
            "user": typed["user"] or None,
            "limits": {**limits, "on_limit": typed["on_limit"] or "fail"} if limits else None,
        }
        run_id = start_run(visit, posted, typed["agent"], typed, **options)
    return Redirect(visit.url("run", run_id))


def _label(visit: Visit, agent: Agent) -> str:
    """The agent's name and its model. Empty if it has no model."""
    if not (model := agent.definition.get("model") or visit.default_model):
        return ""
    return f"{agent.name} · {model}{' (scripted)' if model in visit.scripted_models else ''}"


def _first_step(visit: Visit, form: StartForm) -> NextStep:
    if not form.without_model:
        return next_step(visit)
    advice = "No agent has a model. Give one a model in its settings, or make a model in the vault the default."
    return NextStep(advice, "Open the vault", visit.url("vault"), "")
