"""Signs that an agent's tools or skills are mistyped. They refuse nothing, since either may be added later."""

from agents.config_cache import current_config
from agents.definition import Definition
from policies.patterns import names
from runs.supposing import known_tools
from tenants.strict import suggest

_MOST_NAMED = 5


def doubts_about(tenant_id: int, definition: Definition) -> list[str]:
    config = current_config(tenant_id)
    tools = known_tools(config)
    unmatched = [
        ("No known tool matches", pattern, list(tools))
        for pattern in dict.fromkeys(definition.tools)
        if not any(names(pattern, tool) for tool in tools.values())
    ] + [
        ("No skill is called", name, list(config.skills))
        for name in dict.fromkeys(definition.skills)
        if name != "*" and name not in config.skills
    ]
    doubts = [f"{words} `{word}`. {suggest(word, known)}" for words, word, known in unmatched[:_MOST_NAMED]]
    return [*doubts, f"{more} more match nothing."] if (more := len(unmatched[_MOST_NAMED:])) else doubts
