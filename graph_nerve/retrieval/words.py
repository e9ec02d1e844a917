"""Spelling passages and queries alike, so that SQLite's tokenizer finds the same words in both.

What `spell` returns is stored, so a change to it needs a new version of the index.
"""

import re
import unicodedata
from itertools import pairwise

_MAX_TERMS = 100
_HAN = "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_UNSPACED = f"{_HAN}\u3041-\u3096\u30a1-\u30fa\u30fc\uac00-\ud7a3"  # With kana and Hangul.
_RUN = re.compile(f"[{_UNSPACED}]+")
_BROKEN_WORD = re.compile(r"\b\w++(?: ?[-\u2010\xad][ \t]*+\n[ \t]*+\w++)+")
# PDFs often hold a radical for the character that looks the same. NFKC maps all but these.
_RADICALS = "⺠⻄⻅⻆⻉⻋⻑⻓⻔⻘⻙⻚⻛⻜⻝⻢⻣⻤⻥⻦⻨⻩⻫⻬⻭⻮⻯⻰⻲⻳"
_CHARACTERS = "民西见角贝车長长门青韦页风飞食马骨鬼鱼鸟麦黄斉齐歯齿竜龙亀龟"
_BEFORE_NFKC = str.maketrans(
    {
        **dict(zip(_RADICALS, _CHARACTERS, strict=True)),
        # TeX draws an accent as a character of its own, and an i under one has no dot.
        **dict.fromkeys("\xa8\xb4\xb8\u02c6\u02c7\u02da\u02dc", ""),
        "\N{LATIN SMALL LETTER DOTLESS I}": "i",
        # NFKC would make a trade mark or a footnote's number part of the word before it.
        **{mark: f" {mark} " for mark in "™℠⁰¹²³⁴⁵⁶⁷⁸⁹"},
    }
)
_INVISIBLE = re.compile("[\xad\u2060\ufeff]")


def spell(text: str) -> str:
    """Returns `text` as it is indexed: whole words, plain letters, and CJK characters apart."""
    if text.isascii():
        return _mend_breaks(text)
    return _RUN.sub(lambda run: f" {' '.join(run[0])} ", _normalise(text))


def match_expression(query: str) -> str:
    """Returns an FTS5 query for any word of `query`. Each is quoted, so none is read as syntax."""
    text = _normalise(query).lower()
    terms = re.findall(r"\w+", _RUN.sub(" ", text))
    # Nothing marks where a CJK word ends, so each pair of neighbours is tried as a phrase.
    for run in _RUN.findall(text):
        terms += map(" ".join, pairwise(run)) if run[1:] else run
    terms += re.findall(f"[{_HAN}]", text)  # Many words have one character.
    return " OR ".join(f'"{term}"' for term in list(dict.fromkeys(terms))[:_MAX_TERMS]) or '""'


def _normalise(text: str) -> str:
    text = unicodedata.normalize("NFKC", text.translate(_BEFORE_NFKC))
    return _INVISIBLE.sub("", _mend_breaks(text))


def _mend_breaks(text: str) -> str:
    """Adds the whole of each word broken at a line end. Its parts stay, as in "well-known"."""
    if "\n" not in text:
        return text
    return _BROKEN_WORD.sub(lambda word: word[0] + " " + re.sub(r"\W", "", word[0]), text)
