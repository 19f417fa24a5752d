"""What an agent remembers."""

from handrail_server.agents import actions, memory
from handrail_server.dashboard.views.drafts import Form, refused
from handrail_server.dashboard.views.page import Again, Done, Page
from handrail_server.dashboard.views.visit import Visit
from handrail_server.tenants.refusals import Invalid

_PER_PAGE = 25
_LAST_PAGE = 100_000
_FIELDS = ("title", "body", "tags")


def memories(visit: Visit, id: int) -> Page:
    agent = actions.get_agent(visit.tenant, id, include_removed=True)
    number = min(visit.number("page") or 1, _LAST_PAGE)
    offset = (number - 1) * _PER_PAGE
    if query := visit.query.get("q", "").strip():
        found = memory.search_memories(visit.actor, id, query, _PER_PAGE + 1, offset)
    else:
        found = list(memory.list_memories(visit.actor, id)[offset : offset + _PER_PAGE + 1])
    context = {
        "agent": agent,
        "query": query,
        "rows": found[:_PER_PAGE],
        "is_adding": bool(visit.query.get("add")) and not agent.removed_at,
        "back_url": visit.here(page=number - 1) if number > 1 else "",
        "on_url": visit.here(page=number + 1) if len(found) > _PER_PAGE else "",
    }
    return Page("memories/page.html", f"Memories of {agent.name}", "agents", context, ("memories/list.html",))


def add(visit: Visit, form: Form, id: int) -> Done | Again:
    typed = {field: form[field] for field in _FIELDS}
    tags = [tag for tag in form["tags"].split(",") if tag.strip()]
    try:
        memory.add_memory(visit.actor, id, {**typed, "tags": tags})
    except Invalid as refusal:
        # Tags are typed as one line, in which a tag's position means nothing.
        by_field = Invalid({key.partition(".")[0]: texts for key, texts in refusal.fields.items()})
        return Again(visit.here(add=1), refused("memory", typed, by_field, {field: field for field in _FIELDS}))
    return Done(visit.url("agent-memories", id), "Added the memory.")


def delete(visit: Visit, form: Form, id: int, memory_id: int) -> Done:
    memory.delete_memory(visit.actor, id, memory_id)
    back = visit.url("agent-memories", id, q=visit.query.get("q"), page=visit.number("page"))
    return Done(back, "Deleted the memory.")
