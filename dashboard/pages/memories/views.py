"""The Memories tab of an agent."""

from handrail_server.agents import actions
from handrail_server.agents.memory import actions as memory_actions
from handrail_server.dashboard.pages.base.forms.drafts import Form, draft_with_errors
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.tenants.base.errors import Invalid

_PER_PAGE = 25
_MAX_PAGE = 100_000
_FIELDS = ("title", "body", "tags")


def memory_list(visit: Visit, id: int) -> Page:
    agent = actions.get_agent(visit.tenant, id, include_removed=True)
    number = min(visit.number("page") or 1, _MAX_PAGE)
    offset = (number - 1) * _PER_PAGE
    if query := visit.query.get("q", "").strip():
        found = memory_actions.search_memories(visit.actor, id, query, _PER_PAGE + 1, offset)
    else:
        found = list(memory_actions.list_memories(visit.actor, id)[offset : offset + _PER_PAGE + 1])
    context = {
        "agent": agent,
        "query": query,
        "rows": found[:_PER_PAGE],
        "is_adding": bool(visit.query.get("add")) and not agent.removed_at,
        "previous_url": visit.here(page=number - 1) if number > 1 else "",
        "next_url": visit.here(page=number + 1) if len(found) > _PER_PAGE else "",
    }
    return Page("memories/page.html", f"Memories of {agent.name}", "agents", context, ("memories/list.html",))


def add(visit: Visit, form: Form, id: int) -> Redirect | Redisplay:
    typed = {field: form[field] for field in _FIELDS}
    tags = [tag for tag in form["tags"].split(",") if tag.strip()]
    try:
        memory_actions.add_memory(visit.actor, id, {**typed, "tags": tags})
    except Invalid as error:
        # All tags are typed into one field, so an error leaves out the tag's index.
        by_field = Invalid({key.partition(".")[0]: texts for key, texts in error.fields.items()})
        draft = draft_with_errors("memory", typed, by_field, {field: field for field in _FIELDS})
        return Redisplay(visit.here(add=1), draft)
    return Redirect(visit.url("agent-memories", id), "Added the memory.")


def delete(visit: Visit, form: Form, id: int, memory_id: int) -> Redirect:
    memory_actions.delete_memory(visit.actor, id, memory_id)
    back = visit.url("agent-memories", id, q=visit.query.get("q"), page=visit.number("page"))
    return Redirect(back, "Deleted the memory.")
