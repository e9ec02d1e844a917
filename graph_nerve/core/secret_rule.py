"""The one rule that says what is a secret: by a value's name and shape, whatever its source."""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

SHORTEST_SECRET = 8  # Shorter values are placeholders such as "none", and ordinary words.

# Every text may hold these, and a call that holds a secret is refused.
_STOCK_VALUES = {"postgres", "password", "changeme", "x-oauth-basic", "rabbitmq", "minioadmin"}
_STOCK_VALUES |= {"disabled", "required", "optional"}

_SECRET_WORD = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?(?![A-Z])"
    r"|(API|ACCESS|SECRET|PRIVATE|AUTH|ACCOUNT|SIGNING|ENCRYPTION|MASTER|LICENSE)_?KEYS?(?![A-Z])"
    r"|(?<![A-Z])(PASS|PAT)(?![A-Z])|_PWD(?![A-Z])|(?<![A-Z])(AUTH|AUTHORIZATION|COOKIE)\Z"
)
_ANY_KEY = re.compile(r"KEYS?(?![A-Z])")  # It may as well be the key of a sort or of a ticket.
_ONLY_ABOUT_A_SECRET = re.compile(
    r"_(FILE|PATH|DIR|SOCK|NAME|TYPE|URL|URI|ENDPOINT|HOST|USER|USERNAME|HEADER|ARN|COMMAND)\Z"
    r"|(?<!ACCESS_KEY)_ID\Z|(PUBLIC|PUBLISHABLE|CACHE|IDEMPOTENCY|PAGE|EOS|BOS|PAD)_?(KEY|TOKEN)"
)
_COUNT_OF_TOKENS = re.compile(r"TOKENS|PER_TOKEN")

_FILE = re.compile(r"[\w./-]+\.(json|pem|key|p12|txt|csv|pdf|ya?ml|toml|env|gz|zip|parquet)")
_NUMBER = re.compile(r"[\d_,.]+(e[+-]?\d+)?")
_AUTHORIZATION = re.compile(r"(?:Bearer|Basic|Token) +(\S+)", re.IGNORECASE)

_ADDRESS_OR_SETTINGS = re.compile(r"([\w+.:-]+://|([\w.-]+ ){0,2}[\w.-]+=).*")
_LOGIN_IN_URL = re.compile(
    r"://(?P<user>[^\s:/@]*)(:(?P<password>(?!\d+[/,?])\S{,2000}?))?@(?![^\s/?,]*@)"
)
_PARAMETER = re.compile(
    r"""(?:^|(?<=[?&;\s]))(?P<name>-{0,2}[\w.-]+)="""
    r"""(?P<value>'[^']*'|"[^"]*"|\{[^}]*\}|[^\s&;]*)"""
)


def find_secrets(name: str, value: str) -> list[tuple[str, str]]:
    """Returns the secrets in a named value, each with the name under which it is masked.

    That is the whole value, or the passwords in it if it is a URL or a connection string.
    """
    name, value = re.sub(r"[^\w.-]", "_", name), value.strip()
    found = []
    if _is_secret(name, value):
        credentials = _AUTHORIZATION.fullmatch(value)
        found.append((name, credentials[1] if credentials else value))
    if _ADDRESS_OR_SETTINGS.fullmatch(value):
        for password in _find_passwords(value):
            spellings = dict.fromkeys([unquote(password), password])
            found += [(f"{name}.password", spelling) for spelling in spellings]
    return [(label, secret) for label, secret in found if could_be_secret(secret)]


def could_be_secret(value: str) -> bool:
    """Checks that a value is rare enough to be masked wherever it stands."""
    return len(value) >= SHORTEST_SECRET and value.lower() not in _STOCK_VALUES


def _is_secret(name: str, value: str) -> bool:
    name = name.upper().replace("-", "_")
    if _ONLY_ABOUT_A_SECRET.search(name) or _is_path(value) or re.match(r"--[a-z]", value):
        return False
    words = list(_SECRET_WORD.finditer(name))
    if not words:
        return bool(_ANY_KEY.search(name)) and _looks_generated(value)
    if words[-1].end() == len(name) and not _COUNT_OF_TOKENS.search(name):
        return True
    # A name such as TOKEN_LIMIT or PASSWORD_POLICY, but also one such as PASSWORD_PROD.
    is_setting = _NUMBER.fullmatch(value) or re.fullmatch(r"[A-Za-z_]{,15}", value)
    return not is_setting


def _is_path(value: str) -> bool:
    if value.startswith(("~/", "./", "../")) or _FILE.fullmatch(value):
        return True
    if not value.startswith("/"):
        return False
    # One key in 64 that is written in base64 begins with a slash.
    is_base64 = re.fullmatch(r"(?=.*[A-Z])(?=.*[a-z])[A-Za-z0-9+/]{20,}={,2}", value)
    return not is_base64 or os.path.isdir(os.path.dirname(value).rstrip("/"))  # noqa: PTH112, PTH120


def _looks_generated(value: str) -> bool:
    """Tells a key from a name such as `created_at` or `SHOP-1234`."""
    if len(value) >= 16 and re.search(r"\d|[A-Za-z]{16}", value):
        return True
    words = re.findall(r"[A-Za-z0-9]{8,}", value)
    return any(not word.isalpha() and not word.isdigit() for word in words)


def _find_passwords(text: str) -> Iterator[str]:
    """Yields the passwords in a URL or a connection string.

    One that is too common to mask by itself, such as a short one, comes with the text beside it.
    """
    for login in _LOGIN_IN_URL.finditer(text):
        user, password = login["user"], login["password"] or ""
        if not password or password.lower() in _STOCK_VALUES:
            if len(user) >= 20 and _looks_generated(user):  # A token in the place of a user.
                yield user
        elif password != user:
            is_rare = could_be_secret(password) and text.count(password) == 1
            yield password if is_rare else f"{user}:{password}@"
    for parameter in _PARAMETER.finditer(text):
        name, value = parameter["name"], parameter["value"].strip("'\"{}")
        if name.lower() in ("password", "pwd") and value and value.lower() not in _STOCK_VALUES:
            yield value if could_be_secret(value) else parameter[0]
        elif could_be_secret(value) and _is_secret(name, value):
            yield value
