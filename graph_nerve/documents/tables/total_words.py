"""The words that label a total, in the languages that sheets are commonly in."""

import re
import unicodedata

_LISTED = """
    total, totals, grand total, subtotal, sub total, sum, overall, all, totales, total general,
    totais, total geral, suma, soma, totaux, sous total, somme, totale, totale complessivo,
    totale generale, subtotale, somma, summe, gesamt, insgesamt, gesamtsumme, gesamtbetrag,
    gesamtergebnis, zwischensumme, totaal, eindtotaal, subtotaal, totalt, summa, totalsumma, i alt,
    yhteensä, razem, ogółem, łącznie, suma końcowa, celkem, součet, spolu, összesen, végösszeg,
    ukupno, skupaj, toplam, genel toplam, ara toplam, σύνολο, итого, итог, общий итог, всего, сумма,
    разом, всього, усього, общо, jumlah, tổng, tổng cộng, รวม, ยอดรวม, कुल, योग, कुल योग, মোট,
    المجموع, مجموع, الإجمالي, إجمالي, جمع, جمع کل, סה"כ, סך הכל, 合計, 小計, 総計, 總計, 計, 合计,
    小计, 总计, 汇总, 합계, 소계, 총계
"""


def _split(text: str) -> list[str]:
    """Returns the words without case or accents."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.findall(r"[^\W_]+", plain)


_WORDS = frozenset("".join(_split(word)) for word in _LISTED.split(","))
_MAX_LABEL = 80


def is_total_word(text: str) -> bool:
    """Tells a cell such as `TOTAL:`, `Sub-total` or `Total (EUR)`, which says nothing else."""
    if len(text) > _MAX_LABEL:
        return False
    without_unit = re.sub(r"(?<=.)[(\[].*[)\]]", "", text)
    return "".join(_split(without_unit)) in _WORDS


def has_total_word(text: str) -> bool:
    """Tells a cell such as `Total for March`, which may as well be a name."""
    return is_total_word(text) or not _WORDS.isdisjoint(_split(text[:_MAX_LABEL]))
