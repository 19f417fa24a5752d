"""Checks that an installed Handrail claims only its own import names, and works beside `openai-agents`.

scripts/check-install runs this with the Python of a new environment that has both.
"""

from importlib.metadata import distribution, packages_distributions


def top_level_names(name):
    """What a distribution has put into site-packages, apart from its metadata. Commands go elsewhere, through `..`."""
    names = {file.parts[0] for file in distribution(name).files}
    return {name for name in names if name != ".." and not name.endswith(".dist-info")}


def main():
    claimed = top_level_names("handrail")
    assert claimed == {"handrail", "handrail_server"}, f"Handrail installs these top-level names: {sorted(claimed)}"
    assert packages_distributions()["agents"] == ["openai-agents"]

    import agents  # noqa: TID251
    import handrail

    assert agents.Agent(name="theirs").name == "theirs"
    assert callable(handrail.Worker)
    assert callable(handrail.Client)
    print("Handrail installs only handrail and handrail_server, and imports beside openai-agents.")


if __name__ == "__main__":
    main()
