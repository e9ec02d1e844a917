"""Word search in scripts that have no spaces, or that write vowels as combining marks."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support import FIXTURES, best

FILE = "data/graph-nerve-index.sqlite"
THAI = "พนักงานต้องส่งใบเสร็จภายในวันศุกร์"


@pytest.fixture(autouse=True)
def words_only(embeddings):
    embeddings.embed = lambda text: [0] * 256


@pytest.mark.parametrize(
    ("query", "text", "other"),
    [
        # A word in mid-sentence, as in https://github.com/emdash-cms/emdash/issues/2245
        ("โรงแรม", "เราจองโรงแรมใกล้ทะเล", "แมวนอนบนโต๊ะ"),
        ("ໂຮງຮຽນ", "ເດັກໄປໂຮງຮຽນທຸກມື້", "ແມວນອນຢູ່ເຮືອນ"),
        ("សាលា", "ក្មេងទៅសាលារៀន", "សីលជាគុណធម៌"),
        ("ဆရာ", "သူကဆရာဖြစ်သည်", "ဆီရောင်းသည်"),
        ("ཆུ", "ངས་ཆུ་འཐུང་།", "ངས་ཆོ་ག་བྱས།"),
        ("โรงแรมอยู่ที่ไหน", "เราจองโรงแรมใกล้ทะเล", "แมวนอนบนโต๊ะ"),
        ("งูกัดไหม", "ในสวนมีงูสองตัว", "แมวนอนบนโต๊ะ"),
        ("wifi", "โรงแรมมีบริการwifiฟรี", "แมวนอนบนโต๊ะ"),
        ("សាលារៀន", "ក្មេងទៅសាលា\u200bរៀន", "សីលជាគុណធម៌"),
        # Only the marks tell these apart.
        ("ข้าว", "ฉันกินข้าวทุกวัน", "ฉันดูข่าว"),
        ("काम", "आज बहुत काम है", "कीमा कम"),
        ("பால்", "அவள் பால் குடித்தாள்", "புல்"),
        # Endings, the order of typing, and marks that a writer may leave out.
        ("किताब", "मेज़ पर किताबें हैं", "कुतुब"),
        ("น\u0e4d\u0e49า", "ขอน้ำหนึ่งแก้ว", "นา"),
        ("كتب", "كَتَبَ الولد", "ذهب"),
        ("שלום", "שָׁלוֹם לכם", "בוקר"),
        ("ދިވެހި", "މިއީ ދިވެހި ބަސް", "ދުވަހު"),
        ("tea", "I ❤\ufe0ftea", "coffee"),
    ],
)
def test_a_word_is_found_inside_a_sentence(space, index, query, text, other):
    space.write("docs/a.txt", other)  # It wins a tie.
    space.write("docs/b.txt", text)
    for name in "cde":
        space.write(f"docs/{name}.txt", f"Filler {name}.")
    assert best(index(), query) == "b.txt"


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_index_gains_it_without_being_written_or_embedded(space, index, version):
    space.write("docs/a.txt", "Cats purr.")
    space.write("docs/b.txt", THAI)
    if version == 2:  # A skipped file is a reason to rebuild version 1 alone.
        space.write("docs/c.txt", b"caf\xe9")
    index().close()
    with closing(sqlite3.connect(FILE)) as connection:
        connection.executescript(f"""
            PRAGMA user_version = {version};
            DROP TABLE words;
            CREATE VIRTUAL TABLE words USING fts5(text, content='', tokenize='porter unicode61');
            INSERT INTO words (rowid, text) SELECT number, text FROM passages;
        """)
    before = (space.folder / FILE).read_bytes()
    found = index()
    assert (found.embedded, best(found, "ใบเสร็จ")) == (0, "b.txt")
    assert (space.folder / FILE).read_bytes() == before


def test_the_stored_words_of_version_3_still_match(index, embeddings, monkeypatch, tmp_path):
    monkeypatch.setenv("OLLAMA_HOST", embeddings.url)
    found = index("ollama://words", shutil.copytree(FIXTURES / "index-3", tmp_path / "old"))
    assert (found.embedded, best(found, "ใบเสร็จ"), best(found, "काम")) == (0, "th.txt", "hi.txt")
