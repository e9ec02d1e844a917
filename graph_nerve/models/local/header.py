"""Reading a GGUF file's metadata.

`gguf.GGUFReader` isn't used, as it makes an array of each word of the vocabulary, which is slow.
"""

import struct
from pathlib import Path
from typing import Any, BinaryIO

Header = dict[str, Any]

# GGUF's numbers for the types of values, with `struct`'s code for each numeric type.
_TEXT, _LIST = 8, 9
_NUMBERS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}


def read_header(path: Path) -> Header:
    """Returns the metadata, or none for a damaged file, of which llama.cpp says more."""
    try:
        with path.open("rb") as file:
            magic, _version, _tensors, count = struct.unpack("<4sIQQ", file.read(24))
            if magic != b"GGUF":
                return {}
            return {_read_text(file): _read(file, _number(file, "I")) for _ in range(count)}
    except (OSError, struct.error, KeyError, OverflowError, MemoryError, RecursionError):
        return {}


def is_recurrent(header: Header) -> bool:
    """Checks for recurrent layers, whose state can't be wound back to an earlier token."""
    return any(".ssm." in key for key in header)


def _read(file: BinaryIO, kind: int) -> Any:
    if kind == _TEXT:
        return _read_text(file)
    if kind != _LIST:
        return _number(file, _NUMBERS[kind])
    item_kind = _number(file, "I")
    count = _number(file, "Q")
    if item_kind in _NUMBERS:
        layout = f"<{count}{_NUMBERS[item_kind]}"
        return struct.unpack(layout, file.read(struct.calcsize(layout)))
    return [_read(file, item_kind) for _ in range(count)]


def _read_text(file: BinaryIO) -> str:
    [size] = struct.unpack("<Q", file.read(8))
    return file.read(size).decode(errors="replace")


def _number(file: BinaryIO, code: str) -> Any:
    return struct.unpack(f"<{code}", file.read(struct.calcsize(code)))[0]
