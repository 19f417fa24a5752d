"""Presents an audit entry as a sentence, with a colour and an icon."""

from collections import defaultdict

from handrail_server.dashboard.pages.audit.changes import label_of
from handrail_server.integrations.retention.periods import PruneCounts
from handrail_server.tenants.models import AuditEntry

SUBJECTS = {
    "agent": "Agents",
    "policy": "Policies",
    "subagent": "Launches and listings",
    "tool": "Tools and denied calls",
    "ask": "Approvals and answers",
    "run": "Runs",
    "file": "Files",
    "pause": "Pauses",
    "eval": "Evals",
    "suite": "Suites",
    "credential": "Credentials",
    "model": "Models",
    "worker": "Workers",
    "mcp_server": "MCP servers",
    "webhook": "Notifications",
    "schedule": "Schedules",
    "hook": "Hooks",
    "member": "Members",
    "group": "Groups",
    "key": "API keys",
    "token": "Tokens",
    "cors": "Origins",
    "retention": "Retention",
    "end_user": "End users",
}
"""The first part of an action's name, with its label in the filter."""
_WORDINGS = {
    "policy.update": "changed the policy of {name}",
    "subagent.launch_allowed": "was allowed to launch {name}",
    "subagent.launch_denied": "was not allowed to launch {name}: {why}",
    "subagent.list_allowed": "was allowed to list agents",
    "subagent.list_denied": "was not allowed to list agents: {why}",
    "tool.call_denied": "was denied a call of {name} by {by}",
    "ask.approve": "approved {asked}",
    "ask.deny": "denied {asked}",
    "ask.answer": "answered {asked}",
    "ask.skip": "chose not to answer a question",
    "run.feedback": "set their feedback on run {name}",
    "pause.create": "paused the {scope} {name}",
    "pause.lift": "resumed the {scope} {name}",
    "member.add": "added {name} as {role}",
    "member.update": "changed the role of {name} from {was} to {role}",
    "link.use": "signed in with a link",
    "invitation.create": "invited {name} as {role}",
    "invitation.accept": "accepted an invitation as {role}",
    "invitation.revoke": "revoked the invitation of {name}",
    "reset.create": "made a link to reset the password of {name}",
    "reset.revoke": "revoked the link to reset the password of {name}",
    "key.create": "created the {role} key {name}",
    "token.create": "made a token for an end user",
    "cors.update": "changed the origins that may use tokens",
    "credential.bind": "bound the credential {name} to {origin}",
    "mcp_server.list": "listed the tools at {origin}",
    "memory.create": "added a memory to {name}",
    "memory.update": "edited a memory of {name}",
    "memory.delete": "deleted a memory of {name}",
    "webhook.resend": "sent a notification to {name} again",
    "webhook.gone": "was switched off, because its receiver answered 410 Gone",
    "webhook.disable": "switched off the notification {name}, which {made_by} had set up",
    "hook.disable": "switched off the hook {name}, which {made_by} had set up",
    "prices.update": "changed the prices of workers' models",
    "ceiling.update": "changed the ceiling on the budget",
    "identity.link": "signed in through {issuer} for the first time",
    "password.remove": "had their password removed",
    "budget.update": "changed the monthly budget",
    "retention.update": "changed how long history is kept",
    "retention.prune": "deleted {pruned}",
    "end_user.export": "exported the data of an end user",
    "end_user.erase": "erased an end user",
    "end_user.erase_part": "erased the details of {audit_entries} audit entries about an end user",
    "prompts.prune": "deleted prompts that were no longer used",
    "audit.delete": "deleted the audit log of {name}",
    "backup.restore": "restored the backup of {taken_at}",
    "database.move": "moved the database from SQLite to PostgreSQL",
}
"""Actions that need their own sentence. Any other is worded from its name: `model.delete` is "deleted the model"."""
_ERASED_WORDINGS = {
    "subagent.launch_denied": "was not allowed to launch {name}",
    "subagent.list_denied": "was not allowed to list agents",
    "tool.call_denied": "was denied a call of {name}",
    "ask.approve": "approved ask {name}",
    "ask.deny": "denied ask {name}",
    "ask.answer": "answered ask {name}",
}
"""For the actions whose sentences need details that an erasure removes."""
_DENIAL_REASONS = {
    "disabled": "sub-agents are disabled",
    "not_allowlisted": "it is not on the allowlist",
    "list_agents_disabled": "listing is switched off",
    "max_depth": "the nesting is at its limit",
}
_IRREGULAR_PAST = {
    "forget": "forgot",
    "cancel": "cancelled",
    "set": "set",
    "reset": "reset",
    "send": "sent",
}
_NOUNS = {"webhook": "notification", "mcp_server": "MCP server", "key": "API key", "search": "search endpoint"}
_SWITCH_VERBS = {
    "schedule": {True: "resumed", False: "paused", None: "paused or resumed"},
    "other": {True: "switched on", False: "switched off", None: "switched on or off"},
}
"""By the new value of `enabled`. It is None in an entry of 0.1.0, which recorded only that the value had changed."""


