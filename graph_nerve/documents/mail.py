"""An e-mail: its headers, its body and its attachments."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from email import message_from_bytes, policy
from mimetypes import guess_extension
from typing import Any

from graph_nerve.core.errors import UnreadableFile
from graph_nerve.documents.encoding import declared, decode_with_note
from graph_nerve.documents.parts import Part, attempt, blocks, explain_damage, left_out
from graph_nerve.documents.web import read_html

Read = Callable[[bytes, str], list[Part]]
_HEADERS = ("From", "To", "Cc", "Bcc", "Reply-To", "Date", "Subject")


def read_mail(data: bytes, read: Read) -> list[Part]:
    """`read` gives the parts of an attached file, from its content and name."""
    return _message(
        message_from_bytes(data.removeprefix(BOM_UTF8).lstrip(), policy=policy.default), read
    )


def _message(message: Any, read: Read) -> list[Part]:
    headers = (attempt(f"{name} header", _header, message, name) for name in _HEADERS)
    body = ["\n".join(filter(None, headers))]
    attached: list[Part] = []
    for leaf in _leaves(message):
        kind = leaf.get_content_type()
        is_body = kind in ("text/plain", "text/html") and not leaf.get_filename()
        name = leaf.get_filename() or f"unnamed{guess_extension(kind) or ''}"
        try:
            with explain_damage():
                parts = _content(leaf, name, read)
        except UnreadableFile as problem:
            parts = [("", left_out("body" if is_body else "attachment", str(problem)))]
        if is_body:
            body += [text for _, text in parts]
        else:
            for place, text in parts:
                label = f"attachment {name}, {place}" if place else f"attachment {name}"
                attached.append((label, text))
    return [("", blocks(body)), *attached]


def _header(message: Any, name: str) -> str:
    return "\n".join(f"{name}: {value}" for value in message.get_all(name, []))


def _leaves(part: Any) -> Iterator[Any]:
    """Yields the bodies and attachments inside a part of a message."""
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        yield part
        return
    children = list(part.iter_parts())
    if part.get_content_subtype() == "alternative":
        children = _without_poorer_forms(children)
    for child in children:
        yield from _leaves(child)


def _without_poorer_forms(forms: list[Any]) -> list[Any]:
    """Keeps the richest form of the body, as a mail program does, and what is no body at all."""
    plain = [form for form in forms if form.get_content_type() == "text/plain"]
    rich = [form for form in forms if form.is_multipart() or form.get_content_subtype() == "html"]
    poorer = [*plain, *rich][:-1]
    return [form for form in forms if form not in poorer]


def _content(leaf: Any, name: str, read: Read) -> list[Part]:
    if leaf.is_multipart():  # A forwarded message, or a report on its delivery.
        return [part for inner in leaf.get_payload() for part in _message(inner, read)]
    data = leaf.get_payload(decode=True) or b""
    kind = leaf.get_content_type()
    if kind.startswith("image/"):
        return [("", left_out("picture"))]
    charset = leaf.get_content_charset()
    if kind == "text/html":
        text, flaw = decode_with_note(data, charset or declared(data, "a.html"))
        return [("", blocks([flaw, read_html(text)]))]
    if kind.startswith("text/") and (charset or not leaf.get_filename()):
        text, flaw = decode_with_note(data, charset)
        return [("", blocks([flaw, text]))]
    return read(data, name)
