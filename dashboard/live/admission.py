"""Whether an open page's session is still that of a member of the tenant."""

import time
from collections.abc import Sequence

from django.contrib import auth
from django.http import HttpRequest

from handrail_server.dashboard.views.cleaning import session_for
from handrail_server.dashboard.views.visit import actor_in
from handrail_server.runs import bulk
from handrail_server.tenants.models import User
from handrail_server.tenants.refusals import Unauthorized
from handrail_server.tenants.roles import Actor

_GROUNDS = """
SELECT * FROM tenants_member
JOIN tenants_user ON tenants_user.id = tenants_member.user_id
JOIN tenants_tenant ON tenants_tenant.id = tenants_member.tenant_id
JOIN django_session ON session_key = %s AND expire_date > %s
WHERE tenants_member.user_id = %s AND tenants_member.tenant_id = %s
"""


class Admission:
    """A request's check costs many times what its rows do. So it is repeated only when one of those differs."""

    def __init__(self, session_key: str, slug: str) -> None:
        self._session_key, self._slug = session_key, slug
        self._actor: Actor | None = None
        self._grounds: Sequence[object] = ()

    def check(self) -> Actor:
        # Read first, so that a change during the check counts as a difference at the next.
        grounds = self._read_grounds(self._actor) if self._actor else ()
        if not (self._actor and grounds and grounds == self._grounds):
            self._actor, self._grounds = self._check_as_a_request(), grounds
        return self._actor

    def _read_grounds(self, actor: Actor) -> Sequence[object]:
        now = bulk.timestamp(time.time_ns() // 1_000_000)
        return bulk.query(_GROUNDS, self._session_key, now, actor.user_id, actor.tenant.id)

    def _check_as_a_request(self) -> Actor:
        request = HttpRequest()
        request.session = session_for(self._session_key)
        if not isinstance(user := auth.get_user(request), User):
            raise Unauthorized("Sign in again.")
        return actor_in(user, self._slug)
