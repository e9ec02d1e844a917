"""The one rule that says what is a secret: by a value's name and shape, whatever its source."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

SHORTEST_SECRET = 8  # Shorter values are placeholders such as "none", and ordinary words.

# Every text may hold these, and a call that holds a secret is refused.
_STOCK_VALUES = {"postgres", "password", "changeme", "x-oauth-basic", "rabbitmq", "minioadmin"}
_STOCK_VALUES |= {"disabled", "required", "optional"}

_SECRET_WORD = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?(?![A-Z])"
    r"|(API|ACCESS|SECRET|PRIVATE|AUTH|ACCOUNT|SIGNING|ENCRYPTION|MASTER|LICENSE)_?KEYS?(?![A-Z])"
    r"|(?<![A-Z])(PASS|PAT|PW)(?![A-Z])|_PWD(?![A-Z])"
    r"|(DB|PG|SQL|SSH|FTP|SMTP|MAIL|USER|ADMIN|ROOT|STORE|KEY)(PASS|PWD?)(?![A-Z])"
    r"|(?<![A-Z])(AUTH|AUTHORIZATION|COOKIE|BEARER|JWT)\Z"
)
# These may as well name the key of a sort or a proxy's bypass, so the value's shape decides.
_ANY_KEY = re.compile(r"KEYS?(?![A-Z])|(?<!BY)(?<!ASK)PASS\Z|\ASIG\Z|SIGNATURE\Z")
# Tokens that their issuers mark, which are secrets under any name.
_MARKED_TOKEN = re.compile(
    r"(Bearer +)?((gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|sk-|[sr]k_(live|test)_|whsec_"
    r"|gsk_|hf_|npm_|pypi-|AIza|dop_v1_|shpat_|SG\.|hvs\.)(?=[\w.-]*[A-Za-z0-9]{16})[\w.-]{20,}"
    r"|eyJ[\w-]+\.eyJ[\w-]+\.[\w-]+|-----BEGIN [A-Z ]*PRIVATE KEY[\s\S]+)"
)
_ONLY_ABOUT_A_SECRET = re.compile(
    r"_(FILE|PATH|DIR|SOCK|NAME|TYPE|URL|URI|ENDPOINT|HOST|USER|USERNAME|HEADER|ARN|COMMAND)\Z"
    r"|_(REGION|ZONE|LOCATION|PROJECT|NAMESPACE|BUCKET|PREFIX|PROVIDER|BACKEND|STORE|MODE|METHOD"
    r"|AUDIENCE|ISSUER|SCOPES?|DOMAIN|ALGORITHM|FORMAT|ENCODING|VERSION|POLICY|FIELD|LABEL|TITLE"
    r"|SUBJECT|MESSAGE|PROMPT|TEMPLATE|SENDER|TTL|LIFETIME|TIMEOUT|EXPIRY|EXPIRES(_AT|_IN)?)\Z"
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

    That is the whole value, or the passwords in it if it is a URL, a connection string or JSON.
    """
    name, value = re.sub(r"[^\w.-]", "_", name), value.strip()
    found = []
    if _is_secret(name, value):
        credentials = _AUTHORIZATION.fullmatch(value)
        found.append((name, credentials[1] if credentials else value))
    found += [(f"{name}.password", password) for password in _find_in_json(value)]
    if _ADDRESS_OR_SETTINGS.fullmatch(value):
        for password in (*_find_passwords(value), *_find_webhook_tokens(name, value)):
            spellings = dict.fromkeys([unquote(password), password])
            found += [(f"{name}.password", spelling) for spelling in spellings]
    return [(label, secret) for label, secret in found if could_be_secret(secret)]


def could_be_secret(value: str) -> bool:
    """Checks that a value is rare enough to be masked wherever it stands."""
    return len(value) >= SHORTEST_SECRET and value.lower() not in _STOCK_VALUES


def _is_secret(name: str, value: str) -> bool:
    if _MARKED_TOKEN.fullmatch(value):
        return True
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


def _find_webhook_tokens(name: str, address: str) -> list[str]:
    """Returns the generated parts of a webhook's path, which are all that a caller needs."""
    if not address.startswith("http") or "hook" not in f"{name} {address}".lower():
        return []
    parts = address.partition("?")[0].split("/")[3:]
    return [part for part in parts if re.fullmatch(r"(?=.*[A-Z\d])[\w-]{20,}", part)]


def _find_in_json(text: str) -> list[str]:
    """Returns the passwords and tokens in a JSON object. A field named `key` is ordinary data."""
    fields: list[tuple[str, object]] = []
    if text.startswith("{"):
        with suppress(ValueError, RecursionError):
            json.loads(text, object_pairs_hook=fields.extend)
    found = []
    for name, value in fields:
        if not isinstance(value, str) or not _is_secret(name, value):
            continue
        is_token = _SECRET_WORD.search(name.upper()) and _looks_generated(value)
        if is_token or name.lower().endswith("password") or _MARKED_TOKEN.fullmatch(value):
            found.append(value)
    return found
