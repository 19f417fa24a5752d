"""What is cached for a config snapshot belongs to that snapshot alone, and is freed with it."""

import gc
import weakref
from dataclasses import replace

from handrail.wire import Tool
from handrail_server.agents.config.cache import cached_per_config
from handrail_server.agents.config.snapshot import AgentConfig, Config
from handrail_server.agents.definition import Definition
from handrail_server.policies.schema import Policy

PAY = Tool("pay")


class Result:
    pass


@cached_per_config
def compute(config, key):
    return Result()


def snapshot():
    return Config(1, "acme", 1, {1: AgentConfig(1, 1, Definition(name="clerk"), ())}, {}, None, {"pay": PAY})


def test_a_result_is_kept_for_one_snapshot_and_one_key():
    config = snapshot()
    first = compute(config, "a")
    assert compute(config, "a") is first
    assert compute(config, "b") is not first
    assert compute(replace(config), "a") is not first


def test_a_result_is_freed_with_its_snapshot():
    config = snapshot()
    result = weakref.ref(compute(config, "a"))
    assert result() is not None
    del config
    gc.collect()
    assert result() is None


def test_a_copy_with_another_policy_gives_its_own_verdicts():
    config = snapshot()
    assert (config.fixed_decision(1, (), "pay").verdict, config.always_denies(1, (), PAY)) == ("allow", False)
    strict = replace(config, policy=Policy(otherwise="deny"))
    assert (strict.fixed_decision(1, (), "pay").verdict, strict.always_denies(1, (), PAY)) == ("deny", True)
