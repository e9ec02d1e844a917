"""Decoding text by the encoding that it declares. Nothing is guessed."""

import codecs
import re
from pathlib import PurePath

from graph_nerve.core.errors import UnreadableFile
from graph_nerve.core.text import decode_bytes

WEB_PAGES = (".html", ".htm", ".xhtml")
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16's mark, which is its first two bytes.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_XML = rb"""\A<\?xml[^>]*encoding=["']([\w.:-]+)"""
_META = rb"""(?is)<!--.*?-->|<meta\s[^>]*charset\s*=\s*["']?([\w.:-]+)"""
_COMMENT = rb"\A(?:.*\n)?[ \t]*#.*?coding[:=][ \t]*([\w.-]+)"
_DECLARATIONS = {
    **dict.fromkeys(WEB_PAGES, _META),
    **dict.fromkeys((".py", ".rb"), _COMMENT),
    ".css": rb'\A@charset "([\w-]+)"',
}
# Browsers and mail programs often declare a character set, and write a superset of it.
_SUPERSETS = {
    "ascii": "utf-8",
    "iso8859-1": "cp1252",
    "shift_jis": "cp932",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "euc_kr": "cp949",
    "tis-620": "cp874",
}
_ALIASES = {"windows-874": "cp874", "windows-31j": "cp932", "iso-8859-8-i": "iso8859-8"}


def marked(data: bytes) -> str | None:
    """Returns the encoding that a byte order mark names."""
    return next((encoding for mark, encoding in _MARKS.items() if data.startswith(mark)), None)


def declared(data: bytes, name: str) -> str | None:
    """Returns the encoding that a byte order mark, or a declaration at the start, names."""
    if encoding := marked(data):
        return encoding
    for pattern in (_XML, _DECLARATIONS.get(PurePath(name).suffix.lower(), _XML)):
        for label in filter(None, re.findall(pattern, data[:8000])):
            # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
            return "utf-8" if label.lower().startswith(b"utf") else str(label.decode())
    return None


def codec_for(label: str) -> str:
    """Returns Python's name for a declared encoding, or raises `LookupError`."""
    codec = codecs.lookup(_ALIASES.get(label.lower(), label)).name
    return _SUPERSETS.get(codec, codec)


def decode_as(data: bytes, encoding: str | None, errors: str = "strict") -> str:
    """Returns the text with plain line ends, or raises `UnreadableFile`. The default is UTF-8."""
    label = (encoding or "utf-8").lower()
    try:
        return decode_bytes(data, codec_for(label), errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UnreadableFile(f"line {line} is not {label.upper()} text: save it as UTF-8") from None
    except (LookupError, ValueError):  # A label that names no encoding declares nothing.
        return decode_as(data, None, errors)


def decode_with_note(data: bytes, encoding: str | None) -> tuple[str, str]:
    """Returns what can be decoded, and a note if that is not everything."""
    try:
        return decode_as(data, encoding), ""
    except UnreadableFile as problem:
        cause = str(problem).partition(":")[0]
        return decode_as(data, encoding, "replace"), f"[{cause}: \ufffd stands for unread bytes]"
