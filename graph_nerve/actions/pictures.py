"""Pictures that actions return. They are files of the run; state holds only their names."""

import base64
import hashlib
import json
import re
from typing import Any, cast

from langchain_core.messages import BaseMessage

from graph_nerve.core.errors import Halt, UnreadableFile
from graph_nerve.core.outcome import Outcome, failure
from graph_nerve.machine.run_log import RunLog

MAX_BASE64 = 20_000_000
_READING_SECONDS = 300
_SIGNATURES = {
    "png": rb"\x89PNG",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF.{4}WEBP",
}


def picture_file(data: bytes) -> str | None:
    """Returns a file name for `data`, or None if it is no picture that models and browsers take."""
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return f"picture-{hashlib.sha256(data).hexdigest()[:12]}.{kind}"
    return None


def save_picture(data: bytes, log: RunLog) -> str | None:
    if name := picture_file(data):
        log.save_file(name, data)
    return name


def read_blocks(message: BaseMessage, log: RunLog) -> tuple[str, list[str]]:
    """Returns a LangChain message's text and pictures, with a note for any other part."""
    if isinstance(message.content, str):
        return message.content, []
    texts: list[str] = []
    pictures: list[str] = []
    for block in cast(list[dict[str, Any]], message.content_blocks):
        encoded = block.get("base64") or block.get("data")  # LangChain.js calls it `data`.
        source = str(encoded or block.get("url") or "")
        if block["type"] in ("text", "text-plain") and "text" in block:
            texts.append(block["text"])
        elif block["type"] == "image" and source.startswith(("http://", "https://")):
            texts.append(f"[{source}]")
            pictures.append(source)
        elif block["type"] == "image" and not (saved := from_base64(source, log)).error:
            texts.append(saved.content)
            pictures += saved.pictures
        elif block["type"] == "file" and encoded and message.type == "human":
            text, scans = _read_upload(block, source, log)
            texts.append(text)
            pictures += scans
        else:
            texts.append(f"[A part of the type '{block['type']}' was left out.]")
    return "\n".join(texts), pictures


def _read_upload(block: dict[str, Any], encoded: str, log: RunLog) -> tuple[str, list[str]]:
    """Returns the text and the scanned pages of a user's document, or why it was left out."""
    from graph_nerve.documents.convert import read_document  # It is slow to import.

    details = block.get("metadata") or block.get("extras") or block
    name = str(details.get("filename") or "A file")
    try:
        if len(encoded) > MAX_BASE64:
            raise UnreadableFile("it is over 20 MB in base64")
        text, scans = read_document(base64.b64decode(encoded), name, seconds=_READING_SECONDS)
    except (ValueError, UnreadableFile, Halt) as error:
        return f"[{name} was left out: {error}]", []
    pages = [save_picture(picture, log) for _, picture in scans]
    quoted = f"<attachment name={json.dumps(name, ensure_ascii=False)}>\n{text}\n</attachment>"
    return quoted, [page for page in pages if page]


def from_base64(text: str, log: RunLog) -> Outcome:
    """Saves a picture that is written in base64 or as a data URL, and has it shown."""
    try:
        data = base64.b64decode("".join(text.rpartition("base64,")[2].split()), validate=True)
    except ValueError:
        data = b""
    if name := save_picture(data, log):
        return Outcome(content=f"[{name}]", pictures=[name], show_pictures=True)
    return failure("The output is not a PNG, JPEG, GIF or WebP picture in base64, within 20 MB.")
