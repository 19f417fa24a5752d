"""Memory search in languages other than English, and in other writing systems."""

import importlib

import pytest
from django.apps import apps
from django.db import connection

from handrail_server.agents import actions
from handrail_server.agents.memory import actions as memory_actions
from handrail_server.agents.models import Memory

pytestmark = pytest.mark.database

SEARCHES = {
    # The query, the note that it must find first, and newer notes that look alike without their marks or spaces.
    "Hindi": ("दाल", "आज दाल बनी है", ["दल", "दिल"]),
    "Hindi without its dot": ("जरूरी", "यह काम ज़रूरी है", ["जरा"]),
    "Bengali": ("মাছ", "আমি মাছ খাই", ["মোছ"]),
    "Tamil": ("பால்", "பால் வாங்க வேண்டும்", ["பல்", "புல்"]),
    "Thai": ("ข้าว", "ฉันชอบกินข้าวผัด", ["ข่าว", "ขาว"]),
    "Lao": ("ເຂົ້າ", "ຂ້ອຍກິນເຂົ້າ", ["ເຂົາ"]),
    "Khmer": ("បាយ", "ខ្ញុំញ៉ាំបាយហើយ", ["បើយ"]),
    "Burmese": ("ထမင်း", "ကျွန်တော်ထမင်းစားတယ်", ["ထမာ"]),
    "Chinese": ("上海", "他们住在上海的郊区", ["海上"]),
    "one ideograph": ("猫", "我家有一只猫和一条狗", ["狗"]),
    "rare ideographs": ("𠮷野", "昨日𠮷野家で食べた", ["野"]),
    "Japanese": ("ガラス", "窓のガラスが割れた", ["カラス"]),
    "half-width kana": ("ﾊﾞｽ", "駅までバスで行く", ["パス"]),
    "Korean": ("서울", "그는 서울에서 산다", ["울서"]),
    "Arabic with vowels": ("مدرسة", "ذهبت إلى مَدْرَسَةٍ كبيرة", ["مدرس"]),
    "Arabic with an article": ("كتاب", "قرأت الكتاب أمس", ["كاتب"]),
    "Arabic digits": ("2024", "في عام ٢٠٢٤", ["2025"]),
    "Persian typed as Arabic": ("كيف", "یک کیف خریدم", ["کف"]),
    "Hebrew": ("שלום", "אמר שָׁלוֹם לכולם", ["שלם"]),
    "Vietnamese": ("má", "gọi cho má", ["ma", "mà"]),
    "decomposed accents": ("cafe\u0301", "the café", ["cafe"]),
    "Polish without accents": ("lodz", "biuro Łódź", ["lody"]),
    "Turkish": ("istanbul", "İSTANBUL ofisi", ["Ankara"]),
    "Greek": ("ΟΔΟΣ", "η οδός είναι κλειστή", ["οδηγός"]),
}


def found(where, query):
    return [note["body"] for note in memory_actions.recall(*where, query, 5)]


def test_the_note_with_the_exact_word_comes_first_in_any_script(admin):
    first = {}
    for name, (query, wanted, alike) in SEARCHES.items():
        where = admin.tenant.id, actions.create_agent(admin, {"name": name}).id
        for body in (wanted, *alike):
            memory_actions.remember(*where, 1, "Note", body, [])
        first[name] = found(where, query)[:1]

    assert first == {name: [wanted] for name, (_, wanted, _) in SEARCHES.items()}


def test_notes_that_the_first_release_indexed_without_vowel_signs_are_indexed_again(admin):
    agent = actions.create_agent(admin, {"name": "cook"})
    for body in ("दाल", "दल", "दिल"):
        Memory.objects.create(
            tenant=admin.tenant, agent=agent, title="Note", body=body, heading_words="note", body_words="दल"
        )
    where = admin.tenant.id, agent.id
    assert found(where, "दाल") == []

    with connection.schema_editor() as editor:
        importlib.import_module("handrail_server.agents.migrations.0003_memory_words").index_again(apps, editor)

    assert [found(where, word) for word in ("दाल", "दल", "दिल")] == [["दाल"], ["दल"], ["दिल"]]
