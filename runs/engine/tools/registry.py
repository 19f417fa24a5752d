"""Every built-in tool, in the order in which models see them."""

from handrail_server.runs.engine.tools import (
    ask_human,
    child_tools,
    delegation,
    dynamic_agents,
    memory,
    parent_tools,
    skills,
    timers,
)

BUILTINS = {
    tool.name: tool
    for tool in (
        ask_human.ASK_HUMAN,
        timers.WAIT,
        skills.SKILL,
        memory.RECALL,
        memory.WRITE,
        delegation.LIST,
        delegation.LAUNCH,
        dynamic_agents.CREATE,
        dynamic_agents.REMOVE,
        dynamic_agents.DELEGATE,
        parent_tools.STATUS,
        parent_tools.WAIT,
        parent_tools.SEND,
        parent_tools.ANSWER,
        parent_tools.CANCEL,
        child_tools.ASK_PARENT,
        child_tools.FINISH,
    )
}
