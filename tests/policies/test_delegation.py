"""Which agents a run may launch or list, and whether it may ask a person."""

from handrail_server.policies.schema import Layer, Policy
from handrail_server.policies.stack import PolicyStack


def policy(**rules):
    return Policy.model_validate({"subagents": rules})


def standing_of(own, ancestors=()):
    return PolicyStack((Layer("own", own),), tuple(Layer("above", each) for each in ancestors), len(ancestors))


def test_by_default_an_agent_may_launch_and_list_any():
    policy_stack = standing_of(Policy())

    assert policy_stack.launch_denial(7) is None
    assert policy_stack.listing_denial() is None


def test_disabled_forbids_launching_and_listing():
    policy_stack = standing_of(policy(mode="disabled"))

    assert policy_stack.launch_denial(7).reason == policy_stack.listing_denial().reason == "disabled"


def test_an_allowlist_denies_missing_and_unlisted_agents_alike():
    policy_stack = standing_of(policy(mode="allowlist", allowed_agents=[7]))

    assert policy_stack.launch_denial(7) is None
    assert policy_stack.launch_denial(8).reason == "not_allowlisted"
    assert policy_stack.launch_denial(None) == policy_stack.launch_denial(8)


def test_with_listing_off_launching_works_and_only_an_allowlist_is_named():
    policy_stack = standing_of(policy(allow_list_agents=False))

    assert policy_stack.listing_denial().reason == "list_agents_disabled"
    assert policy_stack.launch_denial(7) is None
    assert not policy_stack.may_name_agents
    assert standing_of(policy(allow_list_agents=False, mode="allowlist")).may_name_agents


def test_the_smallest_depth_among_the_ancestors_holds():
    root, generous = policy(max_depth=2), policy(max_depth=20)

    assert standing_of(generous, (root,)).launch_denial(7) is None
    assert standing_of(generous, (root, generous)).launch_denial(7).reason == "max_depth"
    assert standing_of(policy(max_depth=0)).launch_denial(7).reason == "max_depth"


def test_never_asking_people_binds_the_whole_subtree_but_not_the_agent_itself():
    root = policy(child_humans="never")

    assert standing_of(root).may_ask_people
    assert not standing_of(Policy(), (root, Policy())).may_ask_people
