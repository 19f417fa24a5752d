"""Installs the example agents and the skill that a new tenant can start with. Their files are in `starter/`."""

from dataclasses import dataclass, field
from pathlib import Path

from django.db import transaction

from handrail_server.agents import actions
from handrail_server.agents.skills import actions as skill_actions
from handrail_server.agents.skills.sources import from_path
from handrail_server.agents.yaml_text import read_yaml
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.roles import Actor, Permission

_FOLDER = Path(__file__).parent / "starter"


@dataclass(frozen=True)
class InstallResult:
    """What `install` did. Each entry is a kind and a name, such as `agent assistant`."""

    created: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """The tenant already had something with these names, which was left unchanged."""

    @property
    def summary(self) -> str:
        if not self.created:
            return f"Nothing changed: there already are {', '.join(self.kept)}."
        kept = f" Kept your own {', '.join(self.kept)}." if self.kept else ""
        return f"Added {', '.join(self.created)}.{kept}"


def install(actor: Actor) -> InstallResult:
    """Adds the starter agents and the skill that the tenant lacks, in one transaction."""
    actor.require(Permission.ADMINISTER)
    installed = InstallResult()
    with transaction.atomic():
        pubsub.lock_config(actor.tenant.id)
        taken = actions.agent_names(actor.tenant).values()
        for agent in read_yaml((_FOLDER / "agents.yaml").read_text("utf-8"))["agents"]:
            if is_missing := agent["name"] not in taken:
                actions.create_agent(actor, agent)
            (installed.created if is_missing else installed.kept).append(f"agent {agent['name']}")
        skill = from_path(_FOLDER / "research")
        if is_missing := skill.name not in skill_actions.descriptions_by_name(actor.tenant.id):
            skill_actions.save_skill(actor, skill)
        (installed.created if is_missing else installed.kept).append(f"skill {skill.name}")
    return installed
