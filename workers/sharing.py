"""Shared workers and their tools, as the installation's owner sees them. No tenant is shown their names or load."""

from django.db import transaction

from handrail_server.agents import installation
from handrail_server.agents.config_cache import current_installation
from handrail_server.agents.models import CatalogueTool
from handrail_server.runs.models import Holder
from handrail_server.tenants import audit
from handrail_server.tenants.refusals import NotFound
from handrail_server.tenants.roles import Owner
from handrail_server.workers.presence import Listed, Pulse, pulses_of, require_unserved


def shared_workers() -> list[Pulse]:
    return pulses_of(Holder.objects.filter(tenant=None, is_hosted=False))


def shared_tools() -> list[Listed]:
    served = {name for pulse in shared_workers() if pulse.is_connected for name in pulse.worker.tools}
    return [Listed(tool, "worker", name in served, shared=True) for name, tool in current_installation().tools.items()]


def forget_shared_tool(owner: Owner, name: str) -> None:
    """Calls that wait for it get an error, in every tenant. It comes back if a shared worker declares it again."""
    with transaction.atomic():
        installation.changed()
        if not CatalogueTool.objects.filter(tenant=None, name=name).delete()[0]:
            raise NotFound("There is no shared tool with that name.")
        require_unserved(name, (pulse.worker for pulse in shared_workers() if pulse.is_connected))
        audit.record_for_installation(owner.name, "tool.forget", f"tool:{name}")
