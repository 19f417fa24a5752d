"""The tenant's policy, and explanations of what the policies decide."""

from typing import Annotated, Any

from ninja import Body, Router

from agents import policing
from dashboard.api.replies import Data
from dashboard.api.requests import Request, documented_as, partial
from policies.schema import WrittenPolicy
from runs.explaining import Explanation, SupposedCall, explain
from runs.what_if import SupposedPolicy, WhatIf, what_if
from tenants.roles import Permission

router = Router(tags=["policy"], by_alias=True)

_Change = Annotated[dict[str, Any], documented_as(partial(WrittenPolicy))]


@router.get("/policy", response=Data[WrittenPolicy])
def get_policy(request: Request) -> Data[WrittenPolicy]:
    request.auth.require(Permission.READ)
    return Data(data=policing.get_tenant_policy(request.auth.tenant))


@router.put("/policy", response=Data[WrittenPolicy])
def update_policy(request: Request, body: Body[_Change]) -> Data[WrittenPolicy]:
    """Changes only the keys given. It binds every agent of the tenant at once, live runs included."""
    return Data(data=policing.update_tenant_policy(request.auth, body))


@router.post("/policy/explain", response=Data[Explanation])
def explain_call(request: Request, body: Body[SupposedCall]) -> Data[Explanation]:
    """The verdict on a call, the rule that decides it, and the rules that it beats. Nothing runs."""
    return Data(data=explain(request.auth, body))


@router.post("/policy/what-if", response=Data[WhatIf])
def try_policy(request: Request, body: Body[SupposedPolicy]) -> Data[WhatIf]:
    """Which of the latest real calls and launches a change of policy would decide otherwise. Nothing is saved."""
    return Data(data=what_if(request.auth, body))
