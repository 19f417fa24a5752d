"""Routes for the tenant's policy, and for previewing what the policies decide."""

from typing import Annotated, Any

from ninja import Body, Router

from handrail_server.agents.lint import Linter
from handrail_server.agents.policies import tenant_policy
from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.etags import WithEtag
from handrail_server.dashboard.api.conventions.parsing import documented_as, partial_schema
from handrail_server.dashboard.api.conventions.responses import Data, Saved
from handrail_server.policies.schema import WrittenPolicy
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.policy_preview.explain import Explanation, SupposedCall, explain
from handrail_server.runs.policy_preview.what_if import SupposedPolicy, WhatIf, what_if
from handrail_server.tenants.roles import Permission

router = Router(tags=["policy"], by_alias=True)

_Change = Annotated[dict[str, Any], documented_as(partial_schema(WrittenPolicy))]


class TaggedPolicy(WrittenPolicy, WithEtag):
    pass


@router.get("/policy", response=Data[TaggedPolicy])
def get_policy(request: Request) -> Data[TaggedPolicy]:
    request.auth.require(Permission.READ)
    return Data(data=TaggedPolicy(**dict(tenant_policy.get_tenant_policy(request.auth.tenant))))


@router.put("/policy", response=Saved[TaggedPolicy])
def update_policy(request: Request, body: Body[_Change]) -> Saved[TaggedPolicy]:
    """Changes only the keys that the body has.

    The policy applies at once to every agent of the tenant, including live runs.
    """
    return saved_policy(request.auth.tenant.id, tenant_policy.update_tenant_policy(request.auth, body))


@router.post("/policy/explain", response=Data[Explanation])
def explain_call(request: Request, body: Body[SupposedCall]) -> Data[Explanation]:
    """Returns the verdict on a call, the rule that decides it, and the rules that it overrides. The call is not run."""
    return Data(data=explain(request.auth, body))


@router.post("/policy/what-if", response=Data[WhatIf])
def try_policy(request: Request, body: Body[SupposedPolicy]) -> Data[WhatIf]:
    """Lists the recent calls and launches that a changed policy would have decided differently. Nothing is saved."""
    body.policy.pop("etag", None)  # A client may send an edited copy of what GET returned.
    return Data(data=what_if(request.auth, body))


def saved_policy(tenant_id: int | None, policy: WrittenPolicy) -> Saved[TaggedPolicy]:
    """The response to a PUT of a policy. `tenant_id` is None for the installation's policy."""
    return Saved(data=TaggedPolicy(**dict(policy)), warnings=Linter(tenant_id, BUILTINS).policy_warnings(policy))
