"""Warns about likely mistakes in a request for an eval, before it is paid for."""

import copy
from collections.abc import Iterator, Sequence
from itertools import chain

from handrail_server.agents.lint import Linter, limit_warnings
from handrail_server.agents.models import Agent
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.evals.drafts import Draft
from handrail_server.runs.evals.models import Eval
from handrail_server.tenants.base.schemas import suggest


def eval_warnings(agent: Agent, eval: Eval, draft: Draft) -> list[str]:
    return limit_warnings(chain(_draft_warnings(agent, eval), _ignore_warnings(eval.ignore, draft)))


def _draft_warnings(agent: Agent, eval: Eval) -> Iterator[str]:
    """The warnings that saving the draft would add."""
    changed = copy.copy(agent)
    changed.definition, changed.policy = eval.definition, eval.policy or agent.policy
    linter = Linter(agent.tenant_id, BUILTINS)
    known = set(linter.agent_warnings(agent))
    return (warning for warning in linter.agent_warnings(changed) if warning not in known)


def _ignore_warnings(ignore: Sequence[str], draft: Draft) -> Iterator[str]:
    """A misspelled path is not refused, because a run's caller may have declared tools of its own."""
    tools = {tool.name: tool.parameters.get("properties") for tool in draft.prompt().tools}
    arguments = {name: list(each) if isinstance(each, dict) else [] for name, each in tools.items()}
    of_any_tool = set(chain.from_iterable(arguments.values()))
    for path in ignore:
        first, *rest = path.split(".")
        if first in of_any_tool:
            continue
        if first not in arguments:
            advice = suggest(first, {*of_any_tool, *(arguments if rest else ())})
            yield f"`ignore` has `{path}`, but the draft has no such tool or argument. {advice}"
        elif not rest:
            yield f"`ignore` has `{path}`, which is a tool. Name one of its arguments, as in `{path}.ARGUMENT`."
        elif arguments[first] and rest[0] not in arguments[first]:
            yield f"`ignore` has `{path}`, but `{first}` has no such argument. {suggest(rest[0], arguments[first])}"
