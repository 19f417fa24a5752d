from handrail_server.policies.delegation import Standing
from handrail_server.policies.schema import Layer, Policy


def policy(**rules):
    return Policy.model_validate({"subagents": rules})


def standing_of(own, ancestors=()):
    return Standing((Layer("own", own),), tuple(Layer("above", each) for each in ancestors), len(ancestors))


def test_by_default_an_agent_may_launch_and_list_any():
    standing = standing_of(Policy())

    assert standing.deny_launch(7) is None
    assert standing.deny_listing() is None


def test_disabled_forbids_launching_and_listing():
    standing = standing_of(policy(mode="disabled"))

    assert standing.deny_launch(7).reason == standing.deny_listing().reason == "disabled"


def test_an_allowlist_denies_missing_and_unlisted_agents_alike():
    standing = standing_of(policy(mode="allowlist", allowed_agents=[7]))

    assert standing.deny_launch(7) is None
    assert standing.deny_launch(8).reason == "not_allowlisted"
    assert standing.deny_launch(None) == standing.deny_launch(8)


def test_with_listing_off_launching_works_and_only_an_allowlist_is_named():
    standing = standing_of(policy(allow_list_agents=False))

    assert standing.deny_listing().reason == "list_agents_disabled"
    assert standing.deny_launch(7) is None
    assert not standing.may_name_agents
    assert standing_of(policy(allow_list_agents=False, mode="allowlist")).may_name_agents


def test_the_smallest_depth_among_the_ancestors_holds():
    root, generous = policy(max_depth=2), policy(max_depth=20)

    assert standing_of(generous, (root,)).deny_launch(7) is None
    assert standing_of(generous, (root, generous)).deny_launch(7).reason == "max_depth"
    assert standing_of(policy(max_depth=0)).deny_launch(7).reason == "max_depth"


def test_never_asking_people_binds_the_whole_subtree_but_not_the_agent_itself():
    root = policy(child_humans="never")

    assert standing_of(root).may_ask_people
    assert not standing_of(Policy(), (root, Policy())).may_ask_people
