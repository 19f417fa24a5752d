"""The message box under a conversation."""

from typing import Any, NamedTuple

from django.http import QueryDict

from handrail_server.agents.config.cache import current_config
from handrail_server.agents.models import Agent
from handrail_server.dashboard.pages.base.forms import submissions
from handrail_server.dashboard.pages.base.forms.fields import Field
from handrail_server.dashboard.pages.base.responses import Redirect
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.files.forms import MessageForm, sending
from handrail_server.runs.actions import messages as message_actions
from handrail_server.runs.engine.core.run_start import missing_model_error
from handrail_server.tenants.base.schemas import parse
from handrail_server.tenants.roles import Permission


class ComposerForm(MessageForm):
    message = Field("Message", rows=1, unlabelled=True, placeholder="Send a message…", required=True)

    error_fields = {"content": "message"}

    def __init__(self, posted: QueryDict | None = None) -> None:
        super().__init__(posted, auto_id="composer-%s")


class Composer(NamedTuple):
    form: ComposerForm
    url: str
    refusal: str
    """Why the agent would refuse any message. The page then shows this instead of the form."""


def composer_for(visit: Visit, agent: Agent, url: str) -> Composer:
    form = visit.submitted_as(ComposerForm) or ComposerForm()
    form.set_disabled(not visit.actor.may(Permission.SEND))
    return Composer(form, url, "" if form.is_bound else why_no_new_run(agent.tenant_id, agent.id))


def send_message(visit: Visit, posted: QueryDict, agent_id: int, key: str, back: str) -> Redirect:
    """Starts a run in the conversation with this key, and returns to the page at `back`."""
    with sending(visit, ComposerForm(posted), back) as typed:
        start_run(visit, posted, agent_id, typed, conversation_key=key)
    return Redirect(back)


def start_run(visit: Visit, posted: QueryDict, agent_id: int, typed: dict[str, Any], **options: Any) -> int:
    """Sends what was typed into a `MessageForm`, and returns the run's id. `options` are more keys of the message."""
    # Without `if_busy`, a message to a busy conversation could answer a question that its sender never saw.
    data = {"content": typed["message"], "files": typed["files"], "if_busy": "reject", **options}
    message = parse(message_actions.NewMessage, data)
    return message_actions.send_message(visit.actor, agent_id, message, submissions.idempotency_key(visit, posted))


def why_no_new_run(tenant_id: int, agent_id: int) -> str:
    """Why the agent would refuse any message. Empty if it takes them."""
    config = current_config(tenant_id)
    if (agent := config.agents[agent_id]).removed:
        return f"The agent '{agent.name}' was removed, and takes no new work."
    return "" if config.model_for(agent) else missing_model_error(agent)