def describe_entry(entry: AuditEntry) -> str:
    """What the actor did, such as "changed the policy of support". The page puts the actor's name in front."""
    details, (subject, _, verb) = entry.details, entry.action.partition(".")
    name = _target_name(entry)
    if wording := (entry.is_erased and _ERASED_WORDINGS.get(entry.action)) or _WORDINGS.get(entry.action):
        values = {
            "name": name or "the tenant",
            "why": _DENIAL_REASONS.get(details.get("reason"), ""),
            "asked": _describe_ask(entry),
        }
        values["pruned"] = PruneCounts(*(details.get(key, 0) for key in PruneCounts._fields)).in_words()
        words = wording.format_map(defaultdict(str, details | values))
    else:
        noun = _NOUNS.get(subject, subject.replace("_", " "))
        target = f"{'' if name.startswith('#') else 'the '}{noun} {name}".strip()
        words = _describe_edit(entry, target) if verb == "update" else f"{_past_tense(verb)} {target}"
    words = " ".join([words, *_qualifiers(entry)])
    return f"{words}: {sentence}" if (sentence := details.get("approved_sentence", details.get("sentence"))) else words


def colour_and_icon(entry: AuditEntry) -> tuple[str, str]:
    if entry.action.endswith(("_denied", ".deny")):
        return "red", "blocked"
    if entry.action.endswith(("_allowed", ".approve")):
        return "green", "check"
    is_key = entry.actor.startswith(("key:", "owner:"))
    return "grey", "shield" if entry.action.startswith("policy.") else "key" if is_key else "user"


def _describe_edit(entry: AuditEntry, target: str) -> str:
    """Names the settings that changed. A switch gets a verb, because its name alone would read as its new state."""
    changed = entry.details.get("changed", [])
    if changed == ["worker"]:
        return f"let workers change {target}"
    labels = [label_of(key) for key in changed if key != "enabled"]
    listed = " and ".join(filter(None, [", ".join(labels[:-1]), *labels[-1:]]))
    edit = f"changed the {listed} of {target}" if labels else f"changed {target}"
    if "enabled" not in changed:
        return edit
    verb = _SWITCH_VERBS["schedule" if entry.action == "schedule.update" else "other"][entry.details.get("enabled")]
    return f"{verb} {target}, and changed its {listed}" if labels else f"{verb} {target}"


def _target_name(entry: AuditEntry) -> str:
    given = (entry.details.get(key) for key in ("target_agent_name", "name", "email", "slug"))
    kind, _, rest = entry.target.partition(":")
    return str(
        next(filter(None, given), "" if kind == "tenant" else f"#{rest}" if rest.isdecimal() else rest or f"the {kind}")
    )


def _describe_ask(entry: AuditEntry) -> str:
    call = f"call of {entry.details.get('tool')}"
    kinds = {"approval": f"a {call}", "lost_call": f"a lost {call}", "limit": "a raise of a run's limits"}
    return kinds.get(entry.details.get("kind"), "a question")


def _past_tense(verb: str) -> str:
    first, _, rest = verb.partition("_")
    regular = (
        first if first.endswith("ed") else first[:-1] + "ied" if first.endswith("ry") else first.rstrip("e") + "ed"
    )
    return f"{_IRREGULAR_PAST.get(first, regular)} {rest.replace('_', ' ')}".strip()


def _qualifiers(entry: AuditEntry) -> list[str]:
    """Phrases that follow the sentence, such as "by force"."""
    details = entry.details
    qualifiers = {
        "from a worker's code": "worker_policy" in details,
        "with changed arguments": details.get("edited"),
        f"for {details.get('made_by')}": entry.action == "key.create" and details.get("made_by"),
        f"and kept {', '.join(details.get('kept', ()))}": details.get("kept"),
        "in Slack": details.get("via") == "slack",
        f"as {details.get('counts_as')}": details.get("counts_as"),
        "(more approvals were needed)": details.get("partial"),
        "(details erased)": entry.is_erased,
        "by force": details.get("force"),
        "and set a password": details.get("set_password"),
        f"on behalf of {details.get('on_behalf_of')}": details.get("on_behalf_of"),
        "(nobody may be asked there)": entry.action == "tool.call_denied" and details.get("reason") == "child_humans",
        f"({details.get('reason')})": entry.action.startswith("pause.") and details.get("reason"),
    }
    return [words for words, applies in qualifiers.items() if applies]
