"""Spelling passages and queries alike, so that SQLite's tokenizer finds the same words in both.

What `spell` returns is stored, so a change to it needs a new version of the index.
"""

import re
import unicodedata
from collections.abc import Iterable
from itertools import chain, pairwise

# By default the tokenizer splits at a combining mark and drops it, and many are vowels.
TOKENIZER = "porter unicode61 categories 'L* N* Co Mn Mc'"
_MAX_TERMS = 100


def _select(characters: Iterable[int], *categories: str) -> str:
    return "".join(
        character
        for character in map(chr, characters)
        if unicodedata.category(character) in categories
    )


# The rare scripts beyond U+FFFF are taken whole, as a list of their marks is slow to match.
_MARKS = _select(range(0x300, 0x10000), "Mn", "Mc") + "\U00010000-\U0001efff"
_WORD = rf"[\w{_MARKS}]"
_SYLLABIC = (
    range(0x900, 0xE00),  # Devanagari to Sinhala, which have spaces but join endings to words.
    range(0xE00, 0x10A0),  # Thai, Lao, Tibetan and Myanmar.
    range(0x1780, 0x1800),  # Khmer.
    range(0x1950, 0x1C00),  # Tai scripts, Buginese, Balinese, Sundanese and Batak.
    range(0xA000, 0xA490),  # Yi.
    range(0xA980, 0xAAE0),  # Javanese, Cham, Tai Viet and more of Myanmar.
)
_LETTERS = _select(chain(*_SYLLABIC), "Lo", "Lm")
_CLUSTER = re.compile(f"[{_LETTERS}][{_select(chain(*_SYLLABIC), 'Mn', 'Mc')}]*")
_CLUSTERS = re.compile(f"(?:{_CLUSTER.pattern}\u0f0b?)+")  # Tibetan ends a syllable with a dot.
_HAN = "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_UNSPACED = f"{_HAN}\u3041-\u3096\u30a1-\u30fa\u30fc\uac00-\ud7a3"  # With kana and Hangul.
_RUN = re.compile(f"[{_UNSPACED}]+")
_BROKEN_WORD = re.compile(rf"(?<!{_WORD}){_WORD}++(?: ?[-\u2010\xad][ \t]*+\n[ \t]*+{_WORD}++)+")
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
# Joiners, variation selectors, and the vowel points that Hebrew and Arabic mostly go without.
_OPTIONAL = re.compile(
    "[\xad\u200d\u2060\ufeff\u180b-\u180d\ufe00-\ufe0f\U000e0100-\U000e01ef"
    f"\u0640{_select(range(0x590, 0x700), 'Mn')}]|(?<=[\u0900-\u17ff])\u200c"
)
_NEW_IN_VERSION_3 = re.compile(f"[{_LETTERS}{_MARKS}]|{_OPTIONAL.pattern}")


def spell(text: str) -> str:
    """Returns `text` as it is indexed: whole words, plain letters, and unspaced scripts apart."""
    if text.isascii():
        return _mend_breaks(text)
    text = _CLUSTERS.sub(lambda run: f" {' '.join(_split_clusters(run[0]))} ", _normalise(text))
    return _RUN.sub(lambda run: f" {' '.join(run[0])} ", text)


def differs_from_version_2(text: str) -> bool:
    """Checks whether an index of version 2 may hold other words for `text` than today's."""
    return not text.isascii() and bool(_NEW_IN_VERSION_3.search(text))


def match_expression(query: str) -> str:
    """Returns an FTS5 query for any word of `query`. Each is quoted, so none is read as syntax."""
    text = _normalise(query).lower()
    terms = re.findall(f"{_WORD}+", _CLUSTERS.sub(" ", _RUN.sub(" ", text)))
    # Nothing marks where such a word ends, so each pair of neighbours is tried as a phrase.
    syllabic = [_split_clusters(run) for run in _CLUSTERS.findall(text)]
    for run in _RUN.findall(text) + syllabic:
        terms += map(" ".join, pairwise(run)) if len(run) > 1 else run
    terms += re.findall(f"[{_HAN}]", text)  # Many words have one character.
    terms += [cluster for cluster in chain(*syllabic) if len(cluster) > 1]  # With its vowel.
    return " OR ".join(f'"{term}"' for term in list(dict.fromkeys(terms))[:_MAX_TERMS]) or '""'


def _split_clusters(run: str) -> list[str]:
    """Returns each letter with its marks, sorted, as they look the same in any order of typing."""
    return [cluster[0] + "".join(sorted(cluster[1:])) for cluster in _CLUSTER.findall(run)]


def _normalise(text: str) -> str:
    text = unicodedata.normalize("NFKC", text.translate(_BEFORE_NFKC))
    return _OPTIONAL.sub("", _mend_breaks(text))


def _mend_breaks(text: str) -> str:
    """Adds the whole of each word broken at a line end. Its parts stay, as in "well-known"."""
    if "\n" not in text:
        return text
    return _BROKEN_WORD.sub(
        lambda word: word[0] + " " + re.sub(r"[-\u2010\xad\s]", "", word[0]), text
    )
