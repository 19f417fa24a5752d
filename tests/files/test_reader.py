"""Reading agent files from disk, with errors that name the file and the line."""

import codecs
import json

import pytest

from handrail_server.agents.files.reader import InvalidFile, read_files

YAML = """\
agents:
  - name: café
    system_prompt: |
      Two
      lines 🙂
    max_steps: 5
"""
DATA = {"agents": [{"name": "café", "system_prompt": "Two\nlines 🙂\n", "max_steps": 5}]}
JSON = json.dumps(DATA, indent="\t", ensure_ascii=False)

SAVED_AS = {
    "plain": str.encode,
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-16 without a BOM": lambda text: text.encode("utf-16-le"),
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read_one(content, name="agents.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_files([type(tmp_path)(name)])

    return read_one


@pytest.mark.parametrize("way", SAVED_AS)
@pytest.mark.parametrize(("name", "text"), [("a.yaml", YAML), ("A.YML", YAML), ("A.JSON", JSON), ("a.txt", JSON)])
def test_a_file_reads_the_same_however_it_was_saved(read, way, name, text):
    assert read(SAVED_AS[way](text), name).data == DATA


@pytest.mark.parametrize("word", ["no", "1.10", "007", "true", "1e3", "0x1F", "2026-01-01", "12:30"])
def test_a_word_that_looks_like_something_else_stays_text_where_text_belongs(read, word):
    text = f"""
x-usual: &usual
  instructions: {word}
agents:
  - <<: *usual
    name: {word}
    skills: ["a", {word}]
    tool_descriptions:
      wait: {word}
"""
    expected = {"instructions": word, "name": word, "skills": ["a", word], "tool_descriptions": {"wait": word}}
    assert read(text).data == {"agents": [expected]}


def test_yes_and_no_work_as_switches_and_free_values_keep_their_types(read):
    (agent,) = read("agents: [{name: a, memory: Yes, web: off, extra: {n: 1.5, country: no}}]").data["agents"]
    assert agent == {"name": "a", "memory": True, "web": False, "extra": {"n": 1.5, "country": "no"}}


BOMB = "x-0: &a0 [lol, lol]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", "agents:\n  - name: a\n    name: b\n", "a.yaml, line 3: the key 'name' is already on line 2"),
        ("a.json", '{"agents": [],\n\t"agents": []}', "a.json, line 2: the key 'agents' is already on line 1"),
        ("a.json", '{"agents": [\n],}', "JSON takes no comma before a closing bracket"),
        ("a.json", '{"agents": [\n], 1}', "a.json, line 2: Expecting property name"),
        ("a.json", '{"policy": NaN}', "NaN is not a number"),
        ("a.yaml", "agents:\n\t- name: a\n", "a.yaml, line 2: a tab can't stand here"),
        ("a.yaml", "agents:\n  name: a\n", "a.yaml, line 1: agents must be a list"),
        ("a.yaml", "agents:\n  - name: café\n".encode("cp1252"), "a.yaml, line 2: this is neither UTF-8 nor UTF-16"),
        ("a.json", "", "a.json: It is empty"),
        ("a.json", "```json\n{}\n```", "Remove the lines of the code fence"),
        ("a.yaml", "agents:\n  - name:\xa0a\n    web: true\n", "line 2: a no-break space"),
        ("a.yaml", "agents:\n  - tools: [*]\n", "Put text that begins with @ or * in quotes"),
        ("a.yaml", "policy:\n  rules:\n    - tool: @side_effect\n", "Put text that begins with @ or * in quotes"),
        ("a.yaml", "# Nothing\n", "a.yaml: It is empty"),
        ("a.yaml", "skills:\n  - path: missing\n", "a.yaml, line 2: There is no folder or file"),
        pytest.param("a.yaml", BOMB, "aliases repeat more than", id="bomb"),
    ],
)
def test_a_refusal_names_the_file_the_line_and_the_cause(read, name, content, message):
    with pytest.raises(InvalidFile) as refusal:
        read(content, name)
    assert message in refusal.value.message


def test_faults_are_traced_to_their_files_and_a_skill_is_read_from_its_folder(tmp_path):
    (tmp_path / "tone").mkdir()
    (tmp_path / "tone/SKILL.md").write_text("---\nname: tone\ndescription: Ours\n---\nBe kind.")
    (tmp_path / "tone/logo.png").write_bytes(b"\x89\0")
    (first := tmp_path / "a.yaml").write_text(f"{YAML}skills:\n  - path: tone\n")
    (second := tmp_path / "b.json").write_text(JSON)
    document = read_files([first, second, first])
    assert document.data["skills"][0]["files"]["logo.png"] == {"base64": "iQA="}
    assert document.explain({"agents.0.max_steps": ["too few"], "agents.1.model": ["is missing"]}) == [
        f"{first}, line 6: agents.0.max_steps: too few",
        f"{second}, line 3: agents.0.model: is missing",
    ]


def test_a_whole_number_may_have_a_point_and_text_that_a_hash_cuts_short_gets_a_warning(read):
    document = read("agents:\n  - name: a # Ours\n    max_steps: 12.0\n    system_prompt: Fix issue #12 now\n")
    assert repr(document.data["agents"][0]["max_steps"]) == "12"
    assert [warning.partition(":")[0] for warning in document.warnings] == ["agents.yaml, line 4"]
