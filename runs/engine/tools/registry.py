"""Every built-in tool, in the order in which models see them."""

from handrail_server.runs.engine.tools import as_child, as_parent, delegation, dynamic, memory, people, skills, timers

BUILTINS = {
    tool.name: tool
    for tool in (
        people.ASK_HUMAN,
        timers.WAIT,
        skills.SKILL,
        memory.RECALL,
        memory.WRITE,
        delegation.LIST,
        delegation.LAUNCH,
        dynamic.CREATE,
        dynamic.REMOVE,
        dynamic.DELEGATE,
        as_parent.STATUS,
        as_parent.WAIT,
        as_parent.SEND,
        as_parent.ANSWER,
        as_parent.CANCEL,
        as_child.ASK_PARENT,
        as_child.FINISH,
    )
}
