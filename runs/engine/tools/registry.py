"""Every built-in tool, in the order in which models see them."""

from runs.engine.tools import as_child, as_parent, delegation, dynamic, people, timers

BUILTINS = {
    tool.name: tool
    for tool in (
        people.ASK_HUMAN,
        timers.WAIT,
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
