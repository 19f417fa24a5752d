"""The campaign's model provider. It plays the script in each message, and keeps its own record of what it would
bill.
"""

import collections
import contextlib
import random
import threading
import time

from tests.chaos import scripts
from tests.support.provider import Call, HttpError, MockProvider, Reply

OUTPUT_TOKENS = 100
"""Every reply uses all of `max_tokens`, which costs one cent, and input is free. So a call costs all that was
reserved.
"""
PRICES = {"input_usd_per_mtok": 0, "output_usd_per_mtok": 100}


class Provider(MockProvider):
    def __init__(self):
        super().__init__(self._respond)
        self._lock = threading.Lock()
        self._trouble = None
        self.budgets = {}
        """Each tenant's budget in cents. It is raised here before it is raised in Handrail."""
        self.billed = collections.Counter()
        self.overshoots = []
        self.requests_by_tree = collections.Counter()

    @contextlib.contextmanager
    def troubled(self, how):
        """For the length of the block, most calls fail if `how` is "errors", and all hang if it is "stalls"."""
        self._trouble = how
        try:
            yield
        finally:
            self._trouble = None

    def _respond(self, request):
        # A message that got no reply is joined to the next one, so a script may be any line.
        lines = ((at, line) for at, message in enumerate(request.messages) for line in message.text.splitlines())
        *_, (begins, line) = ((at, line) for at, line in lines if line.startswith(scripts.PREFIX))
        script, trouble, tenant = scripts.read(line), self._trouble, request.model
        with self._lock:
            self.requests_by_tree[script["tag"].partition(".")[0]] += 1
            if trouble == "errors" and random.random() < 0.7:
                return HttpError(random.choice([429, 500, 503]))
            self.billed[tenant] += 1
            if self.billed[tenant] > self.budgets.get(tenant, float("inf")):
                self.overshoots.append(f"{tenant} was billed {self.billed[tenant]} cents of {self.budgets[tenant]}")
        while self._trouble == "stalls":
            time.sleep(0.05)
        time.sleep(random.choice([0, 0.05, 0.5]))
        turn = sum(bool(message.calls) for message in request.messages[begins:])
        calls = [Call(*call) for call in script["turns"][turn]] if turn < len(script["turns"]) else []
        return Reply("" if calls else "Done.", calls, output_tokens=OUTPUT_TOKENS, drop=trouble == "errors")
