"""Every built-in tool, in the order in which models see them."""

from runs.engine.tools import delegation, people, timers

BUILTINS = {tool.name: tool for tool in (people.ASK_HUMAN, timers.WAIT, delegation.LIST, delegation.LAUNCH)}
