"""The pages of skills and of an agent's memories."""

from django.core.files.uploadedfile import SimpleUploadedFile

from tests.agents.test_skills import LOGO, MAIN, REFUNDS, zipped
from tests.dashboard.pages.people import invalid_fields, page_text

SCRIPT = "<script>alert(1)</script>"


def test_a_skill_is_uploaded_read_replaced_and_deleted(api, boss, viewer):
    api.agent("helper", skills=["refunds"])
    assert "No skills yet" in boss.reads("skills")
    assert "no file came" in boss.is_refused("skills/upload")
    broken = SimpleUploadedFile("SKILL.md", REFUNDS.replace("Decide", "When: due,").encode())
    assert "SKILL.md, line 3: a colon" in page_text(boss.is_refused("skills/upload", file=broken))

    archive = zipped(MAIN, ("a.md", SCRIPT), ("logo.png", LOGO), ("long.txt", "x" * 50_000 + "The end"))
    viewer.is_refused("skills/upload", 403, file=SimpleUploadedFile("r.zip", archive))
    skill = boss.submits("skills/upload", file=SimpleUploadedFile("r.zip", archive))
    assert "refunds Decide a refund. 1 agent" in viewer.reads("skills")
    assert "Used by helper SKILL.md Preview Source Check the order first." in viewer.reads(skill)
    for view in ("", "&source=1"):
        assert SCRIPT in viewer.reads(f"{skill}?file=a.md{view}")
    assert "not text" in viewer.reads(f"{skill}?file=logo.png")
    assert "long.txt The end Previous" in viewer.reads(f"{skill}?file=long.txt&page=2")

    folder = {"./SKILL.md": REFUNDS.encode(), "./rules/eu.md": b"Fourteen days."}
    assert boss.submits("skills/upload", **{at: SimpleUploadedFile("x", text) for at, text in folder.items()}) == skill
    assert "Fourteen days." in viewer.reads(f"{skill}?file=rules/eu.md")

    viewer.is_refused(f"{skill}/delete", 403)
    boss.submits(f"{skill}/delete")
    assert api.get("/skills") == []


def test_the_starter_set_is_one_button(boss, viewer):
    viewer.is_refused("starter-set", 403)
    assert "need a default model" in boss.sees(boss.submits("starter-set"))
    assert "2 agents" in viewer.reads("skills")


def test_memories_are_added_searched_and_deleted(api, agent, boss, viewer):
    page = f"agents/{agent}/memories"
    assert "Memory is off" in viewer.reads(page)
    refused = boss.is_refused(page, title="Invoices", body=" ", tags="billing")
    assert (invalid_fields(refused), 'value="billing"' in refused) == (["body"], True)

    viewer.is_refused(page, 403, title="A", body="B")
    boss.submits(page, title="Invoices", body=SCRIPT, tags="billing, ada,")
    for number in range(25):
        api.post(f"/{page}", title=f"Deploy {number}", body="Not on Fridays.")
    assert "Invoices" not in viewer.reads(page)
    assert f"{SCRIPT} billing ada {boss.email}" in viewer.reads(f"{page}?page=2")
    found = viewer.reads(f"{page}?q=what about billing?")
    assert ("Invoices" in found, "Deploy" in found) == (True, False)

    [memory] = api.get(f"/{page}", q="billing")
    assert "No memory matches" in boss.reads(boss.submits(f"{page}/{memory['id']}/delete?q=billing"))
