"""No rule lets a call through because an argument has another type than the rule's value."""

import pytest

from handrail_server.agents.files.reader import read_files
from handrail_server.agents.yaml_text import write_yaml
from tests.policies.test_evaluation import rule, verdict
from tests.support.worker import call

POSTCODES = [10115, "01067", "SW1A"]


def verdicts(op, value, found):
    """Under a deny rule, under an ask rule, and under an allow rule where nothing else is allowed."""
    when, arguments = [{"arg": "x", "op": op, "value": value}], {"x": found}
    return (
        verdict(rule("deny", when=when), arguments=arguments),
        verdict(rule("ask", when=when), arguments=arguments),
        verdict(rule("allow", when=when), arguments=arguments, otherwise="deny"),
    )


@pytest.mark.parametrize(
    ("op", "value", "found"),
    [
        *(("in", POSTCODES, found) for found in ("10115", " 10115", "10115.0", "010115", 1067, None, True, ["SW1A"])),
        ("in", [1067, "SW1A"], "01067"),
        ("in", [True, "maybe"], "yes"),
        ("in", [True, 5], 1),
        ("in", [0, True], False),
        ("in", [None, "a"], "null"),
        ("in", [["a"], "b"], ["b"]),
        ("in", [["a"], "b"], "a"),
        ("in", [{"zip": 1}], {"zip": "1"}),
        ("==", {"zip": 10115}, {"zip": "10115"}),
        ("==", [1], [True]),
        ("==", {"a": [1]}, {"a": [None]}),
        ("!=", [1], [True]),
        ("!=", {"zip": 10115}, {"zip": "10115"}),
        ("!=", None, "a"),
        (">", 100, "5.00"),
        ("<", 100, False),
        ("matches", "^1", 10115),
        (">", 100, "100.000000000000000001"),
        ("!=", 0.1, "0.10000000000000000001"),
    ],
)
def test_what_may_be_the_same_value_is_stopped_and_never_allowed(op, value, found):
    assert verdicts(op, value, found) == ("deny", "ask", "deny")


@pytest.mark.parametrize(
    ("op", "value", "found"),
    [
        ("in", POSTCODES, "80331"),
        ("in", POSTCODES, 80331),
        ("in", POSTCODES, "1067"),
        ("in", [None, "a"], "b"),
        ("==", {"zip": 1, "city": "a"}, {"zip": "1", "city": "b"}),
        (">", 100, "99.999999999999999999"),
        ("in", [0.1], "0.10000000000000000001"),
        (">", 1e23, 10**23),
    ],
)
def test_what_differs_in_every_reading_does_not_match(op, value, found):
    assert verdicts(op, value, found) == ("allow", "allow", "deny")


@pytest.mark.parametrize(
    ("op", "value", "found"),
    [("in", POSTCODES, "01067"), ("in", POSTCODES, 10115.0), ("==", {"a": [0.1]}, {"a": [0.1]}), ("==", 1e23, 10**23)],
)
def test_the_same_value_matches(op, value, found):
    assert verdicts(op, value, found) == ("deny", "ask", "allow")


def test_a_file_s_list_of_postcodes_stops_each_of_them_and_comes_back_as_written(api, model, connect, tmp_path):
    (path := tmp_path / "agents.yaml").write_text("""
agents:
  - name: shipper
    model: by-hand
    policy:
      rules:
        - {tool: ship, verdict: deny, when: [{arg: postcode, op: in, value: [10115, 01067, SW1A, +4930123]}]}
""")
    worker = connect(tools=[{"name": "ship"}])
    api.post("/apply", **read_files([path]).data)
    api.send(api.get("/agents")[0]["id"])
    model.calls(*(call("ship", postcode=each) for each in ("10115", "01067", "SW1A", "+4930123", "80331")))
    worker.returns(worker.tool_task(), "Shipped.")
    assert ["denied by policy" in result for result in model.finishes()] == [True, True, True, True, False]

    path.write_text(write_yaml(api.get("/export")))
    (condition,) = read_files([path]).data["agents"][0]["policy"]["rules"][0]["when"]
    assert condition["value"] == [10115, "01067", "SW1A", "+4930123"]
